//! The settings of share groups: a broker's, and those that follow for one group.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use super::catalog::PER_SHARE_GROUP;
use super::topic::valid_value;
use super::values::Values;
use super::{SHARE_STATE_REPLICATION_FACTOR, Settings};
use crate::metadata::check_topic_name;

const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
/// A group may set `share.NAME` between `group.share.min.NAME` and `group.share.max.NAME`.
const BOUNDED: [&str; 5] = [
    "session.timeout.ms",
    "heartbeat.interval.ms",
    "record.lock.duration.ms",
    "delivery.count.limit",
    "partition.max.record.locks",
];

#[derive(Clone, Debug, PartialEq)]
pub struct ShareConfig {
    /// In the order of `BOUNDED`.
    bounded: [Bounded; BOUNDED.len()],
    pub max_size: usize,
    pub max_sessions: usize,
    pub creates_dead_letter_topics: bool,
    dead_letter_prefix: String,
    pub write_timeout: Duration,
    pub topic_partitions: i32,
    pub topic_segment_bytes: u32,
    /// These two are `None` unless set explicitly.
    pub topic_replication_factor: Option<i16>,
    pub topic_min_isr: Option<i16>,
}

#[derive(Clone, Debug, PartialEq)]
struct Bounded {
    default: u64,
    allowed: RangeInclusive<u64>,
}

/// One group's settings, with the broker's defaults behind them.
#[derive(Clone, Debug, PartialEq)]
pub struct SharePolicy {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub lock_duration: Duration,
    pub delivery_limit: i16,
    pub max_locks: i64,
    pub offset_reset: OffsetReset,
    pub reads_committed: bool,
    pub may_renew: bool,
    pub first_delay: Duration,
    pub max_delay: Duration,
    pub is_ordered_by_key: bool,
    pub dead_letter_topic: Option<String>,
    pub copies_dead_records: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    Latest,
    /// The first record that is no older than this.
    ByDuration(Duration),
}

impl OffsetReset {
    pub(super) fn parse(text: &str) -> Option<Self> {
        match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => {
                let span: Span = text.strip_prefix("by_duration:")?.parse().ok()?;
                let age = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
                age.try_into().ok().map(Self::ByDuration)
            }
        }
    }
}

impl SharePolicy {
    /// The wait before a record that has been delivered this often is delivered again.
    pub fn delay_after(&self, deliveries: i16) -> Duration {
        match deliveries {
            ..=0 => Duration::ZERO,
            _ => self
                .first_delay
                .saturating_mul(2u32.saturating_pow(deliveries as u32 - 1))
                .min(self.max_delay),
        }
    }
}

impl ShareConfig {
    pub(super) fn read(values: Values) -> Self {
        let bounded = |name| {
            let [default, least, most] =
                ["", "min.", "max."].map(|end| values.get::<u64>(&format!("group.share.{end}{name}")));
            // A group may always set what it would have by default.
            Bounded { default, allowed: least.min(default)..=most.max(default) }
        };
        Self {
            bounded: BOUNDED.map(bounded),
            max_size: values.get("group.share.max.size"),
            max_sessions: values.get("group.share.max.share.sessions"),
            creates_dead_letter_topics: values.get("errors.deadletterqueue.auto.create.topics.enable"),
            dead_letter_prefix: values.get("errors.deadletterqueue.topic.name.prefix"),
            write_timeout: values.duration("share.coordinator.write.timeout.ms"),
            topic_partitions: values.get("share.coordinator.state.topic.num.partitions"),
            topic_segment_bytes: values.get("share.coordinator.state.topic.segment.bytes"),
            topic_replication_factor: values.explicit(SHARE_STATE_REPLICATION_FACTOR),
            topic_min_isr: values.explicit("share.coordinator.state.topic.min.isr"),
        }
    }

    /// The policy of a group whose own settings are `own`.
    pub fn policy(&self, own: &Settings) -> SharePolicy {
        let text = |name: &str| {
            let setting = PER_SHARE_GROUP.iter().find(|it| it.name == name).expect("the catalog defines it");
            valid_value(own, setting).or(setting.default.map(String::from)).unwrap_or_default()
        };
        let [session_ms, heartbeat_ms, lock_ms, delivery_limit, max_locks] = std::array::from_fn(|place| {
            let Bounded { default, allowed } = &self.bounded[place];
            let set = text(&format!("share.{}", BOUNDED[place])).parse::<u64>();
            set.map_or(*default, |value| value.clamp(*allowed.start(), *allowed.end()))
        });
        let millis = |name| Duration::from_millis(text(name).parse().expect("the catalog's range fits"));
        SharePolicy {
            session_timeout: Duration::from_millis(session_ms),
            // The two are set separately, and no combination may let sessions expire between heartbeats.
            heartbeat_interval: Duration::from_millis(heartbeat_ms.min(session_ms / 2)),
            lock_duration: Duration::from_millis(lock_ms),
            delivery_limit: delivery_limit as i16,
            max_locks: max_locks as i64,
            offset_reset: OffsetReset::parse(&text("share.auto.offset.reset")).expect("it has been checked"),
            reads_committed: text("share.isolation.level") == "read_committed",
            may_renew: text("share.renew.acknowledge.enable") == "true",
            first_delay: millis("share.redelivery.delay.ms"),
            max_delay: millis("share.redelivery.max.delay.ms"),
            is_ordered_by_key: text("share.order.by.key") == "true",
            dead_letter_topic: Some(text(DEAD_LETTER_TOPIC)).filter(|name| !name.is_empty()),
            copies_dead_records: text("errors.deadletterqueue.copy.record.enable") == "true",
        }
    }

    /// Checks a group's new setting against this broker's limits.
    pub fn check_setting(&self, name: &str, value: &str) -> Result<(), String> {
        let value = value.trim();
        if name == DEAD_LETTER_TOPIC && !value.is_empty() {
            return self.check_dead_letter_topic(value);
        }
        let mut all = BOUNDED.iter().zip(&self.bounded);
        match (all.find(|(short, _)| name.strip_prefix("share.") == Some(short)), value.parse()) {
            (Some((short, Bounded { allowed, .. })), Ok(number)) if !allowed.contains(&number) => {
                Err(format!(
                    "{name} cannot be {number}; use {} to {}, or change group.share.min.{short} or group.share.max.{short} on the \
                 brokers",
                    allowed.start(),
                    allowed.end()
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn check_dead_letter_topic(&self, name: &str) -> Result<(), String> {
        check_topic_name(name).map_err(|error| error.message)?;
        let prefix = &self.dead_letter_prefix;
        if name.starts_with("__") {
            Err(format!("{name} cannot take dead letters, since it begins with __; choose another name"))
        } else if !name.starts_with(prefix) {
            Err(format!(
                "{name} cannot take dead letters; begin its name with {prefix:?} (errors.deadletterqueue.topic.name.prefix)"
            ))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config() -> ShareConfig {
        ShareConfig::read(Values(&Settings::new()))
    }

    #[test]
    fn a_duration_is_read_as_java_writes_it() {
        let seconds = |text| match OffsetReset::parse(text)? {
            OffsetReset::ByDuration(age) => Some(age.as_secs()),
            _ => None,
        };
        assert_eq!(["by_duration:PT90M", "by_duration:P2DT1S"].map(seconds), [Some(5400), Some(172_801)]);
        assert_eq!(["by_duration:", "by_duration:-PT1H", "by_duration:P1M", "PT1H"].map(seconds), [None; 4]);
    }

    #[test]
    fn the_delay_doubles_up_to_its_limit() {
        let own = [("share.redelivery.delay.ms", "100"), ("share.redelivery.max.delay.ms", "350")];
        let policy = config().policy(&own.map(|(name, value)| (name.into(), value.into())).into());
        assert_eq!(
            [0, 1, 2, 3, 99].map(|count| policy.delay_after(count).as_millis()),
            [0, 100, 200, 350, 350]
        );
    }

    #[test]
    fn a_group_stays_within_the_brokers_limits() {
        let refusal = config().check_setting("share.record.lock.duration.ms", "2000").unwrap_err();
        assert!(
            refusal.contains("15000 to 60000") && refusal.contains("group.share.min.record.lock.duration.ms")
        );
        assert_eq!(config().check_setting("share.record.lock.duration.ms", "15000"), Ok(()));
        assert!(config().check_setting(DEAD_LETTER_TOPIC, "orders").unwrap_err().contains("dlq."));
        let own = Settings::from([("share.delivery.count.limit".into(), "25".into())]);
        assert_eq!(config().policy(&own).delivery_limit, 10);
    }
}
