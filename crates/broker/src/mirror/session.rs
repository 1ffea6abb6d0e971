//! The client's side of an incremental fetch session (KIP-227), so that a fetch costs only what has changed.

use std::collections::{BTreeMap, BTreeSet};

use wire::kafka::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, ForgottenTopic, PartitionData};
use wire::{ErrorCode, Offset, TopicId};

use super::client::Route;

/// The first version of Fetch that names topics by their ids.
pub const FIRST_BY_ID: i16 = 13;
const PARTITION_MAX_BYTES: i32 = 4 << 20;

/// A partition as the session's version of Fetch names it: by its topic's id or name, and its index.
pub type Key = (TopicId, String, i32);

pub struct Session {
    version: i16,
    /// 0 until the source has granted a session.
    id: i32,
    epoch: i32,
    wanted: BTreeMap<Key, Wanted>,
    changed: BTreeSet<Key>,
    forgotten: BTreeSet<Key>,
}

struct Wanted {
    position: FetchPartition,
    /// The last answer without its records. The source repeats it only once it changes.
    told: Option<PartitionData>,
}

impl Session {
    pub fn new(version: i16) -> Self {
        Self {
            version,
            id: 0,
            epoch: 0,
            wanted: BTreeMap::new(),
            changed: BTreeSet::new(),
            forgotten: BTreeSet::new(),
        }
    }

    pub fn want(&mut self, route: &Route, fetch_offset: Offset) -> Key {
        let key = match self.version {
            FIRST_BY_ID.. => (route.topic_id, String::new(), route.index),
            _ => (TopicId::ZERO, route.topic.clone(), route.index),
        };
        let position = FetchPartition {
            partition: route.index,
            current_leader_epoch: route.epoch,
            fetch_offset,
            partition_max_bytes: PARTITION_MAX_BYTES,
            ..FetchPartition::default()
        };
        let before = self.wanted.remove(&key);
        if before.as_ref().is_none_or(|before| before.position != position) {
            self.changed.insert(key.clone());
        }
        self.wanted.insert(key.clone(), Wanted { position, told: before.and_then(|before| before.told) });
        key
    }

    /// The caller must send a request before it wants the partition again.
    pub fn forget(&mut self, key: Key) {
        self.wanted.remove(&key);
        self.changed.remove(&key);
        self.forgotten.insert(key);
    }

    pub fn told(&self, key: &Key) -> Option<PartitionData> {
        self.wanted.get(key)?.told.clone()
    }

    pub fn request(&mut self) -> FetchRequest {
        let mut request =
            FetchRequest { session_id: self.id, session_epoch: self.epoch, ..FetchRequest::default() };
        let (changed, forgotten) = (std::mem::take(&mut self.changed), std::mem::take(&mut self.forgotten));
        let named = if self.id == 0 { Vec::from_iter(self.wanted.keys()) } else { Vec::from_iter(&changed) };
        for keys in named.chunk_by(|a, b| (a.0, &a.1) == (b.0, &b.1)) {
            let partitions = keys.iter().map(|&key| self.wanted[key].position.clone()).collect();
            request.topics.push(FetchTopic { topic_id: keys[0].0, topic: keys[0].1.clone(), partitions });
        }
        for (topic_id, topic, index) in forgotten.into_iter().filter(|_| self.id != 0) {
            request.forgotten_topics_data.push(ForgottenTopic { topic_id, topic, partitions: vec![index] });
        }
        request
    }

    /// Returns the partitions that have records, an error, or a new start or end.
    pub fn take(&mut self, response: FetchResponse) -> Result<Vec<(Key, PartitionData)>, ErrorCode> {
        let is_new = response.session_id != self.id;
        self.id = if response.error_code.is_error() { 0 } else { response.session_id };
        self.epoch = match self.id {
            0 => 0,
            _ if is_new => 1,
            _ => self.epoch % i32::MAX + 1,
        };
        match response.error_code {
            ErrorCode::NONE
            | ErrorCode::FETCH_SESSION_ID_NOT_FOUND
            | ErrorCode::INVALID_FETCH_SESSION_EPOCH => {}
            code => return Err(code),
        }
        let mut news = Vec::new();
        for topic in response.responses {
            for data in topic.partitions {
                let key = (topic.topic_id, topic.topic.clone(), data.partition_index);
                let Some(wanted) = self.wanted.get_mut(&key) else { continue };
                let PartitionData { high_watermark, log_start_offset, .. } = data;
                let told =
                    Some(PartitionData { high_watermark, log_start_offset, ..PartitionData::default() });
                let has_moved =
                    !data.error_code.is_error() && std::mem::replace(&mut wanted.told, told) != wanted.told;
                if has_moved || data.error_code.is_error() || !data.records.is_empty() {
                    news.push((key, data));
                }
            }
        }
        Ok(news)
    }
}

#[cfg(test)]
mod tests {
    use wire::NodeId;

    use super::*;

    fn named(request: &FetchRequest) -> Vec<i32> {
        request.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.partition).collect()
    }

    #[test]
    fn a_request_names_only_what_has_changed_until_the_source_loses_the_session() {
        let route = |index| Route {
            topic: "orders".into(),
            topic_id: TopicId::ZERO,
            index,
            leader: NodeId(1),
            epoch: None,
        };
        let mut session = Session::new(11);
        let keys = [0, 1, 2].map(|index| session.want(&route(index), Offset(0)));
        assert_eq!(named(&session.request()), [0, 1, 2]);
        session.take(FetchResponse { session_id: 7, ..Default::default() }).unwrap();

        session.want(&route(0), Offset(0));
        session.want(&route(1), Offset(5));
        session.forget(keys[2].clone());
        let request = session.request();
        assert_eq!((request.session_id, request.session_epoch, named(&request)), (7, 1, vec![1]));
        assert_eq!(request.forgotten_topics_data[0].partitions, [2]);

        let error_code = ErrorCode::FETCH_SESSION_ID_NOT_FOUND;
        session.take(FetchResponse { error_code, ..Default::default() }).unwrap();
        let request = session.request();
        assert_eq!((request.session_id, request.session_epoch, named(&request)), (0, 0, vec![0, 1]));
    }
}
