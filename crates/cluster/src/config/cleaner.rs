//! The log cleaner's settings, which can change while a node runs.

use std::time::Duration;

use super::topic::valid_value;
use super::values::Values;
use super::{Layers, Settings, catalog};

#[derive(Clone, Debug, PartialEq)]
pub struct CleanerConfig {
    is_enabled: bool,
    /// 0 if the cleaner is off.
    pub threads: usize,
    pub backoff: Duration,
    /// All cleaner threads share this memory and the rate below.
    pub map_bytes: usize,
    pub bytes_per_second: f64,
}

const MAP_BYTES: &str = "log.cleaner.dedupe.buffer.size";

impl CleanerConfig {
    pub(super) fn read(values: Values) -> Self {
        Self::new(values, values.get("log.cleaner.enable"))
    }

    fn new(values: Values, is_enabled: bool) -> Self {
        Self {
            is_enabled,
            threads: if is_enabled { values.get("log.cleaner.threads") } else { 0 },
            backoff: values.duration("log.cleaner.backoff.ms"),
            map_bytes: values.get(MAP_BYTES),
            bytes_per_second: values.explicit("log.cleaner.io.max.bytes.per.second").unwrap_or(f64::INFINITY),
        }
    }

    /// The node's own settings, with the changes that were made at run time.
    pub fn with(&self, layers: &Layers) -> Self {
        let given = Settings::from_iter(catalog::CLEANER.iter().filter_map(|setting| {
            let value =
                layers.below_topic().into_iter().find_map(|(layer, _)| valid_value(layer, setting))?;
            Some((setting.name.into(), value))
        }));
        let changed = Self::new(Values(&given), self.is_enabled);
        // The default may have been lowered to fit the node's memory.
        Self {
            map_bytes: if given.contains_key(MAP_BYTES) { changed.map_bytes } else { self.map_bytes },
            ..changed
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(name: &str, value: &str) -> Settings {
        [(name.into(), value.into())].into()
    }

    #[test]
    fn a_change_at_run_time_wins_but_starts_no_cleaner_that_is_off() {
        let (node, cluster) = (settings("log.cleaner.backoff.ms", "7"), settings("log.cleaner.threads", "3"));
        let layers = Layers { cluster: &cluster, node: &node, ..Layers::default() };
        let own = CleanerConfig { map_bytes: 1000, ..CleanerConfig::read(Values(&node)) };
        assert_eq!(own.with(&layers), CleanerConfig { threads: 3, ..own });
        assert_eq!(
            CleanerConfig::read(Values(&settings("log.cleaner.enable", "false"))).with(&layers).threads,
            0
        );
    }
}
