//! The `highwater` binary: broker, controller and command line in one.

mod allocator;
mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
