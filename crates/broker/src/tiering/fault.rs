//! What can hold tiering up, and how long it has done so.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wire::{ApiError, ErrorCode, platform};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Fault {
    #[error("the bucket fails: {0}")]
    Bucket(String),
    #[error("the bucket lacks {0}")]
    Missing(String),
    #[error("{0} is damaged in the bucket")]
    Damaged(String),
    #[error("{0} in the bucket was written by a newer release")]
    Newer(String),
    #[error("the bucket belongs to another cluster, as {0} in it says")]
    Foreign(String),
    #[error("the bucket lacks {0}, which marks it as this cluster's")]
    Unmarked(String),
    #[error("a transaction has been open for so long that the newest records cannot be uploaded")]
    OpenTransaction,
    #[error("the uploads are behind")]
    Backlog,
    /// Something in this cluster, which a failover can cause.
    #[error("{0}")]
    Cluster(String),
}

impl Fault {
    pub fn cluster(why: impl Into<String>) -> Self {
        Self::Cluster(why.into())
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Bucket(_) => {
                "mend the bucket, the way to it or the remote.storage settings; the disks keep all new records meanwhile"
            }
            Self::Missing(_) | Self::Damaged(_) => {
                "put the object back from the store's own versions, and let no lifecycle rule touch the bucket"
            }
            Self::Newer(_) => "upgrade this cluster",
            Self::Foreign(_) => "give each cluster its own prefix in remote.storage.url",
            Self::Unmarked(_) => {
                "correct remote.storage.url; to go on without the objects that were there, create that object, empty"
            }
            Self::OpenTransaction => "see `highwater transactions list`",
            Self::Backlog => {
                "watch highwater_tiering_pending_bytes, and check remote.log.manager.copy.max.bytes.per.second"
            }
            Self::Cluster(_) => "see `highwater status`; tiering goes on by itself",
        }
    }
}

/// For an operator's request. Only a fault that may pass gets a code that tools retry.
impl From<Fault> for ApiError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Cluster(why) => ErrorCode::BROKER_NOT_AVAILABLE.because(why),
            fault => ErrorCode::INVALID_REQUEST.because(format!("{fault}; {}", fault.remedy())),
        }
    }
}

/// Some work that has been failing without a break.
#[derive(Default)]
pub struct Streak(Mutex<Option<Failures>>);

struct Failures {
    first_at: Instant,
    last_at: Instant,
    last: Fault,
}

impl Streak {
    /// Returns whether this begins a streak.
    pub fn fail(&self, last: Fault) -> bool {
        let (mut streak, now) = (self.0.lock(), platform::now());
        let first_at = streak.take().map(|failures| failures.first_at);
        *streak = Some(Failures { first_at: first_at.unwrap_or(now), last_at: now, last });
        first_at.is_none()
    }

    pub fn end(&self) {
        *self.0.lock() = None;
    }

    pub fn end_if_still_for(&self, span: Duration) {
        self.0.lock().take_if(|failures| platform::now() >= failures.last_at + span);
    }

    /// The latest fault, if the first lies at least `span` before it.
    pub fn lasting(&self, span: Duration) -> Option<Fault> {
        self.0.lock().as_ref().filter(|it| it.last_at >= it.first_at + span).map(|it| it.last.clone())
    }
}
