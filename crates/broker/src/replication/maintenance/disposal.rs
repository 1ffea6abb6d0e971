//! Deletes the logs of replicas that a broker no longer has, in the background.

use std::collections::BTreeSet;
use std::time::Duration;

use log::DataDirs;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use wire::PartitionId;

use crate::replication::Inbox;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(16);

#[derive(Default)]
pub struct Disposal {
    /// Logs that are not deleted yet. A replica that comes back must wait, or the deletion would take its new
    /// log too.
    doomed: Mutex<BTreeSet<PartitionId>>,
    /// Those of them that could not be deleted at the last attempt.
    stuck: Mutex<BTreeSet<PartitionId>>,
    due: Inbox,
    /// Notified when logs have been deleted.
    pub has_cleared: Notify,
}

impl Disposal {
    pub fn doom(&self, id: PartitionId) {
        if self.doomed.lock().insert(id) {
            self.due.post(id);
        }
    }

    pub fn is_doomed(&self, id: PartitionId) -> bool {
        self.doomed.lock().contains(&id)
    }

    /// Whether no more space is about to be freed.
    pub fn is_idle(&self) -> bool {
        self.doomed.lock().is_subset(&self.stuck.lock())
    }

    pub async fn run(&self, dirs: &DataDirs) -> ! {
        let mut pause = FIRST_RETRY;
        loop {
            self.due.filled().await;
            let mut failure = None;
            for id in self.due.take() {
                match dirs.remove_log(id).await {
                    Ok(()) => {
                        self.doomed.lock().remove(&id);
                        self.stuck.lock().remove(&id);
                        self.has_cleared.notify_one();
                    }
                    Err(error) => {
                        self.stuck.lock().insert(id);
                        self.due.post(id);
                        failure = Some((id, error));
                    }
                }
            }
            let Some((PartitionId { topic, index }, error)) = failure else {
                pause = FIRST_RETRY;
                continue;
            };
            if pause < LONGEST_RETRY {
                tracing::warn!(
                    "the log of partition {index} of topic {topic} cannot be deleted yet: {error}"
                );
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_RETRY);
        }
    }
}
