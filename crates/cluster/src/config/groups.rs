//! What a broker's group coordinator reads at its start.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Settings;
use super::values::Values;

#[derive(Clone, Debug, PartialEq)]
pub struct GroupConfig {
    pub initial_rebalance_delay: Duration,
    /// What members of classic groups may ask for.
    pub session_timeouts: RangeInclusive<Duration>,
    pub max_size: usize,
    consumer_session_timeout: Duration,
    consumer_heartbeat_interval: Duration,
    pub consumer_max_size: usize,
    pub max_metadata_bytes: usize,
    pub commit_timeout: Duration,
    pub retention: Duration,
    pub retention_check_interval: Duration,
    pub topic_partitions: i32,
    pub topic_segment_bytes: u32,
}

impl GroupConfig {
    /// The session timeout of a group whose own settings are `own`.
    pub fn consumer_session_timeout(&self, own: &Settings) -> Duration {
        millis(own, "consumer.session.timeout.ms").unwrap_or(self.consumer_session_timeout)
    }

    /// Capped at half of the session timeout. The two are set separately, and no combination may let sessions
    /// expire between heartbeats.
    pub fn consumer_heartbeat_interval(&self, own: &Settings) -> Duration {
        let interval =
            millis(own, "consumer.heartbeat.interval.ms").unwrap_or(self.consumer_heartbeat_interval);
        interval.min(self.consumer_session_timeout(own) / 2)
    }

    pub(super) fn read(values: Values) -> Self {
        let session = |end| values.duration(&format!("group.{end}.session.timeout.ms"));
        Self {
            initial_rebalance_delay: values.duration("group.initial.rebalance.delay.ms"),
            session_timeouts: session("min")..=session("max"),
            max_size: values.get("group.max.size"),
            consumer_session_timeout: session("consumer"),
            consumer_heartbeat_interval: values.duration("group.consumer.heartbeat.interval.ms"),
            consumer_max_size: values.get("group.consumer.max.size"),
            max_metadata_bytes: values.get("offset.metadata.max.bytes"),
            commit_timeout: values.duration("offsets.commit.timeout.ms"),
            retention: Duration::from_mins(values.get("offsets.retention.minutes")),
            retention_check_interval: values.duration("offsets.retention.check.interval.ms"),
            topic_partitions: values.get("offsets.topic.num.partitions"),
            topic_segment_bytes: values.get("offsets.topic.segment.bytes"),
        }
    }
}

fn millis(settings: &Settings, name: &str) -> Option<Duration> {
    settings.get(name)?.trim().parse().ok().map(Duration::from_millis)
}
