//! The child processes of `dev`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, ChildStdin, Command};

use super::plan::Node;
use crate::cli::options::BOOTSTRAP_VARIABLE;
use crate::cli::signals::{self, Signals};
use crate::cli::{Context, Failure, Outcome, output};

pub struct Process<'a> {
    pub node: &'a Node,
    pub child: Child,
    /// The node stops when this closes, which the kernel sees to even after `kill -9`.
    /// `Child::wait` would close it if it stayed in `child`.
    _lifeline: Option<ChildStdin>,
}

impl<'a> Process<'a> {
    pub fn start(node: &'a Node) -> Outcome<Self> {
        let spawn = || {
            let output = File::create(node.output())?;
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("serve").arg(node.properties()).arg("--stop-with-parent");
            // These would override the file, and were meant for some other Kafka.
            for (name, _) in std::env::vars_os() {
                if name == "CLUSTER_ID" || name.as_encoded_bytes().starts_with(b"KAFKA_") {
                    command.env_remove(name);
                }
            }
            command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output);
            // Out of Ctrl-C's reach, so that the controller can outlast the brokers.
            command.process_group(0).kill_on_drop(true).spawn()
        };
        let mut child = spawn().context(format!("cannot start {}", node.name))?;
        Ok(Self { node, _lifeline: child.stdin.take(), child })
    }

    pub async fn stop(&mut self) {
        send(&self.child, Signal::TERM);
        // Someone may have frozen it to see what happens.
        send(&self.child, Signal::CONT);
        _ = self.child.wait().await;
    }

    /// The end of what the node printed.
    pub fn last_words(&self) -> String {
        let output = fs::read(self.node.output()).unwrap_or_default();
        let output = String::from_utf8_lossy(&output);
        let lines: Vec<_> = output.lines().collect();
        let last = lines[lines.len().saturating_sub(10)..].iter();
        output::joined(last.map(|line| format!("  {}: {line}", self.node.name)), "\n")
    }
}

/// A child that has been waited for has no id, so a reused one is never hit.
fn send(child: &Child, signal: Signal) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        _ = kill_process(pid, signal);
    }
}

/// Runs the user's command to its end, and makes its exit code ours.
pub async fn run_command(words: &[OsString], bootstrap: &str, signals: &mut Signals) -> Outcome {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(BOOTSTRAP_VARIABLE, bootstrap).kill_on_drop(true);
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
