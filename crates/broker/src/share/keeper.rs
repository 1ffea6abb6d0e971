//! The task of one share partition: it loads the state, stores every change, ends locks, and writes dead letters.

use std::time::Duration;

use cluster::config::OffsetReset;
use tokio::time::{sleep, sleep_until};
use wire::share::{Claim, ShareState, ShareStateResponse, StateOrder, Store};
use wire::{ApiError, ErrorCode, Offset, platform};

use super::dead_letters::{self, LETTERS_AT_ONCE};
use super::deliveries::Deliveries;
use super::partition::{Loaded, SharePartition, State};
use crate::replication::{Bound, Isolation, Snapshot};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// A failover must not wait much longer than its election.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// For a refusal that only an operator or a new member can end.
const LONG_PAUSE: Duration = Duration::from_secs(1);
/// An idle state is stored this often, in case it was reset while a member kept its session.
const VERIFICATION_INTERVAL: Duration = Duration::from_secs(60);
/// A load that has failed this often in a row is logged.
const FAILURES_WORTH_A_WARNING: u32 = 30;

fn pause(failures: u32) -> Duration {
    FIRST_PAUSE.saturating_mul(failures).min(LONGEST_PAUSE)
}

impl SharePartition {
    fn name(&self) -> String {
        format!("group {:?}, {}", self.group, self.host.parts.replicas.image().name_of(self.id))
    }

    /// Waits until `look` finds something in the state.
    async fn until<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> T {
        let mut changes = self.changed.subscribe();
        loop {
            if let Some(found) = look(&mut self.state.lock()) {
                return found;
            }
            changes.changed().await.expect("the partition has the sender");
        }
    }

    /// Returns at a moment when no member uses the partition, and all is stored.
    pub(super) async fn keep(&self) {
        let mut failures = 0;
        while self
            .until(|state| (state.attachments == 0 || state.is_wanted).then_some(state.attachments > 0))
            .await
        {
            match self.load().await {
                Ok(loaded) => {
                    failures = 0;
                    self.show(Some(loaded));
                    tokio::select! {
                        biased;
                        () = self.keep_storing() => {}
                        never = self.keep_time() => never,
                        never = self.keep_burying() => never,
                        never = self.keep_verifying() => never,
                    }
                }
                Err(error) => {
                    failures += 1;
                    if failures == FAILURES_WORTH_A_WARNING {
                        tracing::warn!("{}: nothing is delivered, because {}", self.name(), error.message);
                    }
                    let will_last = matches!(
                        error.code,
                        ErrorCode::GROUP_ID_NOT_FOUND
                            | ErrorCode::UNKNOWN_MEMBER_ID
                            | ErrorCode::GROUP_MAX_SIZE_REACHED
                    );
                    sleep(if will_last { LONG_PAUSE } else { pause(failures) }).await;
                }
            }
            self.show(None);
        }
    }

    fn show(&self, loaded: Option<Loaded>) {
        let state = &mut *self.state.lock();
        (state.loaded, state.is_wanted) = (loaded, false);
        state.fetches.wake(self.id);
    }

    async fn load(&self) -> Result<Loaded, ApiError> {
        let not_ready = |code: ErrorCode| code.because("the partition's leader is not ready");
        let (_, own) = self.leader(None).map_err(not_ready)?;
        let (epoch, mut policy) = (own.partition.leader_epoch, self.host.policy(&self.group));
        let claim = |start| {
            self.host.ask_state(
                &self.group,
                StateOrder::Claim(Claim { partition: self.id, leader_epoch: epoch, start }),
            )
        };
        let mut response = claim(None).await?;
        if response.error_code == ErrorCode::RESOURCE_NOT_FOUND {
            // The start goes by `own` and by this time, so that the wait below makes the group skip nothing.
            let began_ms = self.host.now_ms();
            let reset = if response.is_added {
                // All that a new partition holds came after the group had begun, so `latest` would skip records.
                OffsetReset::Earliest
            } else {
                // The start is chosen once, and often just after the group got its settings.
                policy = tokio::select! {
                    biased;
                    policy = self.host.newest_policy(&self.group) => policy,
                    () = self.until(|state| (state.attachments == 0).then_some(())) => {
                        return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE.because("no member waits any more"));
                    }
                };
                policy.offset_reset
            };
            // A member of a deleted group must not leave a state for a later group of that name.
            let topic =
                self.host.parts.replicas.image().topics.get(&self.id.topic).map(|topic| topic.name.clone());
            self.host.find_subscriber(&self.group, &topic.unwrap_or_default()).await?;
            let start = self.first_offset(&own, reset, policy.reads_committed, began_ms).await;
            response = claim(Some(start.map_err(not_ready)?)).await?;
        }
        let ShareStateResponse { token, state, .. } = response;
        let (_, own) = self.leader(None).map_err(not_ready)?;
        let shared_end = match own.end_of_epoch(state.leader_epoch, Some(epoch)).map_err(not_ready)? {
            Some((_, end)) => end,
            None => {
                own.certain_high_watermark(epoch).ok_or_else(|| not_ready(ErrorCode::OFFSET_NOT_AVAILABLE))?
            }
        };
        if shared_end < state.next {
            tracing::warn!(
                "{}: the group goes on from offset {shared_end}, since the log lacks offsets up to {}",
                self.name(),
                state.next
            );
        }
        let deliveries =
            Deliveries::restore(&state, shared_end, &policy, platform::now(), self.host.now_ms());
        Ok(Loaded { epoch, token, deliveries, problem: String::new(), is_dirty: true, receipts: Vec::new() })
    }

    async fn first_offset(
        &self,
        own: &Snapshot,
        reset: OffsetReset,
        reads_committed: bool,
        now_ms: i64,
    ) -> Result<Offset, ErrorCode> {
        let parts = &self.host.parts;
        let isolation = if reads_committed { Isolation::Committed } else { Isolation::Uncommitted };
        let find = |bound| parts.tiering.find_offset(own, (bound, isolation), None, &parts.decompression);
        let found = match reset {
            OffsetReset::Earliest => find(Bound::Earliest).await?,
            OffsetReset::Latest => None,
            OffsetReset::ByDuration(age) => {
                let age_ms = age.as_millis().try_into().unwrap_or(i64::MAX);
                find(Bound::AtOrAfter(now_ms.saturating_sub(age_ms).max(0))).await?
            }
        };
        let found = if found.is_some() { found } else { find(Bound::Latest).await? };
        Ok(found.ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?.offset)
    }

    /// Returns once the state in memory is stale, or of no more use.
    async fn keep_storing(&self) {
        let (mut failures, mut receipts) = (0, Vec::new());
        for sequence in 1.. {
            let next = self.until(|State { loaded, attachments, .. }| {
                let Some(loaded) = loaded else { return Some(None) };
                if !std::mem::take(&mut loaded.is_dirty) && failures == 0 {
                    let is_burying = loaded.deliveries.dead_letters().next().is_some();
                    return (*attachments == 0 && !is_burying).then_some(None);
                }
                receipts.append(&mut loaded.receipts);
                let state = ShareState {
                    problem: loaded.problem.clone(),
                    ..loaded.deliveries.to_store(loaded.epoch, platform::now(), self.host.now_ms())
                };
                Some(Some(Store { partition: self.id, token: loaded.token, sequence, state }))
            });
            let Some(store) = next.await else { return };
            match self.host.ask_state(&self.group, StateOrder::Store(store)).await {
                Ok(_) => {
                    failures = 0;
                    receipts.drain(..).for_each(|receipt| _ = receipt.send(()));
                }
                Err(error) if error.code == ErrorCode::FENCED_STATE_EPOCH => return,
                Err(_) => {
                    failures += 1;
                    receipts.retain(|receipt| !receipt.is_closed());
                    sleep(pause(failures)).await;
                    _ = self.leader(None);
                }
            }
        }
    }

    async fn keep_time(&self) -> ! {
        let alarm = |state: &mut State| state.loaded.as_ref()?.deliveries.next_alarm();
        loop {
            let at = self.until(alarm).await;
            tokio::select! {
                biased;
                () = sleep_until(at.into()) => {}
                _ = self.until(|state| alarm(state).filter(|&sooner| sooner < at)) => continue,
            }
            let (policy, now) = (&self.host.policy(&self.group), platform::now());
            self.update(None, policy, |loaded| {
                loaded.is_dirty |= loaded.deliveries.next_alarm().is_some_and(|due| due <= now);
                loaded.deliveries.wake(policy, now);
            });
        }
    }

    async fn keep_verifying(&self) -> ! {
        loop {
            sleep(VERIFICATION_INTERVAL).await;
            _ = self.leader(None);
            self.update(None, &self.host.policy(&self.group), |loaded| loaded.is_dirty = true);
        }
    }

    async fn keep_burying(&self) -> ! {
        loop {
            let found = self.until(|state| {
                let loaded = state.loaded.as_mut()?;
                let letters = Vec::from_iter(loaded.deliveries.dead_letters().take(LETTERS_AT_ONCE));
                (!letters.is_empty()).then(|| (letters, loaded.receipt()))
            });
            let (letters, receipt) = found.await;
            self.changed.send_replace(());
            // Otherwise a new leader could deliver a record that already has a dead letter.
            if receipt.await.is_err() {
                continue;
            }
            let policy = &self.host.policy(&self.group);
            let written = dead_letters::write(self, policy, &letters).await;
            self.update(None, policy, |loaded| {
                let problem = written.as_ref().err().map(|error| error.message.clone()).unwrap_or_default();
                if !problem.is_empty() && problem != loaded.problem {
                    tracing::warn!("{}: dead letters cannot be written, and wait: {problem}", self.name());
                }
                loaded.deliveries.bury(&letters[..*written.as_ref().unwrap_or(&0)]);
                loaded.is_dirty |= written.is_ok() || problem != loaded.problem;
                loaded.problem = problem;
            });
            if written.is_err() {
                sleep(LONG_PAUSE).await;
            }
        }
    }
}
