//! How the command line and the console show events, times and sizes.

use std::time::{Duration, UNIX_EPOCH};

use cluster::metadata::Event;
use serde_json::{Value, json};

pub fn event_json(event: &Event) -> Value {
    json!({
        "time_ms": event.time_ms,
        "kind": event.kind,
        "topic": event.topic,
        "partition": event.partition(),
        "nodes": event.nodes,
        "text": event.text,
    })
}

/// In UTC, as `--until` and `--to-time` read it.
pub fn time(ms: i64) -> String {
    // Later years cannot be written.
    const LATEST_MS: i64 = 253_402_300_799_999;
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms.clamp(0, LATEST_MS) as u64))
        .to_string()
}

/// In binary units, to three figures or so.
pub fn bytes(count: u64) -> String {
    let unit = (count.max(1).ilog2() / 10).min(4);
    match ["B", "KiB", "MiB", "GiB", "TiB"][unit as usize] {
        "B" => format!("{count} B"),
        name => format!("{:.1} {name}", count as f64 / f64::from(1024).powi(unit as i32)),
    }
}
