//! Share groups (KIP-932): members take single records of the same partitions, as from a work queue.
//!
//! - `coordinator::groups` knows a group's members, and `coordinator::share_states` stores its progress.
//! - `deliveries` holds the rules for each record, with no lock, clock or I/O.
//! - `partition` applies them at a partition's leader, and `keeper` is its task.

mod dead_letters;
mod deliveries;
mod host;
mod keeper;
mod offsets;
mod page;
mod partition;
mod read;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use deliveries::{Acknowledgement, MemberId, Room};
use host::Host;
pub use host::Parts;
use parking_lot::Mutex;
use partition::SharePartition;
pub use partition::{Attachment, Attempt, Delivery, Order, Receipt};
use tokio::task::JoinSet;
use wire::share::{FindSubscriberRequest, ShareStateRequest, ShareStateResponse, WriteDeadLettersRequest};
use wire::{ApiError, ErrorCode, PartitionId};

type Partitions = Mutex<BTreeMap<(Arc<str>, PartitionId), Arc<SharePartition>>>;

pub struct Shares {
    host: Arc<Host>,
    /// The share partitions that some session uses. Each has a keeper.
    partitions: Arc<Partitions>,
    keepers: Mutex<JoinSet<()>>,
}

impl Shares {
    pub fn new(parts: Parts) -> Self {
        Self { host: Arc::new(Host::new(parts)), partitions: Arc::default(), keepers: Mutex::default() }
    }

    pub async fn run(&self) -> ! {
        self.host.parts.states.run().await
    }

    /// Fails unless this broker leads the partition.
    pub fn attach(
        &self,
        group: &Arc<str>,
        id: PartitionId,
        member: MemberId,
    ) -> Result<Attachment, ErrorCode> {
        self.host
            .parts
            .replicas
            .get(id)
            .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?
            .snapshot()
            .check_leader(None)?;
        let mut partitions = self.partitions.lock();
        let partition = partitions.entry((group.clone(), id)).or_insert_with(|| {
            let new = Arc::new(SharePartition::new(self.host.clone(), group.clone(), id));
            let mut keepers = self.keepers.lock();
            while keepers.try_join_next().is_some() {}
            keepers.spawn(keep(new.clone(), self.partitions.clone()));
            new
        });
        partition.state.lock().attachments += 1;
        Ok(Attachment { partition: partition.clone(), member, last_serving: 0.into() })
    }

    pub async fn answer_state(&self, request: ShareStateRequest) -> Result<ShareStateResponse, ApiError> {
        self.host.answer_state(request).await
    }

    pub async fn find_subscriber(&self, request: FindSubscriberRequest) -> Result<(), ApiError> {
        let key = request.group_id.clone();
        self.host
            .parts
            .groups
            .ask(&key, move |groups, _| groups.find_subscriber(&request.group_id, &request.topic))
            .await
            .await
    }

    pub async fn append_dead_letters(&self, request: WriteDeadLettersRequest) -> Result<(), ApiError> {
        dead_letters::append(&self.host, request).await
    }
}

async fn keep(partition: Arc<SharePartition>, all: Arc<Partitions>) {
    loop {
        partition.keep().await;
        let mut all = all.lock();
        if partition.state.lock().attachments == 0 {
            all.remove(&(partition.group.clone(), partition.id));
            return;
        }
    }
}
