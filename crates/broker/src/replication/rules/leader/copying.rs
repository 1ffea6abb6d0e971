//! When the leader of a mirrored partition may append its source's batches.

use wire::Offset;
use wire::mirror::CopyPoint;
use wire::peer::Proposed;

use super::Leader;
use super::proposals::Wanted;

impl Leader {
    /// Whether the batches from `point` up to `end` may be appended now. If not, the point is proposed, and the caller
    /// tries again once the partition's state has changed.
    pub fn may_copy(&mut self, point: CopyPoint, end: Offset) -> bool {
        if !self.partition.lineage.covers(&point, end) {
            self.ask_for_mirror(Proposed::Copy(point));
        }
        !self.awaits_mirror_proposal()
    }

    /// Proposes a `Copy` or a `Cut`, unless one is on its way.
    pub fn ask_for_mirror(&mut self, change: Proposed) {
        if !self.awaits_mirror_proposal() {
            self.for_mirror = Some(change);
        }
    }

    /// Such a proposal describes the log as it is, so nothing is appended while the proposal can still take effect.
    fn awaits_mirror_proposal(&self) -> bool {
        let pending = self.pending.as_ref().map(|proposal| &proposal.change);
        self.for_mirror.is_some() || matches!(pending, Some(Proposed::Copy(_) | Proposed::Cut(_)))
    }

    pub(super) fn take_for_mirror(&mut self) -> Wanted {
        let change = self.for_mirror.take()?;
        let reason = match change {
            Proposed::Cut(_) => "its source has lost records",
            _ => "its mirror notes how far the copy matches the source",
        };
        Some((change, reason.into()))
    }
}
