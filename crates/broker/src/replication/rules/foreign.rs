//! What a consumer is told that comes from a mirror's source, and still carries a leader epoch from there.

use cluster::metadata::Lineage;
use wire::{LeaderEpoch, Offset};

use super::follower::{Divergence, Epochs, find_divergence};

/// Where the mirrored records of a promoted partition end.
pub fn copied_end(log: &impl Epochs, lineage: &Lineage) -> Option<Offset> {
    lineage.promoted_in.map(|epoch| log.end_of_epoch(LeaderEpoch(epoch.0 - 1)).1)
}

/// Where `epoch` ends, if it is the source's. Until the promotion it has no end, because the copy may yet reach any
/// offset. After a forced promotion, a consumer that had read further than the copy is told of a truncation.
pub fn end_of_foreign(log: &impl Epochs, lineage: &Lineage, epoch: LeaderEpoch) -> Option<Offset> {
    lineage.is_foreign(epoch).then(|| copied_end(log, lineage).unwrap_or(Offset(i64::MAX)))
}

/// As `find_divergence`, for a consumer that has read up to `position`.
pub fn consumers_divergence(
    log: &impl Epochs,
    lineage: &Lineage,
    last_epoch: Option<LeaderEpoch>,
    position: Offset,
) -> Option<Divergence> {
    match end_of_foreign(log, lineage, last_epoch?) {
        Some(end) => (end < position).then_some(Divergence { epoch: last_epoch, end }),
        None => find_divergence(log, last_epoch, position),
    }
}
