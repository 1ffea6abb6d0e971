//! This broker's part in each mirror.

use cluster::metadata::MirrorState;
use cluster::metrics::{Labels, Scrape};

use super::Serving;
use crate::mirrors::Lag;

pub async fn add(scrape: &mut Scrape, serving: &Serving) {
    let (statuses, image) = (serving.broker.mirrors.describe(None).await, serving.replicas.image());
    for status in statuses {
        let labels = &Labels::of([("mirror", &status.name)]);
        let Lag { lag_records, lag_seconds } = Lag::of_all(status.partitions.iter().map(Lag::of));
        if let Some(records) = lag_records {
            scrape.gauge(
                "highwater_mirror_lag_records",
                "The source's offsets that are not copied yet.",
                labels,
                records,
            );
        }
        if let Some(seconds) = lag_seconds {
            scrape.seconds(
                "highwater_mirror_lag_seconds",
                "How much time the loss of the source would cost.",
                labels,
                seconds,
            );
        }
        let troubles = status.partitions.iter().flat_map(|it| &it.troubles).chain(&status.troubles);
        let stuck = troubles.filter(|it| it.is_stuck).count();
        scrape.gauge(
            "highwater_mirror_stuck",
            "Partitions, and other parts of the mirror, that are stuck.",
            labels,
            stuck,
        );
        let is_paused = image.mirrors.get(&status.name).is_some_and(|it| it.state == MirrorState::Paused);
        scrape.gauge("highwater_mirror_paused", "1 if the mirror is paused.", labels, is_paused);
        let bytes = status.copied_bytes as f64;
        scrape.counter(
            "highwater_mirror_copied_bytes_total",
            "Bytes fetched from the source.",
            labels,
            bytes,
        );
    }
}
