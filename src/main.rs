//! The `highwater` binary: broker, controller and command line in one.

mod allocator;
mod cli;
mod dev;
mod release;

fn main() -> std::process::ExitCode {
    cli::main()
}
