//! The complaints that a broker's next heartbeat carries.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use wire::peer::{Complaint, Symptom};
use wire::{NodeId, platform};

use super::Trouble;
use crate::config::StallConfig;

/// A complaint lapses after this many stall limits unless it is made again.
const LIFETIME: u32 = 5;

pub struct Complaints {
    pub config: StallConfig,
    standing: Mutex<BTreeMap<(NodeId, Symptom), (Trouble, Instant)>>,
    has_news: Notify,
}

impl Complaints {
    pub fn new(config: StallConfig) -> Self {
        Self { config, standing: Mutex::default(), has_news: Notify::new() }
    }

    /// Makes or renews a complaint, or with `None` withdraws it. Does nothing if its rule is off.
    pub fn set(&self, against: NodeId, symptom: Symptom, trouble: Option<Trouble>) {
        let is_on = match symptom {
            Symptom::FullDisk => true,
            Symptom::Silent => self.config.replaces_silent,
            _ => self.config.leaves_out_slow,
        };
        let now = platform::now();
        let mut standing = self.standing.lock();
        let before = match trouble.filter(|_| is_on) {
            Some(trouble) => {
                standing.insert((against, symptom), (trouble, now + self.config.limit * LIFETIME))
            }
            None => standing.remove(&(against, symptom)),
        };
        let was_lasting = before.is_some_and(|(trouble, until)| trouble.is_lasting && now < until);
        if was_lasting != (is_on && trouble.is_some_and(|trouble| trouble.is_lasting)) {
            self.has_news.notify_one();
        }
    }

    pub fn current(&self) -> Vec<Complaint> {
        let now = platform::now();
        let mut standing = self.standing.lock();
        standing.retain(|_, (_, until)| now < *until);
        let complaints = standing.iter().map(|(&(against, symptom), (trouble, _))| Complaint {
            against,
            symptom,
            is_lasting: trouble.is_lasting,
            millis: trouble.wait.as_millis().try_into().unwrap_or(u32::MAX),
        });
        complaints.collect()
    }

    /// Returns once the controller should hear at once that a lasting complaint has begun or ended.
    pub async fn changed(&self) {
        self.has_news.notified().await;
    }
}
