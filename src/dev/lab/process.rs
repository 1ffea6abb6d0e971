//! A node's process, as its parent holds it.

use std::fs::File;
use std::process::{ExitStatus, Stdio};

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, watch};
use wire::platform::Task;

use super::wiring::Wiring;
use crate::cli::{Context, Outcome};
use crate::dev::command::send;
use crate::dev::plan::Node;

/// Dropping it kills the node.
pub struct Process {
    pub pid: Option<u32>,
    signals: mpsc::UnboundedSender<Signal>,
    wanted: watch::Sender<Wiring>,
    /// The wiring that the node has acknowledged. `None` before the first acknowledgement.
    in_force: watch::Receiver<Option<Wiring>>,
    exit: watch::Receiver<Option<ExitStatus>>,
    _keeper: Task,
}

impl Process {
    pub fn start(
        node: &Node,
        wiring: Wiring,
        on_exit: impl FnOnce(ExitStatus) + Send + 'static,
    ) -> Outcome<Self> {
        let spawn = || {
            let mut command = Command::new(own_binary()?);
            command.arg0(std::env::args_os().next().unwrap_or_default());
            command
                .arg("serve")
                .arg(node.properties())
                .arg("--stop-with-parent")
                .arg("--in-lab")
                .arg(node.notes());
            // These variables would override the node's file, and were meant for some other Kafka.
            for (name, _) in std::env::vars_os() {
                if name == "CLUSTER_ID" || name.as_encoded_bytes().starts_with(b"KAFKA_") {
                    command.env_remove(name);
                }
            }
            let log = File::options().create(true).append(true).open(node.output())?;
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
            // A process group of its own keeps Ctrl-C from the node, so that `dev` can stop the controller
            // last.
            command.process_group(0).kill_on_drop(true).spawn()
        };
        let mut child = spawn().context(format!("cannot start {}", node.name))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let ((signals, mut to_send), (wanted, to_relay)) =
            (mpsc::unbounded_channel(), watch::channel(wiring));
        let ((taken, in_force), (ended, exit)) = (watch::channel(None), watch::channel(None));
        let pid = child.id();
        let keeper = Task::spawn(async move {
            let mut relay = std::pin::pin!(relay(pipes, to_relay, taken));
            let status = loop {
                tokio::select! {
                    status = child.wait() => break status.unwrap_or_default(),
                    Some(signal) = to_send.recv() => send(&child, signal),
                    never = &mut relay => never,
                }
            };
            ended.send_replace(Some(status));
            on_exit(status);
        });
        Ok(Self { pid, signals, wanted, in_force, exit, _keeper: keeper })
    }

    pub fn is_running(&self) -> bool {
        self.exit.borrow().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        _ = self.signals.send(signal);
    }

    pub async fn ended(&self) {
        _ = self.exit.clone().wait_for(Option::is_some).await;
    }

    pub fn rewire(&self, wiring: Wiring) {
        self.wanted.send_replace(wiring);
    }

    /// Returns once the latest wiring is in force, or the node has ended.
    pub async fn rewired(&self) {
        _ = self.in_force.clone().wait_for(|it| it.as_ref() == Some(&*self.wanted.borrow())).await;
    }
}

/// A rebuild replaces the file while `dev` runs, and a restarted node should be of the same build.
fn own_binary() -> std::io::Result<std::path::PathBuf> {
    let is_replaced = |path: &std::path::PathBuf| cfg!(target_os = "linux") && !path.exists();
    std::env::current_exe().map(|it| if is_replaced(&it) { "/proc/self/exe".into() } else { it })
}

/// Sends each new wiring to the node's standard input. The node stops when that pipe closes, even if `dev`
/// was killed.
async fn relay(
    (mut input, mut output): (ChildStdin, ChildStdout),
    mut wanted: watch::Receiver<Wiring>,
    taken: watch::Sender<Option<Wiring>>,
) -> ! {
    loop {
        let wiring = wanted.borrow_and_update().clone();
        let line = serde_json::to_string(&wiring).expect("ports can be keys") + "\n";
        if input.write_all(line.as_bytes()).await.is_ok() && output.read_u8().await.is_ok() {
            taken.send_replace(Some(wiring));
        }
        if wanted.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
