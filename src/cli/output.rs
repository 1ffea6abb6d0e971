//! Results go to standard output; notes, logs and errors go to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{Table, presets};
pub use formats::text::{joined, shown};
use serde::Serialize;
pub use server::diagnostics::time;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use super::{Context, Failure, Outcome};

pub fn bytes(bytes: &[u8]) -> Outcome {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        // The reader, such as `head`, has all it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::silent(0)),
        written => written.context("cannot write to standard output"),
    }
}

pub fn line(text: impl Display) -> Outcome {
    bytes(format!("{text}\n").as_bytes())
}

pub fn json(value: &impl Serialize) -> Outcome {
    line(serde_json::to_string_pretty(value).expect("every key is a string"))
}

/// Unlike `eprintln!`, survives a closed standard error.
pub fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}

pub fn warn_stale(broker: impl Display) {
    note(format!("warning: broker {broker} cannot reach a controller, so what it knows may be out of date"));
}

/// Sorted numbers, as in `0-3,7`.
pub fn ranges(numbers: &[i32]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    joined(runs, ",")
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Escapes only the control codes in a sentence that quotes another cluster.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() }).collect()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub fn log_as_tool() {
    let format = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let format = format.without_time().with_level(false);
    tracing_subscriber::registry().with(format).with(only_ours(LevelFilter::WARN)).init();
}

/// Keeps only Highwater's own log lines, because openraft logs every failed call as an error.
pub fn only_ours(level: LevelFilter) -> Targets {
    Targets::new().with_target("highwater", level)
}
