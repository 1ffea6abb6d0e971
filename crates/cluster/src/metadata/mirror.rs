//! A mirror, and what a topic knows of the topic that it is copied from.

use wire::mirror::MirrorSettings;
use wire::tiering::PointId;
use wire::{TopicId, Uuid, message, wire_enum};

message! {
    pub struct Mirror {
        name: String,
        id: Uuid,
        settings: MirrorSettings,
        source_cluster: String,
        state: MirrorState = MirrorState::Running,
        /// The metadata version in which it was created.
        since: u64,
        is_failback: bool,
        /// For a mirror of a bucket: the restore point up to which it copies, and whether it must stay there for now.
        point: PointId [0..] tag 0,
        is_held: bool [0..] tag 1,
    }

    /// Empty for a topic that has never been a copy.
    pub struct TopicSource {
        mirror: String,
        cluster: String,
        /// Zero if the source is older than Kafka 2.8.
        topic: TopicId,
        /// The metadata version in which the topic became a copy.
        since: u64,
        is_promoted: bool,
    }
}

wire_enum! {
    #[derive(Copy, Eq)]
    pub enum MirrorState {
        0 => Running,
        1 => Paused,
        /// All its topics are writable. The mirror has forgotten its login, and copies nothing any more.
        2 => Promoted,
    }
}

impl Mirror {
    /// Whether the mirror moves on to each new restore point.
    pub fn follows_bucket(&self) -> bool {
        !self.settings.bucket.is_empty() && !self.settings.is_pinned && !self.is_held
    }
}

impl TopicSource {
    /// The mirror that fills the topic, until the topic is promoted.
    pub fn mirror(&self) -> Option<&str> {
        Some(&*self.mirror).filter(|name| !name.is_empty() && !self.is_promoted)
    }
}

impl MirrorState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Promoted => "promoted",
        }
    }
}
