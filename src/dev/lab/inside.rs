//! A node's side of the lab. Orders arrive on standard input, so only the node's parent can give them.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use wire::platform::Platform;

use super::unsynced::NotingDisk;
use super::wiring::{LabNetwork, Wiring};

pub struct Inside(watch::Sender<Wiring>);

impl Inside {
    /// Waits for the first wiring, so that a node that is started while cut off reaches nobody.
    pub fn enter(platform: &mut Platform, notes_dir: PathBuf) -> Self {
        let this = Self(watch::Sender::default());
        this.obey();
        platform.disk = Arc::new(NotingDisk::new(platform.disk.clone(), notes_dir, this.0.subscribe()));
        platform.network =
            Arc::new(LabNetwork { inner: platform.network.clone(), wiring: this.0.subscribe() });
        this
    }

    /// Reads one line of wiring, and acknowledges it with an empty line. False if the parent has gone.
    pub fn obey(&self) -> bool {
        let line = io::stdin().lines().next().and_then(Result::ok);
        let Some(wiring) = line.and_then(|it| serde_json::from_str(&it).ok()) else { return false };
        self.0.send_replace(wiring);
        writeln!(io::stdout()).is_ok()
    }
}
