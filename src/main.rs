//! The `kpack` executable.

#[global_allocator]
static ALLOCATOR: kpack::cli::Allocator = kpack::cli::Allocator;

fn main() -> std::process::ExitCode {
    kpack::cli::main()
}
