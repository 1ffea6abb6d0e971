//! What `highwater backups` asks of any broker.

use std::sync::Arc;
use std::time::Duration;

use wire::tiering::{
    BackupsResponse, ListBackupsRequest, PointId, PointStep, PointStepRequest, RestorePoint,
};
use wire::{ApiError, ErrorCode};

use crate::tiering::{Host, Store, Tiering, catalog, open_foreign};

/// The caller's own patience ends the wait for a long upload.
const LONGEST_CREATION: Duration = Duration::from_secs(3600);

impl Tiering {
    fn own_host(&self) -> Result<&Arc<Host>, ApiError> {
        let why = "this cluster has no bucket; set remote.log.storage.system.enable and remote.storage.url on its nodes";
        self.host.as_ref().ok_or_else(|| ErrorCode::INVALID_REQUEST.because(why))
    }

    pub async fn create_backup(&self) -> Result<BackupsResponse, ApiError> {
        let (host, image) = (self.own_host()?, self.replicas.image());
        let home = catalog::home_of(&image, None);
        if home.is_none() && image.topics.values().all(|topic| topic.tiered_since == 0) {
            let why = "no topic is in the bucket; run `highwater topics alter TOPIC --config remote.storage.enable=true`";
            return Err(ErrorCode::INVALID_REQUEST.because(why));
        }
        let away = || {
            ErrorCode::BROKER_NOT_AVAILABLE.because("the broker that takes restore points does not answer")
        };
        let curator = home.and_then(|home| image.partitions[&home].leader).ok_or_else(away)?;
        let request = PointStepRequest { step: PointStep::Create, partitions: Vec::new() };
        let answer = host.calls.call(curator, &request, LONGEST_CREATION).await.map_err(|_| away())?;
        if answer.error_code.is_error() {
            return Err(answer.error_code.because(answer.error_message));
        }
        describe(&host.store, vec![answer.point]).await
    }

    pub async fn list_backups(&self, request: &ListBackupsRequest) -> Result<BackupsResponse, ApiError> {
        let store = match request.bucket.is_empty() {
            true => self.own_host()?.store.clone(),
            false => {
                open_foreign(&self.platform, self.replicas.config(), &request.bucket, &request.properties)
                    .map_err(|why| ErrorCode::INVALID_REQUEST.because(why))?
            }
        };
        describe(&store, store.points().await?).await
    }
}

async fn describe(store: &Store, points: Vec<PointId>) -> Result<BackupsResponse, ApiError> {
    let RestorePoint { cluster_id, mut topics, uncovered, .. } = match points.last() {
        Some(&newest) => store.point(newest).await?,
        None => RestorePoint::default(),
    };
    for topic in &mut topics {
        topic.settings.clear();
        topic.inherited.clear();
    }
    let newest = RestorePoint { cluster_id, topics, uncovered, ..RestorePoint::default() };
    Ok(BackupsResponse { url: store.url.clone(), points, newest, ..BackupsResponse::default() })
}
