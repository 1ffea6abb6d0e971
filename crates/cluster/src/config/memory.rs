//! Fits a node's largest buffers into the memory that it may use.

use super::NodeConfig;

impl NodeConfig {
    /// Lowers the defaults that are too large for `limit`, and returns a note for each.
    pub fn fit_into(&mut self, limit: u64) -> Vec<String> {
        let buffers = [
            ("log.cleaner.dedupe.buffer.size", &mut self.cleaner.map_bytes, 8),
            // A small share, because a follower has such a buffer for each leader.
            ("replica.fetch.response.max.bytes", &mut self.replica_fetch_response_max_bytes, 64),
            ("queued.max.request.bytes", &mut self.limits.buffered_bytes, 4),
        ];
        let mut notes = Vec::new();
        for (name, bytes, share) in buffers.into_iter().filter(|it| !self.explicit.contains_key(it.0)) {
            if *bytes as u64 > limit / share {
                *bytes = (limit / share) as usize;
                notes.push(format!("{name} is {bytes}, to fit into a memory limit of {} MiB", limit >> 20));
            }
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Sources;

    #[test]
    fn only_defaults_are_lowered() {
        let overrides = vec![("replica.fetch.response.max.bytes".into(), "99000000".into())];
        let mut config = NodeConfig::load(&Sources { overrides, ..Sources::default() }).unwrap().0;
        assert_eq!(config.fit_into(64 << 30), [""; 0]);
        config.fit_into(256 << 20);
        assert_eq!(
            (config.cleaner.map_bytes, config.replica_fetch_response_max_bytes),
            (32 << 20, 99_000_000)
        );
    }
}
