//! Tiered storage and restore points. docs/tiering.md is the manual.
//!
//! - The leader of each tiered partition runs an `archiver`, which uploads the log and then frees the disks.
//! - A manifest lists an archive's objects as a `tree`. It counts once the `catalog` has committed it.
//! - The `reader` serves old offsets from the bucket, through the `cache`.
//! - One broker, the curator, takes the restore `points`.
//!
//! Replication knows little of this. A log's start is where its local records begin, so a new replica copies only those.

mod archiver;
mod cache;
mod catalog;
mod fault;
mod garbage;
pub mod names;
mod offsets;
mod owner;
mod pace;
mod points;
mod reader;
mod retention;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use cache::Cache;
pub use catalog::Catalog;
use cluster::config::{BucketConfig, NodeConfig, Settings, TieringConfig, bucket_rates};
use cluster::membership::Controllers;
use cluster::metadata::{CATALOG_TOPIC, Image};
pub use fault::Fault;
use fault::Streak;
use owner::Ownership;
pub(crate) use pace::Pace;
use parking_lot::{Mutex, MutexGuard};
use points::Curator;
pub use reader::{Chunk, Reader};
pub use status::Figures;
pub use store::{Store, newest_by_branch};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use wire::access::Hidden;
use wire::peer::{AdministerRequest, Change};
use wire::platform::{Bucket, Platform};
use wire::tiering::{ArchiveId, CatalogRequest, CatalogResponse};
use wire::{ApiError, ErrorCode, Offset, PartitionId};

use crate::coordinator::Coordinator;
use crate::coordinator::groups::Groups;
use crate::coordinator::share_states::ShareStates;
use crate::coordinator::transactions::Transactions;
use crate::replication::{Archive, Calls, Replicas};

const CONTROLLER_PATIENCE: Duration = Duration::from_secs(10);
const CREATION_PAUSE: Duration = Duration::from_millis(500);

/// The parts of a broker that work with its bucket.
struct Host {
    platform: Platform,
    config: TieringConfig,
    replicas: Arc<Replicas>,
    catalog: Arc<Coordinator<Catalog>>,
    calls: Calls,
    store: Arc<Store>,
    reader: Reader,
    ownership: Ownership,
    copy_pace: Pace,
    upload_room: Semaphore,
    /// Consumers' reads from the bucket.
    reads: Streak,
}

/// A broker without a bucket still keeps its part of the catalog, and takes part in restore points.
pub struct Tiering {
    platform: Platform,
    replicas: Arc<Replicas>,
    controllers: Arc<Controllers>,
    groups: Arc<Coordinator<Groups>>,
    share_states: Arc<Coordinator<ShareStates>>,
    transactions: Arc<Coordinator<Transactions>>,
    catalog: Arc<Coordinator<Catalog>>,
    host: Option<Arc<Host>>,
    followed: Mutex<Followed>,
}

#[derive(Default)]
struct Followed {
    /// The metadata that the others reflect.
    image: Arc<Image>,
    archivers: BTreeMap<PartitionId, archiver::Handle>,
    curator: Option<points::Handle>,
}

impl Host {
    fn now_ms(&self) -> i64 {
        self.platform.host.wall_clock_ms()
    }

    fn random(&self) -> u64 {
        let mut bytes = [0; 8];
        self.platform.host.fill_random(&mut bytes);
        u64::from_be_bytes(bytes)
    }

    async fn check_owner(&self) -> Result<(), Fault> {
        self.ownership.check(&self.store, self.replicas.image().cluster.origin).await
    }
}

impl Tiering {
    pub fn new(
        platform: Platform,
        bucket: Option<Arc<dyn Bucket>>,
        replicas: Arc<Replicas>,
        controllers: Arc<Controllers>,
        groups: Arc<Coordinator<Groups>>,
        share_states: Arc<Coordinator<ShareStates>>,
        transactions: Arc<Coordinator<Transactions>>,
    ) -> Self {
        let (node, no_effects) = (replicas.config().clone(), Arc::new(|never| match never {}));
        let catalog =
            Arc::new(Coordinator::new(node.clone(), platform.host.clone(), replicas.clone(), no_effects));
        let host = node.tiering.zip(bucket).map(|(config, bucket)| {
            let store = Arc::new(Store::new(config.bucket.url.clone(), bucket, node.bucket_timeout));
            Arc::new(Host {
                platform: platform.clone(),
                replicas: replicas.clone(),
                catalog: catalog.clone(),
                calls: Calls::new(replicas.clone()),
                reader: Reader::new(Cache::new(store.clone(), config.cache_bytes)),
                ownership: Ownership::default(),
                copy_pace: Pace::default(),
                upload_room: Semaphore::new(archiver::UPLOAD_ROOM_BYTES),
                reads: Streak::default(),
                store,
                config,
            })
        });
        Self {
            platform,
            replicas,
            controllers,
            groups,
            share_states,
            transactions,
            catalog,
            host,
            followed: Mutex::default(),
        }
    }

    pub async fn run(&self) -> ! {
        let follow = async {
            let mut images = self.replicas.images();
            loop {
                drop(self.follow_metadata());
                images.changed().await.expect("the replicas outlive their tiering");
            }
        };
        tokio::select! {
            biased;
            never = self.catalog.run() => never,
            never = follow => never,
            never = self.keep_catalog() => never,
        }
    }

    /// Creates the catalog's topic once some topic is tiered.
    async fn keep_catalog(&self) -> ! {
        let is_missing = |image: &Arc<Image>| {
            self.host.is_some()
                && !image.topics_by_name.contains_key(CATALOG_TOPIC)
                && image.topics.values().any(|topic| topic.tiered_since > 0)
        };
        loop {
            _ = self.replicas.images().wait_for(is_missing).await;
            let topic = self.replicas.config().new_topic(CATALOG_TOPIC.into(), &*self.platform.host);
            let request =
                AdministerRequest { changes: vec![Change::CreateTopic(topic)], validate_only: false };
            _ = timeout(CONTROLLER_PATIENCE, self.controllers.line().ask(&request, CONTROLLER_PATIENCE))
                .await;
            sleep(CREATION_PAUSE).await;
        }
    }

    fn follow_metadata(&self) -> MutexGuard<'_, Followed> {
        let (mut followed, image) = (self.followed.lock(), self.replicas.image());
        let Some(host) = self.host.as_ref().filter(|_| followed.image.version != image.version) else {
            return followed;
        };
        let NodeConfig { node_id, explicit, .. } = self.replicas.config();
        let led =
            |id| image.partitions.get(&id).filter(|it| it.leader == Some(*node_id)).map(|it| it.leader_epoch);
        let old = std::mem::replace(&mut followed.image, image.clone());
        for id in image.changed_since(&old) {
            let before = followed.archivers.remove(&id);
            let since =
                image.topics.get(&id.topic).map(|topic| topic.tiered_since).filter(|&since| since > 0);
            let Some(((epoch, since), replica)) = led(id).zip(since).zip(self.replicas.get(id)) else {
                continue;
            };
            let archive = ArchiveId { partition: id, since };
            let kept = before.filter(|before| (before.archive, before.epoch) == (archive, epoch));
            kept.iter().for_each(|kept| kept.desk.wake.notify_one());
            followed
                .archivers
                .insert(id, kept.unwrap_or_else(|| archiver::Handle::start(host, replica, archive, epoch)));
        }
        let office = catalog::home_of(&image, None).and_then(|home| Some((home, led(home)?)));
        if followed.curator.as_ref().map(|handle| handle.curator.office) != office {
            followed.curator = office.map(|office| Curator::start(host.clone(), office));
        }
        let rates = bucket_rates(&image.layers(&Settings::new(), Some(*node_id), explicit));
        host.copy_pace.set_rate(rates.copy);
        host.reader.cache.pace.set_rate(rates.fetch);
        followed
    }

    pub async fn ask_catalog(&self, request: CatalogRequest) -> CatalogResponse {
        let answer = async {
            let home = catalog::home_of(&self.replicas.image(), Some(request.archive));
            let home = home.ok_or_else(|| ErrorCode::NOT_COORDINATOR.because("there is no catalog yet"))?;
            self.catalog.ask_at(home, move |catalog, batch| catalog.answer(batch, request)).await.await
        };
        answer.await.unwrap_or_else(|error: ApiError| CatalogResponse {
            error_code: error.code,
            ..Default::default()
        })
    }

    /// The chunk from which a consumer reads the first of `offsets`. Safe to cancel, and the download then goes on.
    pub async fn chunk(&self, archive: &Archive, offsets: Range<Offset>) -> Result<Chunk, ErrorCode> {
        let host = self.host.as_ref().ok_or(ErrorCode::KAFKA_STORAGE_ERROR)?;
        let found = host.reader.chunk(archive.id, &archive.manifest, offsets).await;
        host.finish_read(found)?.ok_or(ErrorCode::KAFKA_STORAGE_ERROR)
    }
}

/// Opens another cluster's bucket, with the settings that a client has sent.
pub fn open_foreign(
    platform: &Platform,
    node: &NodeConfig,
    url: &str,
    given: &BTreeMap<String, Hidden>,
) -> Result<Arc<Store>, String> {
    let text = |value: &Hidden| String::from_utf8_lossy(&value.0).into_owned();
    let mut properties = Settings::from_iter(given.iter().map(|(name, value)| (name.clone(), text(value))));
    properties.insert("remote.storage.url".into(), url.into());
    let config = BucketConfig::for_mirror(&properties, node.tiering.as_ref().map(|own| &own.bucket))?;
    Ok(Arc::new(Store::new(
        config.url.clone(),
        cluster::bucket::open(platform, &config)?,
        node.bucket_timeout,
    )))
}
