//! Catches the signals that ask the process to stop.

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::{Context, Outcome};

/// While this exists, SIGINT and SIGTERM no longer end the process.
pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl Signals {
    pub fn catch() -> Outcome<Self> {
        let catch = |kind| unix::signal(kind).context("cannot catch signals");
        Ok(Self { interrupt: catch(SignalKind::interrupt())?, terminate: catch(SignalKind::terminate())? })
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
        }
    }
}

/// The code by which a shell reports death by a signal.
pub fn exit_code(signal: i32) -> u8 {
    (128 + signal) as u8
}
