//! The `kpack` executable.

fn main() -> std::process::ExitCode {
    kpack::cli::main()
}
