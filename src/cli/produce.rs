//! `highwater produce`: an idempotent producer of lines.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use cluster::client::Cluster;
use serde_json::json;
use wire::batch::Codec;
use wire::platform::{Host, os};

use super::lines::Lines;
use super::output::{self, counted};
use super::producer::{BATCH_BYTES, Producer, partition_of_key};
use super::record_json::{Data, Line};
use super::{Failure, Outcome, options};

/// An upper bound on the bytes that a record's framing takes.
const RECORD_OVERHEAD: usize = 32;

#[derive(clap::Args)]
pub struct Arguments {
    topic: String,

    /// Write to this partition only
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Take what precedes this in each line as the record's key
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,

    /// What a line is: a value, or a record as `consume --json` and `partitions salvage` print it
    #[arg(long, default_value = "text", value_parser = ["text", "json"], conflicts_with = "key_separator")]
    format: String,

    /// Who must have a record before it counts as written: the whole ISR, or the leader
    #[arg(long, alias = "request-required-acks", default_value = "all", value_parser = ["all", "1"])]
    acks: String,

    /// How to compress each batch
    #[arg(long, default_value = "none", value_name = "CODEC", value_parser = codec())]
    compression_codec: Codec,

    #[command(flatten)]
    client: options::Client,
}

fn codec() -> impl TypedValueParser<Value = Codec> {
    PossibleValuesParser::new(Codec::ALL.map(Codec::name)).try_map(|name| name.parse::<Codec>())
}

pub async fn run(arguments: Arguments) -> Outcome {
    let cluster = arguments.client.cluster_or_kafka()?;
    let mut batcher = Batcher::start(&arguments, &cluster).await?;
    if io::stdin().is_terminal() {
        output::note("Type one record on each line. Ctrl-D ends.");
    }
    let read = batcher.read_input().await;
    // The lines before an invalid line are still written.
    let outcome = batcher.flush().await.and(read);
    let written = counted(batcher.producer.acknowledged, "record");
    outcome.map_err(|failure| failure.and(format!("{written} had been acknowledged.")))?;
    if arguments.client.json {
        return output::json(&json!({"topic": arguments.topic, "records": batcher.producer.acknowledged}));
    }
    output::line(format!("Wrote {written} to {}.", arguments.topic))
}

/// Gathers lines until they fill a batch, or the input pauses.
struct Batcher<'a> {
    arguments: &'a Arguments,
    host: Arc<dyn Host>,
    producer: Producer<'a>,
    /// Lines without a key go to one partition until the next flush.
    turn: usize,
    pending: BTreeMap<i32, Vec<Line>>,
    pending_bytes: usize,
}

impl<'a> Batcher<'a> {
    async fn start(arguments: &'a Arguments, cluster: &'a Cluster) -> Outcome<Self> {
        let topic = cluster.retry(async || cluster.topic(&arguments.topic, true).await).await?;
        options::check_partition(&topic, arguments.partition)?;
        let mut producer = Producer::start(cluster, topic).await?;
        producer.codec = arguments.compression_codec;
        producer.acks = if arguments.acks == "all" { -1 } else { 1 };
        let (host, mut turn) = (os::platform().host, [0; 2]);
        host.fill_random(&mut turn);
        Ok(Self {
            arguments,
            host,
            producer,
            turn: u16::from_le_bytes(turn).into(),
            pending: BTreeMap::new(),
            pending_bytes: 0,
        })
    }

    async fn read_input(&mut self) -> Outcome {
        let mut input = Lines::new(tokio::io::stdin());
        // With JSON or a key separator, a blank line is not a record.
        let skips_blanks = self.arguments.format == "json" || self.arguments.key_separator.is_some();
        while let Some(text) = input.next().await? {
            let is_keyed = self.arguments.key_separator.as_ref().is_some_and(|it| text.contains(it));
            if !skips_blanks || is_keyed || !text.trim().is_empty() {
                let (line, size) = (self.parse(text), text.len() + RECORD_OVERHEAD);
                let line =
                    line.map_err(|fault| Failure::refused(format!("line {} {fault}", input.number)))?;
                self.add(line, size).await?;
            }
            if !input.is_ready() {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn add(&mut self, mut line: Line, size: usize) -> Outcome {
        if self.pending_bytes + size > BATCH_BYTES {
            self.flush().await?;
        }
        line.timestamp.get_or_insert(self.host.wall_clock_ms());
        self.pending.entry(self.partition_for(&line)).or_default().push(line);
        self.pending_bytes += size;
        Ok(())
    }

    fn parse(&self, text: &str) -> Result<Line, String> {
        if self.arguments.format == "json" {
            let line: Line = serde_json::from_str(text).map_err(|error| format!("is no record: {error}"))?;
            return match line.partition.filter(|_| self.arguments.partition.is_none()) {
                Some(index) if !(0..self.producer.topic.partitions.len() as i32).contains(&index) => {
                    Err(format!(
                        "names partition {index}, which {} lacks; give --partition",
                        self.producer.topic.name
                    ))
                }
                _ => Ok(line),
            };
        }
        let (key, value) = match &self.arguments.key_separator {
            Some(separator) => (text.split_once(separator).map(|(key, value)| (Some(key), value)))
                .ok_or_else(|| format!("has no '{separator}'; give it a key, or drop --key-separator"))?,
            None => (None, text),
        };
        Ok(Line { key: key.map(|it| Data(it.into())), value: Some(Data(value.into())), ..Line::default() })
    }

    fn partition_for(&self, line: &Line) -> i32 {
        let count = self.producer.topic.partitions.len();
        self.arguments.partition.or(line.partition).unwrap_or_else(|| match &line.key {
            Some(Data(key)) => partition_of_key(key, count),
            None => {
                let mut from_turn = (0..count).map(|step| ((self.turn + step) % count) as i32);
                from_turn.find(|&index| self.producer.topic.leader(index).is_ok()).unwrap_or(0)
            }
        })
    }

    async fn flush(&mut self) -> Outcome {
        self.pending_bytes = 0;
        for (index, lines) in std::mem::take(&mut self.pending) {
            self.turn = index as usize + 1;
            self.producer.write(index, &lines).await?;
        }
        Ok(())
    }
}
