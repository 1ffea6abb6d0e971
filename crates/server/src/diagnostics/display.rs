//! How the command line and the console show events and sizes.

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

/// In binary units, to three figures or so.
pub fn bytes(count: u64) -> String {
    let unit = (count.max(1).ilog2() / 10).min(4);
    match ["B", "KiB", "MiB", "GiB", "TiB"][unit as usize] {
        "B" => format!("{count} B"),
        name => format!("{:.1} {name}", count as f64 / f64::from(1024).powi(unit as i32)),
    }
}
