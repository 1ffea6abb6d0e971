//! The rules by which a follower's log is matched with its leader's (KIP-101, KIP-279).
//!
//! The invariant: two batches with the same leader epoch and offset have the same log before them. So comparing where
//! epochs end finds where two logs diverge. For example, the follower has epoch 4 up to offset 10, and the leader's
//! epoch 4 ends at 7. The leader answers "epoch 4 ends at 7", and the follower truncates to 7. The high watermark plays
//! no part, because a follower's is always a little stale.

use wire::peer::Compaction;
use wire::{LeaderEpoch, Offset};

/// A log's history of leader epochs.
pub trait Epochs {
    /// The latest of the log's epochs that is not after `epoch`, and where that epoch ends.
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset);
}

impl Epochs for log::View {
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        self.end_of_epoch(epoch)
    }
}

/// The leader's answer to a follower or consumer whose log is no prefix of the leader's: the diverging epoch, and
/// where that epoch ends in the leader's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Divergence {
    pub epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

/// What the rules need to know of a follower.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standpoint {
    pub start: Offset,
    pub end: Offset,
    /// During a copy from nothing, the cleaner checkpoint can lie beyond the end.
    pub compaction: Compaction,
    /// It is in the ISR or the ELR, so the controller relies on it to hold every committed record.
    pub is_electable: bool,
}

/// What a follower must do to its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Truncate(Offset),
    /// No record of the log can be shown to match the leader's. The follower copies the leader's log anew.
    StartOver,
    /// As `StartOver`, although the log holds committed records. The text says why.
    Discard(&'static str),
    /// The follower must drop committed records, so it must first leave the ISR and the ELR.
    LeaveIsr,
}

/// On the leader: `None` if a log that ends at `end`, with a batch of `last_epoch`, is a prefix of the leader's.
pub fn find_divergence(
    leader: &impl Epochs,
    last_epoch: Option<LeaderEpoch>,
    end: Offset,
) -> Option<Divergence> {
    let (epoch, epoch_end) = leader.end_of_epoch(last_epoch?);
    if epoch != last_epoch || epoch_end < end {
        return Some(Divergence { epoch, end: epoch_end });
    }
    // No checksum covers a batch's epoch, so a damaged batch can claim an epoch that began only later.
    let (earlier, start) = leader.end_of_epoch(LeaderEpoch(epoch?.0 - 1));
    (earlier.is_some() && end <= start).then_some(Divergence { epoch: earlier, end: start })
}

/// On the follower: where to truncate. The logs may differ further back, which the next fetch then finds.
pub fn truncation_point(follower: &impl Epochs, divergence: Divergence) -> Offset {
    divergence.epoch.map_or(divergence.end, |epoch| follower.end_of_epoch(epoch).1.min(divergence.end))
}

/// What to do about a log that differs from the leader's from `point` on. `is_point_hidden` says that damage hides the
/// batch boundary there, so that a truncation would also remove records below `point`. `reach` is lower than
/// `point` if the truncation would remove the marker of a transaction that began there.
pub fn on_divergence(
    follower: &Standpoint,
    (point, reach): (Offset, Offset),
    is_point_hidden: bool,
) -> Action {
    if point >= follower.end || point < follower.start {
        // One of the logs begins after the point at which they diverge.
        Action::StartOver
    } else if reach < follower.compaction.rewritten {
        // Compaction may have removed an old value because a newer one existed, and the newer one is now lost.
        discard(follower, "it was compacted in favour of records that are LOST")
    } else if is_point_hidden && follower.is_electable {
        Action::LeaveIsr
    } else {
        Action::Truncate(point)
    }
}

/// What to do before taking batches from a leader that is compacted as `leader` says. `None` to go on copying.
///
/// The leader may have removed a tombstone whose value this follower still has. The follower would then never learn of
/// the deletion. Values below `leader_start` do not count, because the follower is about to delete them.
pub fn on_compaction(follower: &Standpoint, leader: Compaction, leader_start: Offset) -> Option<Action> {
    let is_clean_up_to = follower.compaction.cleaner_checkpoint.max(follower.start).max(leader_start);
    let may_miss_tombstones = follower.start < follower.end && leader.tombstone_removal > is_clean_up_to;
    may_miss_tombstones.then(|| discard(follower, "it may hold keys whose tombstones the leader has dropped"))
}

fn discard(follower: &Standpoint, reason: &'static str) -> Action {
    if follower.is_electable { Action::LeaveIsr } else { Action::Discard(reason) }
}

/// A new leader's high watermark may trail the old leader's, and what was committed stays committed.
pub fn high_watermark(own: Offset, leaders: Offset, end: Offset) -> Offset {
    leaders.max(own).min(end)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The epoch of each record.
    impl Epochs for Vec<i32> {
        fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
            let end = self.partition_point(|&it| it <= epoch.0);
            (self[..end].last().map(|&it| LeaderEpoch(it)), Offset(end as i64))
        }
    }

    #[test]
    fn a_batch_whose_epoch_is_too_late_for_its_offset_is_truncated() {
        let (leader, follower) = (vec![4, 4, 4, 5], vec![4, 5]);
        let divergence = find_divergence(&leader, Some(LeaderEpoch(5)), Offset(2)).unwrap();
        assert_eq!(truncation_point(&follower, divergence), Offset(1));
    }

    proptest! {
        #[test]
        fn truncation_keeps_exactly_what_both_logs_share(
            shared in prop::collection::vec(0..3i32, 0..5),
            // In each later epoch one of the two led, and wrote some records that the other never saw.
            reigns in prop::collection::vec((any::<bool>(), 0..4usize), 0..8),
            goes_on in (any::<bool>(), 0..3usize),
        ) {
            let mut shared = shared;
            shared.sort();
            let mut logs = [shared.clone(), shared.clone()];
            logs[usize::from(goes_on.0)].extend(vec![2; goes_on.1]);
            for (epoch, (who, records)) in (3..).zip(reigns) {
                logs[usize::from(who)].extend(vec![epoch; records]);
            }
            let [leader, mut follower] = logs;
            while let Some(divergence) =
                find_divergence(&leader, follower.last().map(|&it| LeaderEpoch(it)), Offset(follower.len() as i64))
            {
                let point = truncation_point(&follower, divergence).0 as usize;
                prop_assert!(point < follower.len(), "every round makes progress");
                follower.truncate(point);
            }
            prop_assert_eq!(follower, shared);
        }
    }
}
