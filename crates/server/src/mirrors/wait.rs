//! Waits until a mirror holds what its source held when the wait began.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError};
use tokio::time::sleep;
use wire::{ErrorCode, Offset, PartitionId, platform};

use super::{Survey, Topics};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// Each survey has the brokers read the settings of all the source's topics.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The survey that it returns shows all of the source. The client's patience limits the time without progress, and
/// `show` hears how many records are left.
pub async fn wait(
    cluster: &Cluster,
    name: &str,
    topics: Topics<'_>,
    mut show: impl FnMut(i64),
) -> Result<Survey, ClusterError> {
    let mut goals = BTreeMap::<PartitionId, Offset>::new();
    let (mut pause, mut progress_at, mut last_left) = (FIRST_PAUSE, platform::now(), None);
    let mut had_records = false;
    loop {
        let obstacle = match Survey::take(cluster, name, topics, true).await {
            Ok(survey) => {
                survey.check_can_go_on()?;
                let left = records_left(&survey, &mut goals);
                let gap = survey.gap();
                // On a busy source some group is always ahead. It is enough that the groups were copied after the records.
                let behind = survey.topic_with_groups_behind().filter(|_| !had_records);
                had_records = gap.is_none() && left == 0;
                if had_records && behind.is_none() {
                    return Ok(survey);
                }
                if last_left.replace(left).is_none_or(|before| left < before) {
                    progress_at = platform::now();
                }
                show(left);
                gap.unwrap_or_else(|| format!("{left} records are left"))
            }
            Err(error) if error.is_transient() && last_left.is_some() => error.to_string(),
            Err(error) => return Err(error),
        };
        if platform::now() >= progress_at + cluster.patience() {
            let why = format!("mirror {name} has made no progress within --timeout: {obstacle}");
            return Err(ErrorCode::REQUEST_TIMED_OUT.because(why).into());
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// A partition's goal is the first end that the source tells, or a lower one if the source truncates.
fn records_left(survey: &Survey, goals: &mut BTreeMap<PartitionId, Offset>) -> i64 {
    let mut left = 0i64;
    for copy in survey.copies.values().flatten() {
        if let Some(end) = copy.source_end.filter(|_| copy.is_fresh) {
            goals.entry(copy.partition).and_modify(|goal| *goal = end.min(*goal)).or_insert(end);
        }
        left = left.saturating_add(goals.get(&copy.partition).map_or(0, |&goal| (goal - copy.copied).max(0)));
    }
    left
}
