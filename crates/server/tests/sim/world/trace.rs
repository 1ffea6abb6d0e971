//! The story of a run: what the nodes log, what is done to them, and what was reached.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use wire::NodeId;

use super::Millis;
use super::net::CLIENTS;

struct Trace {
    now: Millis,
    /// The node whose code is running.
    speaker: NodeId,
    logged: Vec<(NodeId, String)>,
    reached: BTreeMap<String, u64>,
}

/// A process runs one seed, so it has one trace.
static TRACE: Mutex<Trace> =
    Mutex::new(Trace { now: 0, speaker: CLIENTS, logged: Vec::new(), reached: BTreeMap::new() });

pub fn capture_logs() {
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(NodeLogs))
        .expect("a process runs one seed");
}

pub fn set_scene(now: Millis, speaker: NodeId) {
    let mut trace = TRACE.lock();
    (trace.now, trace.speaker) = (now, speaker);
}

fn print(now: Millis, speaker: &str, text: impl fmt::Display) {
    println!("{:3}.{:03} {speaker:<8} {text}", now / 1000, now % 1000);
}

/// Something that the simulator does or sees.
pub fn note(text: impl fmt::Display) {
    print(TRACE.lock().now, "*", text);
}

pub fn times_logged(node: NodeId, text: &str) -> usize {
    TRACE.lock().logged.iter().filter(|(by, line)| *by == node && line.contains(text)).count()
}

pub fn reach(what: &str) {
    *TRACE.lock().reached.entry(what.into()).or_default() += 1;
}

pub fn reached() -> BTreeMap<String, u64> {
    TRACE.lock().reached.clone()
}

struct NodeLogs;

impl<S: Subscriber> Layer<S> for NodeLogs {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with("highwater")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(line, "{value:?}"));
        let trace = &mut *TRACE.lock();
        print(trace.now, &format!("node {}", trace.speaker), &line);
        trace.logged.push((trace.speaker, line));
    }
}
