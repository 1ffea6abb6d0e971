//! What a commit says about the replicas' disks.

/// A commit always needs the whole ISR to have written the record. This says who must also have synced it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Durability {
    /// Nobody: `write.caching=true`. A power cut of the whole ISR can lose commits.
    Cached,
    /// `min.insync.replicas` members of the ISR, in `min.insync.racks` racks.
    #[default]
    MinimumSynced,
    /// Every member of the ISR: `flush.messages=1`. A write with acks=1 waits for the leader's sync.
    AllSynced,
}

impl Durability {
    pub fn of(write_caching: bool, flush_messages: Option<u64>) -> Self {
        match (flush_messages, write_caching) {
            (Some(1), _) => Self::AllSynced,
            (_, true) => Self::Cached,
            (_, false) => Self::MinimumSynced,
        }
    }

    /// Whether commits wait for syncs, and so survive a power cut of every replica.
    pub fn is_synced(self) -> bool {
        self != Self::Cached
    }
}
