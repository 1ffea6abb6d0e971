//! A child process that does not outlive its test.

use std::io::{Seek, Write};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait_for;

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Its standard input stays open, for `feed`.
    pub fn start(command: &mut Command) -> Self {
        Self::spawn(command.stdin(Stdio::piped()))
    }

    pub fn start_with_input(command: &mut Command, input: &[u8]) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input).unwrap();
        file.rewind().unwrap();
        Self::spawn(command.stdin(file))
    }

    fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child =
            command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    pub fn feed(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "the process ended by itself:\n{}", self.stderr());
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to end", || self.child.try_wait().unwrap())
    }

    /// Waits for `text` on either output.
    #[track_caller]
    pub fn await_output(&mut self, text: &str) {
        wait_for(&format!("a process to print '{text}'"), || {
            let was_running = self.is_running();
            let output = self.stdout() + &self.stderr();
            assert!(was_running || output.contains(text), "it ended without printing '{text}':\n{output}");
            output.contains(text).then_some(())
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
