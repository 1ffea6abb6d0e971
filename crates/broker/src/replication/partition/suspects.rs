//! What happens when a read goes wrong. The reader gets an error that clients retry, and a task looks into it.

use std::io;
use std::sync::Arc;

use cluster::metadata::Event;
use log::{ReadError, Suspect, View};
use wire::platform::Task;
use wire::{ErrorCode, Offset};

use super::{Replica, Role};

/// Suspect offsets beyond this many are dropped. The scrub finds that damage later.
const MAX_SUSPECTS: usize = 16;
const CHECKED_BYTES: usize = 256 << 10;

impl Replica {
    /// Every read of a view ends here, because only now can it be known whether the view was still valid.
    pub(in crate::replication) fn finish_read<T>(
        self: &Arc<Self>,
        log: &View,
        outcome: Result<T, ReadError>,
    ) -> Result<T, ErrorCode> {
        if log.has_findings() {
            self.investigate(None);
        }
        match outcome {
            Ok(_) if log.is_truncated() => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            Ok(read) => Ok(read),
            Err(error) if log.explains(&error) => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            Err(ReadError::Damaged) => {
                self.shared.damaged.post(self.id);
                Err(ErrorCode::KAFKA_STORAGE_ERROR)
            }
            Err(ReadError::Io(error)) => Err(self.disk_failed(&error).code),
        }
    }

    /// Has the damage looked into, if the check of a slice has found any.
    pub(in crate::replication) fn unless_damaged<T>(
        self: &Arc<Self>,
        checked: io::Result<Result<T, Suspect>>,
    ) -> Result<T, ReadError> {
        checked?.map_err(|Suspect(offset)| {
            self.suspect(offset);
            ReadError::Damaged
        })
    }

    /// Has the batches from `offset` on checked soon.
    pub(in crate::replication) fn suspect(self: &Arc<Self>, offset: Offset) {
        self.investigate(Some(offset));
    }

    fn investigate(self: &Arc<Self>, suspect: Option<Offset>) {
        let state = &mut *self.state.lock();
        if state.suspects.len() < MAX_SUSPECTS {
            state.suspects.extend(suspect);
        }
        if state.investigation.is_none()
            && !matches!(state.role, Role::Closed)
            && !state.log.dir().is_failed()
        {
            state.investigation = Some(Task::spawn(self.clone().check_suspects()));
        }
    }

    async fn check_suspects(self: Arc<Self>) {
        loop {
            self.record_findings().await;
            let (suspect, log) = {
                let state = &mut *self.state.lock();
                let suspect = state.suspects.pop_first();
                if suspect.is_none() && !state.log.has_findings() {
                    state.investigation = None;
                    return;
                }
                (suspect, state.log.clone())
            };
            let Some(suspect) = suspect else { continue };
            // One step may cover no more than the suspect, although the batch after it is the damaged one.
            let checked =
                async { Ok(log.scrub(log.scrub(suspect, CHECKED_BYTES).await?.end, CHECKED_BYTES).await?) };
            _ = self.finish_read(&log, checked.await);
        }
    }

    async fn record_findings(self: &Arc<Self>) {
        let mut writer = self.writer().await;
        if !writer.has_findings() {
            return;
        }
        let known = writer.damage();
        let has_changed = writer.record_findings();
        let new = writer.damage().filter(|damage| Some(damage) != known.as_ref());
        drop(writer);
        if let Some(damage) = new {
            let offset = damage.start;
            tracing::error!(
                "{}: the log is damaged at offset {offset}; asking the other replicas",
                self.name
            );
            self.shared.outbox.note(self.event(Event::REPAIR, &format!("found damage at offset {offset}")));
        }
        self.shared.damaged.post(self.id);
        if has_changed {
            _ = self.checkpoint().await;
        }
    }
}
