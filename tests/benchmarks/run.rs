//! `cargo bench`: runs topo beside whichever peers are installed, and prints the ratios.
//!
//! The name of a part, as in `cargo bench -- gpu`, runs it alone. Nothing here passes or fails.

mod fleet;
mod floor;
mod gpu;
mod import;
mod live;
mod logs;
mod measure;
mod nccl;
mod outputs;
mod scale;

fn main() {
    let arguments: Vec<String> =
        std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match words[..] {
        ["nvml-floor"] => floor::nvml(),
        ["cuda-floor"] => floor::cuda(),
        ["contexts-floor", count, ranks] => {
            floor::contexts(count.parse().unwrap(), ranks.parse().unwrap())
        }
        ["live"] => live::run(),
        ["peak", program, ref rest @ ..] => measure::launch(program, rest),
        ["fleet"] => fleet::run(),
        ["gpu"] => gpu::run(),
        ["nccl"] => nccl::run(),
        ["import"] => import::run(),
        ["outputs"] => outputs::run(),
        ["logs"] => logs::run(),
        ["scale"] => scale::run(),
        _ => {
            gpu::run();
            live::run();
            nccl::run();
            scale::run();
            import::run();
            outputs::run();
            logs::run();
            fleet::run();
        }
    }
}
