//! `highwater consume`: reads from every leader at once.

mod delivery;
mod member;
mod render;
mod share_member;
mod share_session;
mod worker;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError, Topic};
use futures_util::future::try_join_all;
use member::Member;
use wire::batch::{self, Malformed, Sieve};
use wire::kafka::{
    EARLIEST, FetchPartition, FetchRequest, FetchTopic, LATEST, ListOffsetsPartition, ListOffsetsRequest,
    ListOffsetsTopic,
};
use wire::platform::now;
use wire::{ApiError, ErrorCode, NodeId, Offset};

use super::signals::{self, Signals};
use super::{Failure, Outcome, options, output};

const FETCH_WAIT: Duration = Duration::from_millis(500);
const FETCH_BYTES: i32 = 8 << 20;
const PARTITION_FETCH_BYTES: i32 = 1 << 20;
/// How often to look for new partitions.
const METADATA_AGE: Duration = Duration::from_secs(10);
/// How often a member of a group commits and sends a heartbeat.
const GROUP_ROUND: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    topic: String,

    /// Start with the oldest record, not with the next one written
    #[arg(long)]
    from_beginning: bool,

    /// Share the partitions with this group's other members, start where it has got to, and commit what is printed
    #[arg(long, value_name = "ID", conflicts_with = "partition", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,

    /// Work in this share group: each record goes to one worker, and is accepted once it is printed
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["group", "partition", "offset", "uncommitted"])]
    share_group: Option<String>,

    /// Read this partition only
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Start at this offset
    #[arg(long, requires = "partition", conflicts_with = "from_beginning")]
    #[arg(value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,

    /// Stop after this many records
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    max_messages: Option<u64>,

    /// Stop at the end that each partition had when reading began
    #[arg(long)]
    until_end: bool,

    /// Print the records of open and aborted transactions too
    #[arg(long)]
    uncommitted: bool,

    /// Print each record's key, then this, before its value
    #[arg(long, value_name = "TEXT")]
    key_separator: Option<String>,

    #[command(flatten)]
    client: options::Client,
}

pub async fn run(arguments: Arguments) -> Outcome {
    let cluster = arguments.client.cluster_or_kafka()?;
    let topic = options::find_topic(&cluster, &arguments.topic).await??;
    options::check_partition(&topic, arguments.partition)?;
    if let Some(group) = &arguments.share_group {
        return worker::run(&arguments, &cluster, topic, group).await;
    }
    let consumer = Consumer {
        arguments: &arguments,
        cluster: &cluster,
        first_partitions: topic.partitions.len() as i32,
        cursors: RefCell::default(),
        printed: Cell::new(0),
        trouble: RefCell::default(),
    };
    let Some(group) = &arguments.group else { return consumer.read(topic, None).await };
    let (mut member, mut signals) = (Member::new(&cluster, group, &topic).await?, Signals::catch()?);
    let mut interruption = async || Err(Failure::silent(signals::exit_code(signals.next().await.as_raw())));
    let outcome = tokio::select! {
        outcome = consumer.read(topic, Some(&mut member)) => outcome,
        interrupted = interruption() => interrupted,
    };
    let farewell = async {
        member.commit(consumer.positions()).await?;
        member.leave().await
    };
    tokio::select! {
        left = farewell => left.and(outcome),
        interrupted = interruption() => interrupted,
    }
}

#[derive(Clone, Copy)]
struct Cursor {
    next: Offset,
    end: Offset,
}

struct Consumer<'a> {
    arguments: &'a Arguments,
    cluster: &'a Cluster,
    /// Partitions added later are read from their beginning, so that nothing is missed.
    first_partitions: i32,
    cursors: RefCell<BTreeMap<i32, Cursor>>,
    printed: Cell<u64>,
    /// Once this is set, each reader stops after its next fetch, and the leaders are looked up again.
    trouble: RefCell<Option<ClusterError>>,
}

impl Consumer<'_> {
    async fn read(&self, mut topic: Topic, mut member: Option<&mut Member<'_>>) -> Outcome {
        let (cluster, mut last_fine, mut has_warned) = (self.cluster, now(), false);
        loop {
            if let Some(member) = &mut member {
                member.commit(self.positions()).await?;
                self.cursors.borrow_mut().retain(|index, _| member.partitions.contains(index));
                member.heartbeat().await?;
                self.cursors.borrow_mut().retain(|index, _| member.partitions.contains(index));
            }
            let (printed, member) = (self.printed.get(), member.as_deref());
            let leaders = self.assign(&topic, member);
            try_join_all(
                leaders.iter().map(|(&leader, indexes)| self.follow(&topic, leader, indexes, member)),
            )
            .await?;
            match (self.trouble.take(), member) {
                (None, None) if leaders.is_empty() => return Ok(()),
                (None, Some(member)) if leaders.is_empty() => {
                    if self.arguments.until_end && member.has_its_share().await? {
                        return Ok(());
                    }
                    tokio::time::sleep(GROUP_ROUND).await;
                    last_fine = now();
                }
                (None, _) => (last_fine, has_warned) = (now(), false),
                // One partition's trouble does not end the reading of the others.
                _ if self.printed.get() > printed => last_fine = now(),
                (Some(error), _) if now() - last_fine >= cluster.patience() => return Err(error.into()),
                (Some(error), _) => {
                    if now() - last_fine >= Cluster::QUIET && !std::mem::replace(&mut has_warned, true) {
                        output::note(format!("still trying: {error}"));
                    }
                    tokio::time::sleep(Cluster::PAUSE).await;
                }
            }
            topic = cluster.retry(async || cluster.refresh(&topic).await).await?;
        }
    }

    fn positions(&self) -> BTreeMap<i32, Offset> {
        self.cursors.borrow().iter().map(|(&index, cursor)| (index, cursor.next)).collect()
    }

    fn isolation_level(&self) -> i8 {
        (!self.arguments.uncommitted).into()
    }

    fn is_finished(&self, index: i32) -> bool {
        self.cursors.borrow().get(&index).is_some_and(|cursor| cursor.next >= cursor.end)
    }

    /// The partitions left to read, by leader.
    fn assign(&self, topic: &Topic, member: Option<&Member>) -> BTreeMap<NodeId, Vec<i32>> {
        let wanted = self.arguments.partition.map_or(0..topic.partitions.len() as i32, |only| only..only + 1);
        let wanted = member.map_or_else(|| wanted.collect(), |member| member.partitions.clone());
        let mut leaders = BTreeMap::<_, Vec<_>>::new();
        for index in wanted.into_iter().filter(|&index| !self.is_finished(index)) {
            match topic.leader(index) {
                Ok(leader) => leaders.entry(leader).or_default().push(index),
                Err(error) => _ = self.trouble.replace(Some(error.into())),
            }
        }
        leaders
    }

    /// Returns `None` for an error that new metadata may cure.
    fn tolerate<T>(&self, result: Result<T, impl Into<ClusterError>>) -> Outcome<Option<T>> {
        match result.map_err(Into::into) {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.is_transient() => self.trouble.replace(Some(error)),
            Err(error) => return Err(error.into()),
        };
        Ok(None)
    }

    async fn follow(
        &self,
        topic: &Topic,
        leader: NodeId,
        indexes: &[i32],
        member: Option<&Member<'_>>,
    ) -> Outcome {
        let round = if member.is_some() { GROUP_ROUND } else { METADATA_AGE };
        let (start, mut indexes) = (now(), indexes.to_vec());
        self.place_cursors(topic, leader, &indexes, member).await?;
        loop {
            indexes.retain(|index| self.cursors.borrow().contains_key(index) && !self.is_finished(*index));
            if indexes.is_empty() {
                return Ok(());
            }
            self.fetch(topic, leader, &indexes).await?;
            if self.trouble.borrow().is_some() || now() - start >= round {
                return Ok(());
            }
            // The first partitions of a fetch may use up its byte limit, so the partitions take turns at the
            // front.
            indexes.rotate_left(1);
        }
    }

    async fn place_cursors(
        &self,
        topic: &Topic,
        leader: NodeId,
        indexes: &[i32],
        member: Option<&Member<'_>>,
    ) -> Outcome {
        let new: Vec<_> =
            indexes.iter().copied().filter(|it| !self.cursors.borrow().contains_key(it)).collect();
        if new.is_empty() {
            return Ok(());
        }
        let starts = self.list_offsets(topic, leader, &new, (EARLIEST, 0)).await?;
        let visible_ends = self.list_offsets(topic, leader, &new, (LATEST, self.isolation_level())).await?;
        for (index, end) in self.list_offsets(topic, leader, &new, (LATEST, 0)).await? {
            let Some((&start, &visible_end)) = starts.get(&index).zip(visible_ends.get(&index)) else {
                continue;
            };
            let committed = member.and_then(|it| it.committed.get(&index).copied());
            let next = match self.arguments.offset.map(Offset).or(committed) {
                Some(offset) if (start..=end).contains(&offset) => offset,
                Some(offset) if committed.is_some() => {
                    let nearest = offset.max(start).min(end);
                    output::note(format!(
                        "{}:{index} has no offset {offset}; going on from {nearest}",
                        topic.name
                    ));
                    nearest
                }
                Some(offset) => {
                    return Err(Failure::refused(format!(
                        "{}:{index} has no offset {offset}; give --offset a number from {start} to {end}",
                        topic.name
                    )));
                }
                None if self.arguments.from_beginning || index >= self.first_partitions => start,
                None => visible_end,
            };
            let end = if self.arguments.until_end { visible_end } else { Offset(i64::MAX) };
            self.cursors.borrow_mut().insert(index, Cursor { next, end });
        }
        Ok(())
    }

    async fn list_offsets(
        &self,
        topic: &Topic,
        leader: NodeId,
        indexes: &[i32],
        (timestamp, isolation_level): (i64, i8),
    ) -> Outcome<BTreeMap<i32, Offset>> {
        let partitions = indexes.iter().map(|&partition_index| ListOffsetsPartition {
            partition_index,
            current_leader_epoch: topic.partitions[partition_index as usize].leader_epoch,
            timestamp,
        });
        let request = ListOffsetsRequest {
            replica_id: -1,
            isolation_level,
            topics: vec![ListOffsetsTopic { name: topic.name.clone(), partitions: partitions.collect() }],
            ..Default::default()
        };
        let response = self.tolerate(self.cluster.call(leader, &request, Duration::ZERO).await)?;
        let mut offsets = BTreeMap::new();
        for answer in response.into_iter().flat_map(|it| it.topics).flat_map(|it| it.partitions) {
            if self.tolerate(verdict(topic, answer.partition_index, answer.error_code))?.is_some() {
                offsets.extend(answer.offset.map(|offset| (answer.partition_index, offset)));
            }
        }
        Ok(offsets)
    }

    async fn fetch(&self, topic: &Topic, leader: NodeId, indexes: &[i32]) -> Outcome {
        let partitions = indexes.iter().map(|&partition| FetchPartition {
            partition,
            current_leader_epoch: topic.partitions[partition as usize].leader_epoch,
            fetch_offset: self.cursors.borrow()[&partition].next,
            partition_max_bytes: PARTITION_FETCH_BYTES,
            ..Default::default()
        });
        let request = FetchRequest {
            max_wait_ms: FETCH_WAIT.as_millis() as i32,
            min_bytes: 1,
            max_bytes: FETCH_BYTES,
            isolation_level: self.isolation_level(),
            topics: vec![FetchTopic {
                topic: topic.name.clone(),
                topic_id: topic.id,
                partitions: partitions.collect(),
            }],
            ..Default::default()
        };
        let Some(response) = self.tolerate(self.cluster.call(leader, &request, FETCH_WAIT).await)? else {
            return Ok(());
        };
        self.tolerate(verdict(topic, indexes[0], response.error_code))?;
        for answer in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let index = answer.partition_index;
            if self.tolerate(verdict(topic, index, answer.error_code))?.is_some() {
                self.print(index, &answer.records.into_bytes(), Sieve::new(answer.aborted_transactions))?;
            }
        }
        Ok(())
    }

    fn print(&self, index: i32, batches: &[u8], mut sieve: Sieve) -> Outcome {
        let mut cursors = self.cursors.borrow_mut();
        let Some(cursor) = cursors.get_mut(&index) else { return Ok(()) };
        for batch in batch::batches(batches) {
            // The cursor may be committed, so it moves only past what has been printed.
            let (mut text, mut moved) = (Vec::new(), *cursor);
            let rendered =
                batch.and_then(|batch| self.render_batch(index, batch, &mut sieve, &mut moved, &mut text));
            output::bytes(&text)?;
            *cursor = moved;
            rendered.map_err(|error| {
                Failure::refused(format!(
                    "{}:{index} is damaged at offset {}: {error}; --partition and --offset can read past it",
                    self.arguments.topic, cursor.next
                ))
            })?;
            if self.has_enough() {
                return Err(Failure::silent(0));
            }
        }
        Ok(())
    }

    fn has_enough(&self) -> bool {
        self.arguments.max_messages == Some(self.printed.get())
    }

    fn render_batch(
        &self,
        index: i32,
        batch: batch::Batch,
        sieve: &mut Sieve,
        cursor: &mut Cursor,
        text: &mut Vec<u8>,
    ) -> Result<(), Malformed> {
        if !batch.has_valid_crc() {
            return Err(Malformed::Invalid("CRC"));
        }
        if sieve.passes(&batch.header) {
            for record in batch.records()?.iter() {
                let record = record?;
                if self.has_enough() {
                    return Ok(());
                }
                if (cursor.next..cursor.end).contains(&record.offset) {
                    cursor.next = record.offset.next();
                    self.arguments.render(index, record, text);
                    self.printed.update(|count| count + 1);
                }
            }
        }
        cursor.next = cursor.next.max(batch.header.end_offset().min(cursor.end));
        Ok(())
    }
}

fn verdict(topic: &Topic, index: i32, code: ErrorCode) -> Result<(), ApiError> {
    let reason = match code {
        ErrorCode::NONE => return Ok(()),
        ErrorCode::OFFSET_OUT_OF_RANGE => "no longer has the next record; start again with --from-beginning",
        _ => "cannot be read; see `highwater status`",
    };
    Err(code.because(format!("{}:{index} {reason}", topic.name)))
}
