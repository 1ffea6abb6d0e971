//! A replica's memory of producers must be what a replay of its log would build.

use std::collections::BTreeMap;

use log::Log;
use wire::Offset;
use wire::batch::batches;

use crate::world::trace;

/// `stored` is the whole log from offset 0. One that has damage left cannot be replayed.
pub fn compare_with_replay(name: &str, log: &Log, stored: &[u8]) {
    let (mut replayed, mut end) = (BTreeMap::new(), Offset(0));
    for batch in batches(stored) {
        let Some(batch) = batch.ok().filter(|it| it.has_valid_crc() && it.header.base_offset == end) else {
            return;
        };
        let header = batch.header;
        end = header.end_offset();
        if let Some(id) = header.producer_id.filter(|_| !header.is_control) {
            replayed.insert(id, (header.last_sequence(), header.max_timestamp));
        }
    }
    if end == log.end() {
        let known = log
            .producers()
            .describe(log.producers_expire_before(i64::MIN))
            .into_iter()
            .filter(|it| it.last_sequence >= 0);
        let known =
            BTreeMap::from_iter(known.map(|it| (it.producer_id, (it.last_sequence, it.last_timestamp))));
        assert_eq!(known, replayed, "{name}: the producers in memory, and those of a replay");
        trace::reach("producers compared with a replay");
    }
}
