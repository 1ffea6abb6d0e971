//! Finds the last record that each partition shares with its promoted copy.
//!
//! The copy was whole up to its promotion, and its lineage gives this cluster's leader epochs for what it holds. So
//! this cluster's own leaders can say how much of that they still have.

use std::sync::Arc;

use cluster::metadata::{Batch, FORMAT, Image, Lineage, Record, Topic};
use wire::inspect::DescribeImageRequest;
use wire::mirror::{Failback, Fork, MirrorPlan};
use wire::{LeaderEpoch, Offset, PartitionId, platform};

use super::client::{Client, Edge, Layout, Route};
use super::trouble::Trouble;
use crate::replication::Replicas;

/// One partition on both sides.
struct Pair<'a> {
    ours: Route,
    theirs: Route,
    lineage: &'a Lineage,
}

/// Adds a failback to the plan for each of `topics`, or else a conflict.
pub async fn plan(
    source: &Client,
    layout: &Layout,
    replicas: &Replicas,
    topics: &[Arc<Topic>],
    plan: &mut MirrorPlan,
) -> Result<(), Trouble> {
    let their_image = image_of(source).await?;
    let own = Client::of_own_cluster(replicas);
    let own_layout = own.layout(platform::now()).await.map_err(not_ready)?;
    let mut pairs = Vec::new();
    for ours in topics {
        let theirs = their_image.topics_by_name.get(&ours.name);
        let theirs = theirs.ok_or_else(|| Trouble::passing("the source's topics are changing"))?;
        if let Some(conflict) = conflict(ours, theirs) {
            plan.conflicts.push(conflict);
            continue;
        }
        let lineage = |index| {
            their_image.partitions.get(&PartitionId { topic: theirs.id, index }).map(|it| &it.lineage)
        };
        for index in 0..ours.partitions {
            pairs.push(Pair {
                ours: own_layout.route(&ours.name, index).map_err(not_ready)?,
                theirs: layout.route(&ours.name, index)?,
                lineage: lineage(index)
                    .ok_or_else(|| Trouble::passing("the source's topics are changing"))?,
            });
        }
        let promoted_ms = lineage(0).map_or(0, |lineage| lineage.level_ms);
        plan.failbacks.push(Failback {
            topic: ours.id,
            source_topic: theirs.id,
            promoted_ms,
            partitions: Vec::new(),
        });
    }
    let mut forks = forks(source, &own, &pairs).await?.into_iter();
    for failback in &mut plan.failbacks {
        let count =
            topics.iter().find(|topic| topic.id == failback.topic).map_or(0, |topic| topic.partitions);
        failback.partitions = forks.by_ref().take(count as usize).collect();
    }
    Ok(())
}

fn not_ready(_: Trouble) -> Trouble {
    Trouble::local("some partitions of this cluster have no leader that is ready; see `highwater status`")
}

async fn image_of(source: &Client) -> Result<Image, Trouble> {
    let request = DescribeImageRequest { format: FORMAT, events_after: u64::MAX, events_wait_ms: 0 };
    let unfit = || {
        let remedy = "a failback needs a Highwater cluster as its source, and Describe on that cluster";
        Trouble::lasting("the source does not tell where its topics came from", remedy)
    };
    let response = source.cluster.call_any(&request).await.map_err(|_| unfit())?;
    let snapshot = Batch::decode(response.snapshot).ok().filter(|_| !response.error_code.is_error());
    let mut snapshot = snapshot.ok_or_else(unfit)?;
    // Other records could refer to what is not there.
    snapshot.records.retain(|record| matches!(record, Record::Topic(_) | Record::Partition(_)));
    Ok(Image::from_snapshot(snapshot))
}

fn conflict(ours: &Topic, theirs: &Topic) -> Option<String> {
    let name = &ours.name;
    Some(if let Some(mirror) = ours.source.mirror() {
        format!("topic {name} is a copy already, which mirror {mirror} fills; leave it out with --topics")
    } else if theirs.source.topic != ours.id {
        format!(
            "the source's topic {name} was never a copy of the one here; delete one, or leave it out with --topics"
        )
    } else if !theirs.source.is_promoted {
        format!(
            "the source's topic {name} is still a copy of the one here; promote it there, or leave it out with --topics"
        )
    } else if theirs.partitions < ours.partitions {
        format!("topic {name} has {} partitions here; give it as many on the source first", ours.partitions)
    } else {
        return None;
    })
}

async fn forks(source: &Client, own: &Client, pairs: &[Pair<'_>]) -> Result<Vec<Fork>, Trouble> {
    let ours = Vec::from_iter(pairs.iter().map(|pair| &pair.ours));
    let theirs = Vec::from_iter(pairs.iter().map(|pair| &pair.theirs));
    let last_as_copy = |pair: &Pair| LeaderEpoch(pair.lineage.promoted_in.map_or(0, |epoch| epoch.0 - 1));
    let copied = source.ends_of_epochs(&theirs, &Vec::from_iter(pairs.iter().map(last_as_copy))).await;
    let committed = source.offsets(&theirs, Edge::HighWatermark).await;
    let own_ends = own.offsets(&ours, Edge::HighWatermark).await;
    let mut forks = Vec::new();
    for (((pair, copied), committed), own_end) in pairs.iter().zip(copied).zip(committed).zip(own_ends) {
        let own_end = own_end.map_err(not_ready)?;
        // A partition that was added after the promotion shares nothing.
        let copied = if pair.lineage.promoted_in.is_some() { copied?.1.min(committed?) } else { Offset(0) };
        let source_leader_epoch = pair.theirs.epoch.unwrap_or_default();
        forks.push(Fork { shared_end: copied.min(own_end), own_end, source_leader_epoch });
    }
    let mut unsure = Vec::from_iter(0..pairs.len());
    while !unsure.is_empty() {
        let question =
            |place: usize| Some((place, pairs[place].lineage.source_epoch_before(forks[place].shared_end)?));
        let (places, epochs): (Vec<_>, Vec<_>) = unsure.drain(..).filter_map(question).unzip();
        let answers =
            own.ends_of_epochs(&Vec::from_iter(places.iter().map(|&place| ours[place])), &epochs).await;
        for (place, answer) in places.into_iter().zip(answers) {
            let shared_end = &mut forks[place].shared_end;
            let lower = pairs[place].lineage.shared_end(*shared_end, answer.map_err(not_ready)?);
            if std::mem::replace(shared_end, lower) != lower {
                unsure.push(place);
            }
        }
    }
    Ok(forks)
}
