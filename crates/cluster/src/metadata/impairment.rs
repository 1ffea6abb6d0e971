//! What the controller has concluded of a broker that runs, but not well.

use std::fmt;

use wire::wire_enum;

wire_enum! {
    /// Ordered from best to worst.
    #[derive(Copy, Eq, Hash, PartialOrd, Ord)]
    pub enum Impairment {
        0 => None,
        /// It holds up commits as a follower, so it leaves the ISRs that can spare it.
        1 => Lagging,
        /// Its syncs are slow, so it hands over its leaderships. Commits seldom wait for a follower's sync.
        2 => SlowDisk,
        /// It hands over its leaderships, and leaves the ISRs that can spare it.
        3 => Slow,
        /// As `Slow`, but it could not take part in a handover, so it is replaced without one.
        4 => Silent,
    }
}

impl Impairment {
    pub fn is_some(self) -> bool {
        self != Self::None
    }

    pub fn leaves_isrs(self) -> bool {
        matches!(self, Self::Lagging | Self::Slow | Self::Silent)
    }

    pub fn gives_up_leading(self) -> bool {
        self >= Self::SlowDisk
    }

    /// The mildest impairment that has the effects of both.
    pub fn and(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Lagging, Self::SlowDisk) => Self::Slow,
            (_, worse) => worse,
        }
    }

    /// The name for programs.
    pub fn code(self) -> Option<&'static str> {
        Some(match self {
            Self::None => return None,
            Self::Lagging => "lagging",
            Self::SlowDisk => "slow-disk",
            Self::Slow => "slow",
            Self::Silent => "silent",
        })
    }
}

/// Completes "broker 3 is".
impl fmt::Display for Impairment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "back in service",
            Self::Lagging => "slow to follow",
            Self::SlowDisk => "slow to sync",
            Self::Slow => "slow",
            Self::Silent => "silent",
        })
    }
}
