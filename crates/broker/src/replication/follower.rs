//! The rules by which a follower's log is matched with its leader's.
//!
//! Batches with the same epoch and offset have the same history, so comparing where epochs end finds
//! any fork. The high watermark plays no part: a follower's is always a little stale.

use wire::{LeaderEpoch, Offset};

/// A log's history of leader epochs.
pub trait Epochs {
    /// The latest of its epochs that is not after `epoch`, and where that one ends.
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset);
}

/// The leader's answer to a reader whose log has left its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fork {
    pub epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

/// On the leader: whether a log that ends at `end`, with a batch of `last_epoch`, is no prefix of ours.
pub fn find_fork(leader: &impl Epochs, last_epoch: Option<LeaderEpoch>, end: Offset) -> Option<Fork> {
    let (epoch, epoch_end) = leader.end_of_epoch(last_epoch?);
    if epoch != last_epoch || epoch_end < end {
        return Some(Fork { epoch, end: epoch_end });
    }
    // No checksum covers a batch's epoch, so a damaged one can claim an epoch that began only later.
    let (earlier, start) = leader.end_of_epoch(LeaderEpoch(epoch?.0 - 1));
    (earlier.is_some() && end <= start).then_some(Fork { epoch: earlier, end: start })
}

/// On the follower: where to cut. The logs may differ further back, which the next fetch finds.
pub fn truncation_point(follower: &impl Epochs, fork: Fork) -> Offset {
    fork.epoch.map_or(fork.end, |epoch| follower.end_of_epoch(epoch).1.min(fork.end))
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
    fn a_batch_whose_epoch_is_too_late_for_its_offset_is_cut() {
        let (leader, follower) = (vec![4, 4, 4, 5], vec![4, 5]);
        let fork = find_fork(&leader, Some(LeaderEpoch(5)), Offset(2)).unwrap();
        assert_eq!(truncation_point(&follower, fork), Offset(1));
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
            while let Some(fork) =
                find_fork(&leader, follower.last().map(|&it| LeaderEpoch(it)), Offset(follower.len() as i64))
            {
                let cut = truncation_point(&follower, fork).0 as usize;
                prop_assert!(cut < follower.len(), "every round makes progress");
                follower.truncate(cut);
            }
            prop_assert_eq!(follower, shared);
        }
    }
}
