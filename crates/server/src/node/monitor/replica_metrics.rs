//! A broker's metrics. Only a partition's leader reports its health, so that nothing is counted twice. The
//! count of unwritable partitions is the exception, since a dead leader reports nothing.

use std::sync::atomic::Ordering;

use cluster::metadata::{Image, Partition};
use cluster::metrics::{Labels, Meters, Scrape};
use wire::NodeId;
use wire::inspect::ReplicaDescription;

use super::Serving;
use crate::diagnostics::Verdict;

pub async fn add(scrape: &mut Scrape, serving: &Serving, me: NodeId, is_detailed: bool) {
    let Serving { broker, replicas, controllers, .. } = serving;
    let observation = broker.observe_cluster().await;
    let (image, none) = (replicas.image(), &Labels::default());
    let (mut serviceable, mut longest_lag) = (0, 0);
    for replica in replicas.all() {
        let Some(partition) = image.partitions.get(&replica.id) else { continue };
        serviceable += usize::from(!replica.snapshot().log.dir().is_failed());
        longest_lag = longest_lag.max(replica.longest_lag());
        if !is_detailed {
            continue;
        }
        let (topic, log) = (&image.topics[&replica.id.topic].name, replica.snapshot().describe());
        let labels = &Labels::of([("topic", topic), ("partition", &replica.id.index)]);
        scrape.gauge("kafka_log_log_size", "The replica's size in bytes.", labels, log.size_bytes);
        scrape.gauge("kafka_log_log_logendoffset", "The replica's log end.", labels, log.log_end.0);
        if partition.leader == Some(me) {
            add_partition(scrape, labels, me, partition, &log);
        }
    }
    let hosted = Vec::from_iter(image.partitions.values().filter(|it| it.replicas.contains(&me)));
    let led =
        |test: fn(&Partition) -> bool| hosted.iter().filter(|it| it.leader == Some(me) && test(it)).count();
    for (name, help, value) in [
        ("kafka_server_replicamanager_partitioncount", "Replicas on this broker.", hosted.len()),
        ("kafka_server_replicamanager_leadercount", "Partitions that it leads.", led(|_| true)),
        (
            "kafka_server_replicamanager_underreplicatedpartitions",
            "Partitions that it leads, with a replica out of sync.",
            led(is_under_replicated),
        ),
        (
            "kafka_server_replicamanager_underminisrpartitioncount",
            "Partitions that it leads, which cannot commit.",
            led(Partition::is_under_min_isr),
        ),
        (
            "kafka_server_replicamanager_atminisrpartitioncount",
            "Partitions that it leads, with no replica in sync to spare.",
            led(is_at_min_isr),
        ),
        (
            "kafka_server_replicamanager_reassigningpartitions",
            "Partitions that it leads, which are moving.",
            led(Partition::is_moving),
        ),
        (
            "kafka_server_replicamanager_offlinereplicacount",
            "Replicas that its disks cannot serve.",
            hosted.len().saturating_sub(serviceable),
        ),
        (
            "kafka_log_logmanager_offlinelogdirectorycount",
            "Log directories that have failed.",
            replicas.dirs().iter().filter(|it| it.is_failed()).count(),
        ),
        (
            "highwater_full_log_directories",
            "Log directories that take no more records.",
            replicas.dirs().iter().filter(|it| it.is_full()).count(),
        ),
        (
            "highwater_unwritable_partitions",
            "Partitions of the whole cluster that take no writes with acks=all, as this broker sees it.",
            Verdict { image: &image, observation: &observation }.counts().unwritable() as usize,
        ),
        (
            "highwater_controller_reachable",
            "1 if it reaches an active controller.",
            controllers.active().is_some().into(),
        ),
    ] {
        scrape.gauge(name, help, none, value);
    }
    scrape.gauge(
        "highwater_follower_max_lag_records",
        "How far its slowest follower is behind.",
        none,
        longest_lag,
    );
    add_meters(scrape, replicas.meters(), &image, is_detailed);
}

fn is_under_replicated(partition: &Partition) -> bool {
    partition.isr.len() < partition.assignment().len()
}

fn is_at_min_isr(partition: &Partition) -> bool {
    partition.isr.len() == usize::from(partition.min_isr)
}

fn add_partition(
    scrape: &mut Scrape,
    labels: &Labels,
    me: NodeId,
    partition: &Partition,
    log: &ReplicaDescription,
) {
    let (is_short, is_preferred) = (is_under_replicated(partition), partition.replicas.first() == Some(&me));
    for (name, help, value) in [
        (
            "kafka_cluster_partition_underminisr",
            "1 if it cannot commit.",
            partition.is_under_min_isr().into(),
        ),
        (
            "kafka_cluster_partition_atminisr",
            "1 if it has no replica to spare.",
            is_at_min_isr(partition).into(),
        ),
        (
            "kafka_topic_partition_under_replicated_partition",
            "1 if a replica is out of sync.",
            is_short.into(),
        ),
        ("kafka_topic_partition_leader", "The broker that leads.", me.0.into()),
        ("kafka_topic_partition_leader_is_preferred", "1 if the first replica leads.", is_preferred.into()),
        ("kafka_topic_partition_replicas", "Its replicas.", partition.replicas.len() as i64),
        (
            "kafka_topic_partition_in_sync_replica",
            "Its replicas that are in sync.",
            partition.isr.len() as i64,
        ),
        ("kafka_topic_partition_current_offset", "The high watermark.", log.high_watermark.0),
        (
            "kafka_topic_partition_oldest_offset",
            "The log's start.",
            log.tiered_start.unwrap_or(log.log_start).0,
        ),
    ] {
        scrape.gauge(name, help, labels, value);
    }
}

fn add_meters(scrape: &mut Scrape, meters: &Meters, image: &Image, is_detailed: bool) {
    let by_topic = meters.traffic.totals().into_iter();
    let by_topic =
        by_topic.filter_map(|it| Some((Labels::of([("topic", &image.topics.get(&it.topic)?.name)]), it)));
    let traffic =
        if is_detailed { by_topic.collect() } else { vec![(Labels::default(), meters.traffic.total())] };
    for (labels, it) in &traffic {
        for (name, help, value) in [
            ("kafka_server_brokertopicmetrics_messagesin_total", "Records from producers.", it.records_in),
            ("kafka_server_brokertopicmetrics_bytesin_total", "Bytes from producers.", it.bytes_in),
            ("kafka_server_brokertopicmetrics_bytesout_total", "Bytes to consumers.", it.bytes_out),
        ] {
            scrape.counter(name, help, labels, value as f64);
        }
    }
    for (name, help, count) in [
        ("kafka_server_replicamanager_isrshrinks_total", "ISRs that shrank as it led.", &meters.isr_shrinks),
        ("kafka_server_replicamanager_isrexpands_total", "ISRs that grew as it led.", &meters.isr_expands),
    ] {
        scrape.counter(name, help, &Labels::default(), count.load(Ordering::Relaxed) as f64);
    }
    if let Some(timings) = &meters.timings {
        scrape.histogram(
            "highwater_produce_seconds",
            "From a produce request to its response.",
            &timings.produce,
        );
        let help = "The time to answer a fetch request, without its wait for new records.";
        scrape.histogram("highwater_fetch_seconds", help, &timings.fetch);
        let help = "From the append of a batch with acks=all to its commit.";
        scrape.histogram("highwater_replication_seconds", help, &timings.replication);
    }
}
