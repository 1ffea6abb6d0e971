//! Makes sure that a mirror's topics can be promoted, and words the order.

use std::time::Duration;

use cluster::client::{Cluster, ClusterError};
use tokio::time::sleep;
use wire::mirror::{CopyStatus, MirrorOrder, Promotion};
use wire::peer::Order;
use wire::{ApiError, ErrorCode, Offset, PartitionId, platform};

use super::{Survey, Topics, wait};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Prepared {
    pub order: Order,
    /// What the order rests on.
    pub survey: Survey,
}

/// Returns once the copy is whole, and the source has been still for `quiet`. Refuses a source that is in use.
pub async fn prepare_whole(
    cluster: &Cluster,
    name: &str,
    topics: Topics<'_>,
    quiet: Duration,
    mut show: impl FnMut(i64),
) -> Result<Prepared, ClusterError> {
    let first = wait(cluster, name, topics, &mut show).await?;
    let still_at = platform::now() + quiet;
    loop {
        sleep(LOOK_INTERVAL.min(quiet)).await;
        let asked_at = platform::now();
        let latest = wait(cluster, name, topics, &mut show).await?;
        check_still(&first, &latest)?;
        if asked_at >= still_at {
            check_settled(&latest)?;
            return Ok(prepare(latest, topics, false)?);
        }
    }
}

/// Asks only this cluster, for the offsets that the receipts name.
pub async fn prepare_forced(
    cluster: &Cluster,
    name: &str,
    topics: Topics<'_>,
) -> Result<Prepared, ClusterError> {
    let deadline = platform::now() + cluster.patience();
    loop {
        let survey = Survey::take(cluster, name, topics, false).await?;
        let silent =
            Vec::from_iter(survey.copies.iter().filter(|(_, copy)| copy.is_none()).map(|(&id, _)| id));
        if silent.is_empty() {
            return Ok(prepare(survey, topics, true)?);
        }
        if platform::now() >= deadline {
            let names = survey.image.names_of(&silent);
            let why = format!(
                "no leader answers for {names}; see `highwater status`, or leave them out with --topics"
            );
            return Err(ErrorCode::LEADER_NOT_AVAILABLE.because(why).into());
        }
        sleep(Cluster::PAUSE).await;
    }
}

fn refusal(why: String) -> ApiError {
    ErrorCode::POLICY_VIOLATION.because(why)
}

fn those(survey: &Survey, test: impl Fn(&CopyStatus) -> bool) -> Option<String> {
    let ids = Vec::from_iter(survey.copies.values().flatten().filter(|it| test(it)).map(|it| it.partition));
    (!ids.is_empty()).then(|| survey.image.names_of(&ids))
}

fn check_still(first: &Survey, latest: &Survey) -> Result<(), ApiError> {
    let first_end = |id: &PartitionId| first.copies.get(id)?.as_ref()?.source_end;
    if let Some(names) = those(latest, |copy| copy.source_end != first_end(&copy.partition)) {
        return Err(refusal(format!(
            "the source still takes writes to {names}; stop their producers, and run this again"
        )));
    }
    match latest
        .topics
        .iter()
        .find(|topic| first.groups_checksum(topic.id) != latest.groups_checksum(topic.id))
    {
        None => Ok(()),
        Some(topic) => Err(refusal(format!(
            "groups on the source still commit offsets in topic {}; stop their consumers, and run this again",
            topic.name
        ))),
    }
}

fn check_settled(survey: &Survey) -> Result<(), ApiError> {
    let open = those(survey, |copy| copy.has_open_transaction);
    let Some(place) =
        open.or_else(|| Some(format!("a group's offsets for topic {}", survey.topic_with_groups_behind()?)))
    else {
        return Ok(());
    };
    Err(refusal(format!(
        "a transaction is open on the source, in {place}; let it end or time out, and run this again"
    )))
}

fn prepare(survey: Survey, selected: Topics<'_>, is_forced: bool) -> Result<Prepared, ApiError> {
    let name = survey.mirror.name.clone();
    if selected.is_some() && survey.topics.is_empty() {
        return Err(refusal(format!(
            "--topics matches no topic that mirror {name} fills; see `highwater mirrors describe {name}`"
        )));
    }
    if survey.topics.is_empty() && survey.image.promoted_by(&survey.mirror).next().is_none() {
        return Err(refusal(format!(
            "mirror {name} has copied no topic; see `highwater mirrors describe {name}`"
        )));
    }
    let end = |id| survey.copies.get(&id).and_then(Option::as_ref).map_or(Offset(0), |copy| copy.copied);
    let ends = |topic, count| Vec::from_iter((0..count).map(|index| end(PartitionId { topic, index })));
    let topics = survey.topics.iter().map(|topic| (topic.id, ends(topic.id, topic.partitions))).collect();
    let promotion = Promotion { topics, is_forced, is_final: selected.is_none() };
    Ok(Prepared { order: Order::Mirror((name, MirrorOrder::Promote(promotion))), survey })
}
