//! A controller's metrics. Only the active controller reports counts, so a sum over nodes is the cluster's
//! figure.

use cluster::metadata::{BrokerState, Image, Impairment};
use cluster::metrics::{Labels, Scrape};
use control::controller::Driver;
use wire::peer::DescribeVotersResponse;

pub fn add(scrape: &mut Scrape, driver: &Driver, quorum: Option<&DescribeVotersResponse>, is_detailed: bool) {
    let (is_active, none) = (driver.quorum.active_term().is_some(), &Labels::default());
    let image = if is_active { driver.quorum.image().without_deleted() } else { Image::default() };
    let fenced = image.brokers.values().filter(|it| it.state == BrokerState::Fenced).count();
    let partitions = || image.partitions.values();
    let offline = partitions().filter(|it| it.leader.is_none()).count();
    let misled = partitions().filter(|it| it.leader.is_some() && it.leader.as_ref() != it.replicas.first());
    let up = image.brokers.len() - fenced;
    for (name, help, value) in [
        (
            "kafka_controller_kafkacontroller_activecontrollercount",
            "1 on the active controller.",
            is_active.into(),
        ),
        ("kafka_controller_kafkacontroller_activebrokercount", "Brokers that are up.", up),
        ("kafka_controller_kafkacontroller_fencedbrokercount", "Brokers that are down.", fenced),
        ("kafka_controller_kafkacontroller_globaltopiccount", "Topics.", image.topics.len()),
        ("kafka_controller_kafkacontroller_globalpartitioncount", "Partitions.", image.partitions.len()),
        ("kafka_controller_kafkacontroller_offlinepartitionscount", "Partitions with no leader.", offline),
        (
            "kafka_controller_kafkacontroller_preferredreplicaimbalancecount",
            "Partitions that another than their first replica leads.",
            misled.count(),
        ),
        (
            "highwater_loss_receipts",
            "Elections after which committed records are gone, or may be.",
            image.losses.len(),
        ),
    ] {
        scrape.gauge(name, help, none, value);
    }
    scrape.counter(
        "highwater_controller_step_downs_total",
        "Times that this controller handed over because it was slow.",
        none,
        driver.step_downs() as f64,
    );
    if !is_active {
        return;
    }
    scrape.gauge("kafka_brokers", "Brokers that are up.", none, up);
    let found = driver.impairments_found();
    for impairment in [Impairment::Lagging, Impairment::SlowDisk, Impairment::Slow, Impairment::Silent] {
        let labels = &Labels::of([("kind", &impairment.code().unwrap_or_default())]);
        let impaired = image
            .brokers
            .values()
            .filter(|it| it.state == BrokerState::Active && it.impairment == impairment);
        scrape.gauge(
            "highwater_impaired_brokers",
            "Brokers that are up, but slow or silent.",
            labels,
            impaired.count(),
        );
        let count = found.get(&impairment).copied().unwrap_or(0);
        scrape.counter(
            "highwater_impairments_total",
            "Times that this controller marked a broker with this impairment.",
            labels,
            count as f64,
        );
    }
    for topic in image.topics.values().filter(|_| is_detailed) {
        let labels = &Labels::of([("topic", &topic.name)]);
        scrape.gauge("kafka_topic_partitions", "The topic's partitions.", labels, topic.partitions);
    }
    if let Some(quorum) = quorum {
        let voters = || quorum.followers.iter().filter(|it| it.votes);
        let live = voters().filter(|it| it.is_live).count();
        scrape.gauge("highwater_quorum_voters", "Controllers with a vote.", none, voters().count());
        scrape.gauge("highwater_quorum_live_voters", "Voters that answer and have caught up.", none, live);
    }
}
