//! Finds the last record that each partition shares with its promoted copy.
//!
//! The copy was whole up to its promotion, and its lineage gives this cluster's leader epochs for what it holds. So
//! this cluster's own leaders can say how much of that they still have.

use std::sync::Arc;

use cluster::metadata::{Batch, FORMAT, Image, Lineage, Record, Topic};
use wire::inspect::DescribeImageRequest;
use wire::mirror::{Failback, Fork, MirrorPlan};
use wire::{LeaderEpoch, Offset, PartitionId};

use super::client::{Client, Edge, Layout, Route};
use super::trouble::Trouble;
use super::{Host, ends};

/// One partition on both sides.
struct Pair<'a> {
    ours: PartitionId,
    theirs: Route,
    lineage: &'a Lineage,
    /// The source's cleaner may have removed tombstones that were written after the promotion, or soon will.
    is_late: bool,
}

/// Adds a failback to the plan for each of `topics`, or else a conflict.
pub async fn plan(
    source: &Client,
    layout: &Layout,
    host: &Host,
    topics: &[Arc<Topic>],
    plan: &mut MirrorPlan,
) -> Result<(), Trouble> {
    let (replicas, image, now_ms) =
        (&host.replicas, host.replicas.image(), host.platform.host.wall_clock_ms());
    let their_image = image_of(source).await?;
    let mut pairs = Vec::new();
    for ours in topics {
        let theirs = their_image.topics_by_name.get(&ours.name);
        let theirs = theirs.ok_or_else(|| Trouble::passing("the source's topics are changing"))?;
        if let Some(conflict) = conflict((ours, &image), (theirs, &their_image)) {
            plan.conflicts.push(conflict);
            continue;
        }
        let lineage = |index| {
            their_image.partitions.get(&PartitionId { topic: theirs.id, index }).map(|it| &it.lineage)
        };
        let promoted_ms = lineage(0).map_or(0, |lineage| lineage.level_ms);
        let config = image.topic_config(ours, replicas.config().node_id, &replicas.config().explicit);
        let is_late = config.compacted && now_ms - promoted_ms > config.delete_retention_ms / 2;
        for index in 0..ours.partitions {
            pairs.push(Pair {
                is_late,
                ours: PartitionId { topic: ours.id, index },
                theirs: layout.route(&ours.name, index)?,
                lineage: lineage(index)
                    .ok_or_else(|| Trouble::passing("the source's topics are changing"))?,
            });
        }

        plan.failbacks.push(Failback {
            topic: ours.id,
            source_topic: theirs.id,
            promoted_ms,
            partitions: Vec::new(),
        });
    }
    let mut forks = forks(source, host, &image, &pairs).await?.into_iter();
    for failback in &mut plan.failbacks {
        let count =
            topics.iter().find(|topic| topic.id == failback.topic).map_or(0, |topic| topic.partitions);
        failback.partitions = forks.by_ref().take(count as usize).collect();
    }
    Ok(())
}

fn not_ready() -> Trouble {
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

fn conflict((ours, own_image): (&Topic, &Image), (theirs, their_image): (&Topic, &Image)) -> Option<String> {
    let name = &ours.name;
    // A copy's epochs lie above all that its source had, so the later promotion has the higher one.
    let promoted_in =
        |topic: &Topic, image: &Image| image.partitions_of(topic.id).next()?.1.lineage.promoted_in;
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
    } else if ours.source.topic == theirs.id
        && promoted_in(ours, own_image) > promoted_in(theirs, their_image)
    {
        format!(
            "topic {name} was promoted here after it was on the source; run the failback on the other cluster"
        )
    } else if theirs.partitions < ours.partitions {
        format!("topic {name} has {} partitions here; give it as many on the source first", ours.partitions)
    } else {
        return None;
    })
}

async fn forks(
    source: &Client,
    host: &Host,
    image: &Image,
    pairs: &[Pair<'_>],
) -> Result<Vec<Fork>, Trouble> {
    let theirs = Vec::from_iter(pairs.iter().map(|pair| &pair.theirs));
    let last_as_copy = |pair: &Pair| LeaderEpoch(pair.lineage.promoted_in.map_or(0, |epoch| epoch.0 - 1));
    let copied = source.ends_of_epochs(&theirs, &Vec::from_iter(pairs.iter().map(last_as_copy))).await;
    let committed = source.offsets(&theirs, Edge::HighWatermark).await;
    let own_ends =
        ends::ask(&host.calls, image, Vec::from_iter(pairs.iter().map(|pair| (pair.ours, None)))).await;
    let starts = source.offsets(&theirs, Edge::Start).await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut forks = Vec::new();
    for (place, pair) in pairs.iter().enumerate() {
        let own_end = own_ends.get(&pair.ours).ok_or_else(not_ready)?.1;
        let copied = match pair.lineage.promoted_in.map(|_| copied[place].clone()).transpose()? {
            // A partition that was added after the promotion shares nothing.
            None => Offset(0),
            // A log forgets the epochs of the records that it has deleted, and then tells too late an end.
            Some((_, end)) if end <= starts[place] => end.min(pair.lineage.promoted_at),
            Some((_, end)) => end.min(committed[place].clone()?),
        };
        let source_leader_epoch = pair.theirs.epoch.unwrap_or_default();
        forks.push(Fork {
            shared_end: copied.min(own_end),
            own_end,
            source_leader_epoch,
            starts_over: false,
        });
    }
    let mut unsure = Vec::from_iter(0..pairs.len());
    while !unsure.is_empty() {
        let question =
            |place: usize| Some((place, pairs[place].lineage.epoch_to_ask(forks[place].shared_end)?));
        let asked = Vec::from_iter(unsure.drain(..).filter_map(question));
        let answers = ends::ask(
            &host.calls,
            image,
            Vec::from_iter(asked.iter().map(|&(place, epoch)| (pairs[place].ours, Some(epoch)))),
        )
        .await;
        for (place, _) in asked {
            let answer = *answers.get(&pairs[place].ours).ok_or_else(not_ready)?;
            let shared_end = &mut forks[place].shared_end;
            let lower = pairs[place].lineage.shared_end(*shared_end, answer);
            if std::mem::replace(shared_end, lower) != lower {
                unsure.push(place);
            }
        }
    }
    for ((fork, pair), start) in forks.iter_mut().zip(pairs).zip(starts) {
        fork.starts_over = pair.is_late || start > fork.shared_end;
    }
    Ok(forks)
}
