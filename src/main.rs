//! The `topo` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    // A normal exit would run NVML's destructors, which wait forever if an NVML call has hung.
    gpu_topo::serve_live_test()
        .unwrap_or_else(|| signal_hook::low_level::exit(gpu_topo::cli::run()))
}
