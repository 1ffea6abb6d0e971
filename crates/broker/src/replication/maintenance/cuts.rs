//! Cuts the logs of mirrored partitions back to what their sources hold, and ends what their promotions left open.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use log::CONCURRENT_SYNCS;
use tokio::time::sleep;

use crate::replication::{Replica, Replicas};

const PAUSE: Duration = Duration::from_millis(100);

pub async fn run(replicas: &Replicas) -> ! {
    let cutting = &replicas.shared.cutting;
    loop {
        cutting.filled().await;
        let due = Vec::from_iter(cutting.take().into_iter().filter_map(|id| replicas.get(id)));
        let cut = |replica: Arc<Replica>| async move {
            // A full disk has no room for what must be set aside, so the cut waits.
            if replica.cut().await.is_err() && replica.snapshot().check_disk().is_ok() {
                cutting.post(replica.id);
            }
            replica.abort_leftovers().await;
        };
        stream::iter(due).for_each_concurrent(CONCURRENT_SYNCS, cut).await;
        sleep(PAUSE).await;
    }
}
