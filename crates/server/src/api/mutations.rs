//! The quota on the partitions that a client creates and deletes (KIP-599).

use cluster::metadata::Image;
use wire::access::QuotaKind;
use wire::peer::{Change, Outcome};
use wire::{ApiError, ErrorCode, TopicId, platform};

use super::{Broker, Caller};

/// What happens to a change of a client that is over its quota.
#[derive(Clone, Copy, PartialEq)]
pub enum Excess {
    Refuse,
    /// The client is too old to know THROTTLING_QUOTA_EXCEEDED, so it pauses after the change.
    Delay,
}

impl Excess {
    pub fn refused_if(knows_error: bool) -> Self {
        if knows_error { Self::Refuse } else { Self::Delay }
    }
}

impl Broker {
    /// As `administer`, within the caller's `controller_mutation_rate`. A change that fails costs nothing.
    pub(super) async fn mutate(
        &self,
        caller: &mut Caller,
        mut checked: Vec<Result<Change, ApiError>>,
        validate_only: bool,
        timeout_ms: i32,
        excess: Excess,
    ) -> Vec<Outcome> {
        let image = self.replicas.image();
        let Some(meter) = caller.meter(self, &image, QuotaKind::Mutation).filter(|_| !validate_only) else {
            return self.administer(caller, checked, validate_only, timeout_ms).await;
        };
        let (mut costs, mut has_refused) = (Vec::new(), false);
        for change in &mut checked {
            let mut cost = change.as_ref().map_or(0, |change| partitions_changed(&image, change));
            let wait = meter.charge(0, platform::now());
            if cost > 0 && excess == Excess::Refuse && !wait.is_zero() {
                *change = Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED.because(format!(
                    "the client is over its controller_mutation_rate; try again in {:.1} s",
                    wait.as_secs_f64()
                )));
                (cost, has_refused) = (0, true);
            }
            meter.charge(cost, platform::now());
            costs.push(cost);
        }
        let has_charged = costs.iter().any(|&cost| cost > 0);
        let outcomes = self.administer(caller, checked, false, timeout_ms).await;
        for (cost, outcome) in costs.into_iter().zip(&outcomes) {
            if ![ErrorCode::NONE, ErrorCode::REQUEST_TIMED_OUT].contains(&outcome.error_code) {
                meter.refund(cost, platform::now());
            } else if cost > 0 {
                // Only the controller knows the default number of partitions.
                meter.charge((outcome.partitions as usize).saturating_sub(cost), platform::now());
            }
        }
        if has_refused || excess == Excess::Delay && has_charged {
            caller.throttle(QuotaKind::Mutation, meter.charge(0, platform::now()));
        }
        outcomes
    }
}

fn partitions_changed(image: &Image, change: &Change) -> usize {
    let size = |id: TopicId| image.partitions_of(id).count();
    let size_of_named = |name: &str| image.topics_by_name.get(name).map(|topic| size(topic.id));
    match change {
        Change::CreateTopic(new) if size_of_named(&new.name).is_some() => 0,
        Change::CreateTopic(new) if new.assignments.is_empty() => new.partitions.max(1) as usize,
        Change::CreateTopic(new) => new.assignments.len(),
        Change::AddPartitions(growth) => size_of_named(&growth.topic)
            .map_or(0, |old| (growth.partitions.max(0) as usize).saturating_sub(old)),
        Change::DeleteTopicNamed(name) => size_of_named(name).unwrap_or(0),
        Change::DeleteTopic(id) => size(*id),
        _ => 0,
    }
}
