//! The user's command, which `dev` and `drill` run against their cluster.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::plan::{LAB_VARIABLE, Plan};
use crate::cli::options::BOOTSTRAP_VARIABLE;
use crate::cli::signals::{self, Signals};
use crate::cli::{Context, Failure, Outcome, output};

/// A child that has been reaped has no id, so the signal never reaches a process that reuses the id.
pub fn send(child: &Child, signal: Signal) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        _ = kill_process(pid, signal);
    }
}

/// Runs the user's command to its end, and makes its exit code ours.
pub async fn run_command(words: &[OsString], plan: &Plan, signals: &mut Signals) -> Outcome {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).kill_on_drop(true);
    command.env(BOOTSTRAP_VARIABLE, plan.bootstrap()).env(LAB_VARIABLE, plan.console_url());
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?));
    }
    let mut child = command.spawn().map_err(|error| {
        output::note(format!("error: cannot run {}: {error}; check its name and PATH", words[0].display()));
        Failure::silent(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    })?;
    let mut was_asked = false;
    loop {
        tokio::select! {
            status = child.wait() => return outcome_of(status.context("cannot wait for the command")?),
            signal = signals.next() => {
                if std::mem::replace(&mut was_asked, true) {
                    send(&child, Signal::KILL);
                // A terminal sends Ctrl-C to the command itself.
                } else if signal != Signal::INT || !io::stdin().is_terminal() {
                    send(&child, signal);
                }
            }
        }
    }
}

fn outcome_of(status: ExitStatus) -> Outcome {
    match status.code().map(|code| code as u8).or(status.signal().map(signals::exit_code)) {
        Some(0) => Ok(()),
        code => Err(Failure::silent(code.unwrap_or(1))),
    }
}
