//! The settings of the quick rules, which act on a slow or silent node long before Kafka's timeouts would.

use std::time::Duration;

use super::values::Values;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StallConfig {
    /// `replica.stall.time.max.ms`. Every other time in the quick rules is a multiple of it.
    pub limit: Duration,
    pub leaves_out_slow: bool,
    pub replaces_silent: bool,
}

impl StallConfig {
    /// An operator who has set one of Kafka's timeouts means that timeout to decide.
    pub(super) fn read(values: Values) -> Self {
        let is_wanted = values.is_set("replica.stall.time.max.ms");
        Self {
            limit: values.duration("replica.stall.time.max.ms"),
            leaves_out_slow: is_wanted || !values.is_set("replica.lag.time.max.ms"),
            replaces_silent: is_wanted || !values.is_set("broker.session.timeout.ms"),
        }
    }

    /// How often a wait that is getting long is looked at.
    pub fn step(&self) -> Duration {
        self.limit / 8
    }
}
