//! Turns a group's dead letters into the records that they stand for.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use cluster::client::{Cluster, Topic};
use cluster::metadata::check_topic_name;
use serde::Serialize;
use wire::Offset;
use wire::share::header;

use super::page::Page;
use crate::cli::record_json::Line;
use crate::cli::{Outcome, options};

/// A failover repeats only letters that were written just before it.
const ORIGINS_REMEMBERED: usize = 50_000;
const TOPICS_REMEMBERED: usize = 1000;

/// Where a dead letter's record was.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Origin {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
}

pub enum Letter {
    /// Another group's letter, or a record that is no dead letter.
    Foreign,
    /// The second letter for one record.
    Repeated,
    /// The partition no longer exists, or the letter has no copy and the record has been deleted.
    Gone(Origin),
    Returnable(Origin, Line),
}

pub struct Letters<'a> {
    cluster: &'a Cluster,
    group: &'a str,
    /// `None` for a topic that does not exist.
    topics: BTreeMap<String, Option<Topic>>,
    seen: BTreeSet<Origin>,
    /// The originals that were read last, from the origin's offset on.
    originals: Option<(Origin, Page)>,
}

impl<'a> Letters<'a> {
    pub fn new(cluster: &'a Cluster, group: &'a str) -> Self {
        Self { cluster, group, topics: BTreeMap::new(), seen: BTreeSet::new(), originals: None }
    }

    pub async fn open(&mut self, mut letter: Line) -> Outcome<Letter> {
        let Some(origin) = origin_of(&letter, self.group) else { return Ok(Letter::Foreign) };
        if self.seen.len() >= ORIGINS_REMEMBERED {
            self.seen.clear();
        }
        if !self.seen.insert(origin.clone()) {
            return Ok(Letter::Repeated);
        }
        if !self.exists(&origin).await? {
            return Ok(Letter::Gone(origin));
        }
        remove_context(&mut letter);
        let has_copy = letter.key.is_some() || letter.value.is_some() || !letter.headers.is_empty();
        Ok(match if has_copy { Some(letter) } else { self.original(&origin).await? } {
            Some(record) => Letter::Returnable(origin, record),
            None => Letter::Gone(origin),
        })
    }

    async fn exists(&mut self, origin: &Origin) -> Outcome<bool> {
        if !self.topics.contains_key(&origin.topic) {
            if self.topics.len() >= TOPICS_REMEMBERED {
                self.topics.clear();
            }
            let found = options::find_topic(self.cluster, &origin.topic).await?;
            self.topics.insert(origin.topic.clone(), found.ok());
        }
        let count = self.topics[&origin.topic].as_ref().map_or(0, |topic| topic.partitions.len());
        Ok((0..count as i32).contains(&origin.partition))
    }

    async fn original(&mut self, origin: &Origin) -> Outcome<Option<Line>> {
        let covers = |(first, page): &(Origin, Page)| {
            first.topic == origin.topic
                && first.partition == origin.partition
                && page.offsets.contains(&origin.offset)
        };
        if !self.originals.as_ref().is_some_and(covers) {
            let topic =
                self.topics.get_mut(&origin.topic).and_then(Option::as_mut).expect("it was just found");
            let page = Page::read(self.cluster, topic, origin.partition, origin.offset).await?;
            self.originals = page.map(|page| (origin.clone(), page));
        }
        let mut record =
            self.originals.as_ref().and_then(|(_, page)| page.records.get(&origin.offset)).cloned();
        record.iter_mut().for_each(remove_context);
        Ok(record)
    }
}

fn remove_context(record: &mut Line) {
    record.headers.retain(|header| !header.key.0.starts_with(header::PREFIX.as_bytes()));
}

/// `None` unless the record is a well-formed dead letter of `group`.
fn origin_of(letter: &Line, group: &str) -> Option<Origin> {
    fn parsed<T: FromStr>(letter: &Line, name: &str) -> Option<T> {
        let header = letter.headers.iter().rfind(|header| header.key.0 == name.as_bytes())?;
        str::from_utf8(&header.value.as_ref()?.0).ok()?.parse().ok()
    }
    let origin = Origin {
        topic: parsed(letter, header::TOPIC)?,
        partition: parsed(letter, header::PARTITION)?,
        offset: Offset(parsed(letter, header::OFFSET)?),
    };
    let is_sound = check_topic_name(&origin.topic).is_ok() && origin.offset >= Offset(0);
    (is_sound && parsed::<String>(letter, header::GROUP)? == group).then_some(origin)
}
