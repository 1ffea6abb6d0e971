//! Read, process and write, exactly once: instances of one application that crash and fence each other.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use wire::{ErrorCode, LeaderEpoch, Offset};

use super::transactor::{Protocol, Transactor};
use super::{Client, Pace};
use crate::check::transactions::{Attempt, Book, Link};
use crate::world::{Topic, trace};

#[derive(Clone)]
pub struct Relay {
    pub client: Client,
    pub source: Topic,
    pub outputs: [Topic; 2],
    /// The topics of the transaction coordinator and of the group's.
    pub coordinators: (Topic, Topic),
    pub book: Arc<Mutex<Book>>,
}

impl Relay {
    /// Whether faults beyond the budget have voided the promises of transactions.
    pub fn is_excused(&self) -> bool {
        let mut all = self.outputs.into_iter().chain([self.coordinators.0, self.coordinators.1]);
        all.any(|topic| self.client.ledger(topic, |it| it.has_losses()))
    }

    /// One process after another, until one has committed at the end of the run.
    pub async fn run(self, protocols: Vec<Protocol>, longest_rest: u64, mut pace: watch::Receiver<Pace>) {
        loop {
            self.client.pause(100..=longest_rest).await;
            _ = pace.wait_for(|it| *it != Pace::Hold).await;
            let protocol = protocols[self.client.draw(0..=protocols.len() as u64 - 1) as usize];
            let mut producer = Transactor::new(&self.client, protocol, self.coordinators);
            producer.timeout_ms = [1000, 3000, 20_000][self.client.draw(0..=2) as usize];
            match self.work(producer, &mut pace).await {
                Ok(()) => return,
                Err(code) => self.judge(code),
            }
        }
    }

    fn judge(&self, code: ErrorCode) {
        match code {
            ErrorCode::PRODUCER_FENCED | ErrorCode::INVALID_PRODUCER_EPOCH => trace::reach("producer fenced"),
            ErrorCode::REQUEST_TIMED_OUT
            | ErrorCode::INVALID_TXN_STATE
            | ErrorCode::TRANSACTION_ABORTABLE => {}
            other => assert!(self.is_excused(), "a transactional producer got {other}"),
        }
    }

    pub async fn position(&self, producer: Transactor) -> Result<Link, ErrorCode> {
        producer.stable_offset(self.source).await.map(|(offset, note)| (offset, note.parse().ok()))
    }

    async fn work(&self, producer: Transactor, pace: &mut watch::Receiver<Pace>) -> Result<(), ErrorCode> {
        producer.clone().claim().await?;
        let mut last = self.position(producer.clone()).await?;
        loop {
            let is_last = self.client.await_turn(pace).await;
            let (number, read_to, values) = self.plan(last).await;
            let steps = async {
                for (topic, value) in values.iter().flat_map(|value| self.outputs.map(|it| (it, value))) {
                    producer.clone().write(topic, value.clone()).await?;
                }
                producer.clone().commit_offset(self.source, read_to, number.to_string()).await
            };
            // Giving up early leaves requests under way, which may arrive after the end.
            let patience =
                if is_last || self.client.draw(0..=7) > 0 { 60_000 } else { self.client.draw(1..=60) };
            let outcome = tokio::time::timeout(Duration::from_millis(patience), steps).await;
            let is_whole = matches!(outcome, Ok(Ok(())));
            outcome.into_iter().filter_map(Result::err).for_each(|code| self.judge(code));
            if !is_last && self.client.draw(0..=11) == 0 {
                trace::reach("transaction abandoned");
                return Err(ErrorCode::REQUEST_TIMED_OUT);
            }
            let commits = is_whole && (is_last || self.client.draw(0..=3) > 0);
            self.book.lock().attempts[number].may_commit = commits;
            producer.clone().end(commits).await?;
            trace::reach(&format!(
                "transaction {}: {:?}",
                if commits { "committed" } else { "aborted" },
                producer.protocol
            ));
            if commits {
                self.book.lock().attempts[number].is_acknowledged = true;
                last = (read_to, Some(number));
            }
            if commits && is_last {
                return Ok(());
            }
            // In the older protocol nothing else keeps a late request out of the next transaction.
            let has_doubts = producer.memory.lock().has_doubts;
            if producer.protocol == Protocol::TransactionV1 && (has_doubts || !is_whole) {
                producer.clone().claim().await?;
            }
        }
    }

    /// Reads what input there is, and enters the transaction in the book.
    async fn plan(&self, parent: Link) -> (usize, Offset, Vec<String>) {
        let leader = self.client.locate(self.source, LeaderEpoch(0)).await.node;
        let read_to =
            self.client.read_committed(self.source, leader, parent.0).await.map_or(parent.0, |it| it.end);
        let attempts = &mut self.book.lock().attempts;
        let number = attempts.len();
        let value = |part| format!("k{}:{number}.{part}", number as u64 / 4 + self.client.draw(0..=2));
        let values = Vec::from_iter((0..self.client.draw(1..=2)).map(value));
        attempts.push(Attempt {
            parent,
            read_to,
            values: values.clone(),
            may_commit: false,
            is_acknowledged: false,
        });
        (number, read_to, values)
    }

    /// Follows an output, from one replica after another, and now and then starts again.
    pub async fn watch(self, topic: Topic) {
        let mut from = Offset(0);
        loop {
            self.client.pause(100..=900).await;
            if let Some(reading) = self.client.read_committed(topic, self.client.any_broker(), from).await {
                if reading.last_stable < reading.high_watermark {
                    trace::reach("reader held back by a transaction");
                }
                self.book
                    .lock()
                    .reads
                    .entry(topic.name)
                    .or_default()
                    .push((from..reading.end, reading.records));
                from = reading.end;
            }
            if self.client.draw(0..=30) == 0 {
                from = Offset(0);
            }
        }
    }
}
