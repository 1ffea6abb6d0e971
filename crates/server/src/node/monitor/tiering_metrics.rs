//! This broker's work with its bucket.

use cluster::metrics::{Labels, Scrape};

use super::Serving;

pub fn add(scrape: &mut Scrape, serving: &Serving) {
    let Some(figures) = serving.broker.tiering.figures() else { return };
    let labels = &Labels::default();
    scrape.gauge(
        "highwater_tiering_stuck",
        "Kinds of uploads, reads and restore points that have been failing for 10 s.",
        labels,
        figures.troubles,
    );
    scrape.gauge(
        "highwater_tiering_pending_bytes",
        "Committed bytes that the bucket lacks, in the partitions that the broker leads.",
        labels,
        figures.pending_bytes,
    );
    let (uploaded, downloaded) = (figures.uploaded_bytes as f64, figures.downloaded_bytes as f64);
    scrape.counter(
        "highwater_tiering_uploaded_bytes_total",
        "Bytes written to the bucket.",
        labels,
        uploaded,
    );
    scrape.counter(
        "highwater_tiering_downloaded_bytes_total",
        "Bytes read from the bucket.",
        labels,
        downloaded,
    );
    if let Some(age) = figures.point_age {
        scrape.seconds(
            "highwater_restore_point_age_seconds",
            "How much time the loss of the whole cluster would cost.",
            labels,
            age.as_secs_f64(),
        );
    }
}
