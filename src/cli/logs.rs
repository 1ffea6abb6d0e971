//! A node's log: one line for each event, whatever text a client has put into it.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::time::SystemTime;

use serde_json::json;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::reload;
use wire::NodeId;

use super::output;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub struct Lines {
    pub format: Format,
    pub node: NodeId,
}

impl Lines {
    pub fn install(self, level: LevelFilter) {
        let (filter, handle) = reload::Layer::new(output::only_ours(level));
        tracing_subscriber::registry().with(self).with(filter).init();
        server::loggers::install(level, move |levels| {
            handle.reload(Targets::from_iter(levels)).expect("the subscriber lasts as long as the process");
        });
    }

    fn line(&self, time: SystemTime, level: Level, message: &str) -> String {
        let time = humantime::format_rfc3339_micros(time).to_string();
        match self.format {
            Format::Json => {
                let level = level.as_str().to_lowercase();
                format!("{}\n", json!({"time": time, "level": level, "node": self.node, "message": message}))
            }
            Format::Text => {
                let mut line = format!("{time} {level:>5} ");
                for c in message.chars() {
                    if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
                }
                line + "\n"
            }
        }
    }

    fn write(&self, level: Level, message: &str) {
        _ = io::stderr().write_all(self.line(SystemTime::now(), level, message).as_bytes());
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        self.write(*event.metadata().level(), &message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clients_text_cannot_forge_a_line() {
        let line =
            |format| Lines { format, node: NodeId(2) }.line(SystemTime::UNIX_EPOCH, Level::WARN, "a\nb\x1b");
        assert_eq!(line(Format::Text), "1970-01-01T00:00:00.000000Z  WARN a\\nb\\u{1b}\n");
        assert_eq!(line(Format::Json).lines().count(), 1);
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&line(Format::Json)).unwrap(),
            json!({"time": "1970-01-01T00:00:00.000000Z", "level": "warn", "node": 2, "message": "a\nb\x1b"})
        );
    }
}
