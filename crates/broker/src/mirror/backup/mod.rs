//! A bucket as a mirror's source. Nothing here writes to the bucket.
//!
//! The metadata names the restore point that the mirror is at, so all brokers copy up to the same one.

mod point;
mod replay;

use std::sync::Arc;

use cluster::config::{Settings, is_mirrored};
use point::Point;
pub use replay::Replay;
use tokio::sync::Mutex;
use wire::mirror::MirrorSettings;
use wire::tiering::PointId;

use super::Host;
use super::access::Access;
use super::trouble::Trouble;
use crate::tiering::{self, Cache, Fault, Pace, Reader, Store};

const CACHE_BYTES: usize = 64 << 20;
/// These name the source's brokers and racks, or what its operator was doing with its bucket.
const NEVER_RESTORED: [&str; 4] =
    ["follower.replication.", "leader.replication.", "min.insync.racks", "remote.log."];

pub struct Backup {
    host: Arc<Host>,
    store: Arc<Store>,
    reader: Reader,
    pace: Pace,
    /// The mirror's name. `None` for a plan, which stays at the point that it has chosen.
    mirror: Option<String>,
    loaded: Mutex<Option<Arc<Point>>>,
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        let remedy = match fault {
            Fault::Bucket(_) => "check --source-bucket, and the endpoint and the keys in --source-config",
            Fault::Missing(_) => "if this lasts, the restore point has expired; restore a later one",
            _ => fault.remedy(),
        };
        let needs_operator = matches!(fault, Fault::Damaged(_) | Fault::Newer(_));
        Self { cause: fault.to_string(), remedy: remedy.into(), needs_operator }
    }
}

impl Backup {
    pub fn new(host: &Arc<Host>, settings: &MirrorSettings, mirror: Option<String>) -> Result<Self, Trouble> {
        let store = tiering::open_foreign(
            &host.platform,
            host.replicas.config(),
            &settings.bucket,
            &settings.security,
        )
        .map_err(|why| Trouble::lasting(why, "correct --source-bucket or --source-config"))?;
        let (reader, pace) = (Reader::new(Cache::new(store.clone(), CACHE_BYTES)), Pace::default());
        pace.set_rate(Some(settings.rate).filter(|&rate| rate > 0));
        Ok(Self { host: host.clone(), store, reader, pace, mirror, loaded: Mutex::default() })
    }

    /// The newest point, or with `until_ms` the newest from no later than that.
    pub async fn find_point(&self, until_ms: Option<i64>) -> Result<PointId, Trouble> {
        let (points, url) = (self.store.points().await?, &self.store.url);
        let remedy = format!("see `highwater backups list --source-bucket {url}`");
        let found = points.iter().rfind(|point| until_ms.is_none_or(|until_ms| point.time_ms <= until_ms));
        found.copied().ok_or_else(|| match points.is_empty() {
            true => Trouble::lasting(
                format!("{url} holds no restore point"),
                "give the source's remote.storage.url",
            ),
            false => Trouble::lasting("every restore point is later than --until", remedy),
        })
    }

    pub async fn load(&self, id: PointId) -> Result<Arc<Point>, Trouble> {
        let mut loaded = self.loaded.lock().await;
        match loaded.as_ref().filter(|point| point.id == id) {
            Some(point) => Ok(point.clone()),
            None => Ok(loaded.insert(Arc::new(Point::new(id, self.store.point(id).await?))).clone()),
        }
    }

    /// The point that the mirror is at.
    pub async fn point(&self) -> Result<Arc<Point>, Trouble> {
        let Some(name) = &self.mirror else {
            return self
                .loaded
                .lock()
                .await
                .clone()
                .ok_or_else(|| Trouble::local("no restore point is chosen"));
        };
        let mirror = self.host.replicas.image().mirrors.get(name).cloned();
        let mirror = mirror.ok_or_else(|| Trouble::local("the mirror has been deleted"))?;
        let point = self.load(mirror.point).await?;
        match point.layout.cluster_id == mirror.source_cluster {
            true => Ok(point),
            false => Err(Trouble::lasting(
                format!("the bucket now belongs to cluster {:?}", point.layout.cluster_id),
                "promote the mirror with --force, or delete it",
            )),
        }
    }

    /// A restored topic is as durable as its source was, and tiered if this cluster has a bucket.
    pub async fn first_settings(&self, topic: &str) -> Result<Settings, Trouble> {
        let has_bucket = self.host.replicas.config().tiering.is_some();
        let is_taken = |name: &str| {
            !is_mirrored(name)
                && !NEVER_RESTORED.iter().any(|prefix| name.starts_with(prefix))
                && (has_bucket || !name.starts_with("remote.") && !name.starts_with("local."))
        };
        let mut settings = self.point().await?.topic(topic)?.settings.clone();
        settings.retain(|name, _| is_taken(name));
        Ok(settings)
    }

    pub async fn access(&self, enforces_acls: bool) -> Result<Access, Trouble> {
        let (point, mut access) = (self.point().await?, Access::default());
        if point.stored.origin == self.host.replicas.image().cluster.origin {
            // That would bring back the rights that have been taken away since.
            access
                .omissions
                .insert("users, ACLs and quotas, because the restore point is this cluster's own".into());
            return Ok(access);
        }
        point.stored.acls.iter().for_each(|acl| access.add_acl(acl.clone(), enforces_acls));
        access.quotas.extend(point.stored.quotas.iter().cloned());
        let in_file = self.host.replicas.config().security.users_in_file();
        for ((user, scram), credential) in &point.stored.credentials {
            // A stored password would replace the one in the file, with which the nodes may log in to each other.
            if in_file.contains(user.as_str()) {
                access
                    .omissions
                    .insert(format!("user {user:?}, because this cluster's settings have that user"));
            } else {
                access.credentials.insert((user.clone(), *scram), credential.clone());
            }
        }
        Ok(access)
    }
}
