//! The `highwater` binary: broker, controller and command line in one.

mod allocator;
mod cli;
mod dev;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod names;
mod release;

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    names::use_only_built_in_services();
    cli::main()
}
