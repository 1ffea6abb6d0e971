//! `highwater consume --share-group`: membership of a share group, and where the group begins and ends.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError, Group, Topic};
use tokio::sync::watch;
use tokio::time::sleep;
use wire::kafka::ShareGroupHeartbeatRequest;
use wire::platform::os;
use wire::{ApiError, ErrorCode, Offset, PartitionId, Uuid};

use crate::cli::output::shown;
use crate::cli::{Failure, Outcome, groups};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

pub struct ShareMember<'a> {
    pub group: Group<'a>,
    pub id: String,
    cluster: &'a Cluster,
    topic: Topic,
    epoch: Cell<i32>,
    /// Zero until the member has joined.
    interval: watch::Sender<Duration>,
}

impl<'a> ShareMember<'a> {
    /// The member joins with its first heartbeat.
    pub async fn new(cluster: &'a Cluster, id: &str, topic: &Topic) -> Outcome<Self> {
        let group = Group::new(cluster, id);
        if !group.knows_share_groups().await? {
            return Err(Failure::refused(
                "the cluster has no share groups yet; upgrade every node, then run `highwater nodes finalize`",
            ));
        }
        if groups::look_up(&group).await?.is_some_and(|found| !found.is_share()) {
            return Err(Failure::refused(format!(
                "group {} is a consumer group; join it with --group, or choose another name",
                shown(id)
            )));
        }
        Ok(Self {
            group,
            id: Uuid::random(&*os::platform().host).to_string(),
            cluster,
            topic: topic.clone(),
            epoch: Cell::new(JOINING),
            interval: watch::Sender::default(),
        })
    }

    /// Gives the group the oldest offset in each partition that it has not read yet.
    pub async fn begin_with_oldest(&self) -> Outcome {
        let Self { cluster, group, topic, .. } = self;
        // Each attempt looks again, so that it does not rewind a worker which was started at the same time.
        let attempt = async || {
            let mut starts = BTreeMap::new();
            let topic = &cluster.refresh(topic).await?;
            for index in self.unread().await? {
                let (start, _) = groups::Partition { cluster, topic, index }.bounds().await?;
                starts.insert((topic.name.clone(), index), start);
            }
            if starts.is_empty() { Ok(()) } else { group.try_set_share_starts(&starts).await }
        };
        match cluster.retry(attempt).await {
            Err(ClusterError::Refused(ApiError { code: ErrorCode::NON_EMPTY_GROUP, .. })) => {
                if self.unread().await?.len() < topic.partitions.len() {
                    return Ok(());
                }
                Err(Failure::refused(format!(
                    "group {} has members, so --from-beginning cannot place it in {}; stop them, or drop the flag and \
                     give the group share.auto.offset.reset=earliest with `highwater settings set --group`",
                    shown(&group.id),
                    topic.name
                )))
            }
            outcome => Ok(outcome?),
        }
    }

    fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.topic.partitions.len() as i32).map(|index| PartitionId { topic: self.topic.id, index })
    }

    async fn unread(&self) -> Result<Vec<i32>, ClusterError> {
        let states = self.group.share_states().await?;
        Ok(self.partitions().filter(|id| !states.contains_key(id)).map(|id| id.index).collect())
    }

    /// Returns once the group's workers have done all that the topic held at the start.
    pub async fn await_end(&self) -> Outcome {
        let mut ends = BTreeMap::<_, Offset>::new();
        loop {
            let states = self.group.share_states().await?;
            for (id, state) in &states {
                state.high_watermark.inspect(|&end| _ = ends.entry(*id).or_insert(end));
            }
            let is_done = |id| {
                states.get(&id).zip(ends.get(&id)).is_some_and(|(state, &end)| {
                    // No worker can do anything for a record that waits for its dead letter.
                    state.start >= end || (state.next >= end && state.available + state.in_flight == 0)
                })
            };
            if self.partitions().all(is_done) {
                return Ok(());
            }
            sleep(Cluster::PAUSE).await;
        }
    }

    pub async fn heartbeat(&self) -> Outcome {
        loop {
            let subscribed_topic_names = Some(vec![self.topic.name.clone()]);
            let request =
                ShareGroupHeartbeatRequest { subscribed_topic_names, ..self.request(self.epoch.get()) };
            let response = self.group.call(&request, |response| match response.error_code {
                ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::FENCED_MEMBER_EPOCH
                    if request.member_epoch != JOINING =>
                {
                    Ok(None)
                }
                code => self.group.verdict(code, response.error_message.clone()).map(|()| Some(response)),
            });
            // Locks belong to sessions, so a member that the group has dropped loses nothing by joining again.
            let Some(response) = response.await? else {
                self.epoch.set(JOINING);
                continue;
            };
            self.epoch.set(response.member_epoch);
            self.interval.send_replace(Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64));
            return Ok(());
        }
    }

    /// Sends the heartbeats after the first. Returns only if one fails.
    pub async fn stay(&self) -> Outcome {
        _ = self.interval.subscribe().wait_for(|interval| !interval.is_zero()).await;
        loop {
            let interval = *self.interval.borrow();
            sleep(interval).await;
            self.heartbeat().await?;
        }
    }

    pub async fn leave(&self) -> Outcome {
        if self.interval.borrow().is_zero() {
            return Ok(());
        }
        let request = self.request(LEAVING);
        let left = self.group.call(&request, |response| match response.error_code {
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::GROUP_ID_NOT_FOUND => Ok(()),
            code => self.group.verdict(code, response.error_message),
        });
        Ok(left.await?)
    }

    fn request(&self, member_epoch: i32) -> ShareGroupHeartbeatRequest {
        let (group_id, member_id) = (self.group.id.clone(), self.id.clone());
        ShareGroupHeartbeatRequest { group_id, member_id, member_epoch, ..Default::default() }
    }
}
