//! The `highwater` binary: broker, controller and command line in one.

mod allocator;
mod cli;
mod dev;

const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("HIGHWATER_COMMIT"), ")");

fn main() -> std::process::ExitCode {
    cli::main()
}
