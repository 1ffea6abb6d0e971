//! Why a mirror cannot go on, and since when.

use std::time::{Duration, Instant};

use cluster::client::{CallError, ClusterError};
use wire::mirror::MirrorTrouble;
use wire::{ApiError, ErrorCode};

/// A trouble that retries may end counts as stuck after this long. Kafka's failovers take about ten seconds.
const PATIENCE: Duration = Duration::from_secs(20);
/// Any other trouble must last this long, because one broker's stale metadata can feign it.
const DOUBT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub cause: String,
    pub remedy: String,
    pub needs_operator: bool,
}

impl Trouble {
    /// A trouble with the source that retries may end.
    pub fn passing(cause: impl Into<String>) -> Self {
        let remedy = "mend the source or the way to it; the mirror goes on by itself".into();
        Self { cause: cause.into(), remedy, needs_operator: false }
    }

    /// A trouble with this cluster that retries may end.
    pub fn local(cause: impl Into<String>) -> Self {
        Self { remedy: "see `highwater status`; the mirror goes on by itself".into(), ..Self::passing(cause) }
    }

    pub fn lasting(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), needs_operator: true }
    }

    /// The copy of `topic` can no longer be continued, and stays as it is.
    pub fn broken_off(cause: impl Into<String>, mirror: &str, topic: &str) -> Self {
        let pattern = topic.replace('.', "\\.");
        let remedy = format!(
            "to copy the topic anew, salvage any records that it has set aside, and run `highwater topics delete {topic}`; \
             to keep what is here, run `highwater mirrors promote {mirror} --topics '{pattern}' --force`"
        );
        Self::lasting(cause, remedy)
    }

    /// The source has answered `what` with an error.
    pub fn refused(what: &str, code: ErrorCode) -> Self {
        let cause = format!("the source refuses {what} ({code})");
        match code {
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => Self::lasting(
                cause,
                "on the source, allow the mirror's user Read and DescribeConfigs on the topic",
            ),
            ErrorCode::GROUP_AUTHORIZATION_FAILED => Self::lasting(
                cause,
                "on the source, allow the mirror's user Describe on the group; or leave it out with --groups",
            ),
            ErrorCode::CLUSTER_AUTHORIZATION_FAILED => Self::lasting(
                cause,
                "on the source, allow the mirror's user Describe and DescribeConfigs on the cluster; or use --skip-acls",
            ),
            _ => Self::passing(cause),
        }
    }
}

impl From<ClusterError> for Trouble {
    fn from(error: ClusterError) -> Self {
        let is_denial = error.is_denial();
        let failures = match error {
            ClusterError::Refused(_) => return Self::passing("a broker of the source is down"),
            ClusterError::Unreachable(failures) => failures,
        };
        let is_too_old = failures.iter().any(|(_, failure)| matches!(failure, CallError::Unsupported(_)));
        let each =
            Vec::from_iter(failures.iter().map(|(address, why)| format!("at {address}, {why}"))).join("; ");
        if is_denial {
            Self::lasting(
                format!("the login to the source fails: {each}"),
                "correct the file given as --source-config",
            )
        } else if is_too_old {
            Self::lasting(format!("the source is too old: {each}"), "upgrade it to Kafka 2.4 or later")
        } else {
            Self::passing(format!("the source does not answer: {each}"))
        }
    }
}

/// For an operator's request. Only a trouble that may pass gets a code that tools retry.
impl From<Trouble> for ApiError {
    fn from(trouble: Trouble) -> Self {
        match trouble.needs_operator {
            true => ErrorCode::INVALID_REQUEST.because(format!("{}; {}", trouble.cause, trouble.remedy)),
            false => ErrorCode::BROKER_NOT_AVAILABLE.because(trouble.cause),
        }
    }
}

/// The latest trouble of some work that has been failing without a break.
#[derive(Clone, Debug)]
pub struct Spell {
    pub trouble: Trouble,
    since: Instant,
    /// Since when the trouble has needed an operator, or has not.
    of_its_kind_since: Instant,
}

impl Spell {
    pub fn after(earlier: Option<&Self>, trouble: Trouble, now: Instant) -> Self {
        let alike = earlier.filter(|earlier| earlier.trouble.needs_operator == trouble.needs_operator);
        let of_its_kind_since = alike.map_or(now, |earlier| earlier.of_its_kind_since);
        Self { trouble, since: earlier.map_or(now, |earlier| earlier.since), of_its_kind_since }
    }

    pub fn describe(&self, topic: &str, now: Instant) -> MirrorTrouble {
        let Trouble { cause, remedy, needs_operator } = self.trouble.clone();
        let needs_operator = needs_operator && now >= self.of_its_kind_since + DOUBT;
        let is_stuck = needs_operator || now >= self.since + PATIENCE;
        MirrorTrouble { topic: topic.into(), cause, remedy, needs_operator, is_stuck }
    }
}
