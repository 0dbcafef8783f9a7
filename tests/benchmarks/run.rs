//! `cargo bench`: runs topo beside whichever peers are installed, and prints the ratios.
//!
//! `cargo bench -- gpu` or `-- scale` runs one half. Nothing here passes or fails.

mod floor;
mod gpu;
mod measure;
mod scale;

fn main() {
    let arguments: Vec<String> =
        std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match words[..] {
        ["nvml-floor"] => floor::nvml(),
        ["cuda-floor"] => floor::cuda(),
        ["peak", program, ref rest @ ..] => measure::launch(program, rest),
        ["gpu"] => gpu::run(),
        ["scale"] => scale::run(),
        _ => {
            gpu::run();
            scale::run();
        }
    }
}
