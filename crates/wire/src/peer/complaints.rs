//! What brokers tell the controller about slow and silent nodes. The controller weighs it, and decides.

use crate::{NodeId, message, wire_enum};

message! {
    /// Something that a broker has seen in the last few seconds.
    #[derive(Copy, Eq)]
    pub struct Complaint {
        against: NodeId,
        symptom: Symptom = Symptom::Late,
        /// The trouble has lasted long enough to act on. A passing trouble only prolongs a probation, and shows that
        /// another broker is not the only slow one.
        is_lasting: bool,
        /// The wait that was measured.
        millis: u32,
    }
}

wire_enum! {
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub enum Symptom {
        /// As a follower, it keeps the sender's commits waiting while another follower does not.
        0 => HoldsUpCommits,
        /// It answers the sender's pings late.
        1 => Late,
        /// It has yet to answer the sender's ping.
        2 => Silent,
        /// As `Silent`, for so long that its workers must be stuck if it still sends heartbeats.
        3 => Stuck,
        /// The sender's own syncs are slow.
        4 => SlowDisk,
        /// One of the sender's own disks is full.
        5 => FullDisk,
        /// As the active controller, it answers the sender's heartbeats late.
        6 => SlowController,
    }
}
