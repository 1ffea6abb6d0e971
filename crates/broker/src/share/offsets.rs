//! What operators and mirrors do with a share group's offsets. These calls belong on the group's coordinator, except for
//! `describe`.

use std::time::Duration;

use cluster::metadata::SHARE_STATE_TOPIC;
use tokio::time::{sleep, timeout};
use wire::share::{Reset, SharePartitionSummary, ShareStateResponse, StateOrder};
use wire::{ApiError, ErrorCode, TopicId};

use super::Shares;
use crate::mirror::ends;

const PAUSE: Duration = Duration::from_millis(50);

impl Shares {
    pub async fn describe(&self, group: &str) -> Result<Vec<SharePartitionSummary>, ApiError> {
        // Merely looking must not create the topic.
        if !self.host.parts.replicas.image().topics_by_name.contains_key(SHARE_STATE_TOPIC) {
            return Ok(Vec::new());
        }
        let mut summaries = self.ask_patiently(group, StateOrder::Describe).await?.partitions;
        let (image, asked) = (
            self.host.parts.replicas.image(),
            Vec::from_iter(summaries.iter().map(|it| (it.partition, None))),
        );
        let ends = ends::ask(&self.host.calls, &image, asked).await;
        for summary in &mut summaries {
            summary.high_watermark = ends.get(&summary.partition).map(|&(_, end)| end);
        }
        Ok(summaries)
    }

    /// Creates the group if need be. Returns whether every partition has taken its new offset.
    pub async fn reset(&self, group: &str, reset: Reset) -> Result<bool, ApiError> {
        Ok(!self.change(group, StateOrder::Reset(reset)).await?.has_own_state)
    }

    pub async fn delete_offsets(&self, group: &str, topics: Vec<TopicId>) -> Result<(), ApiError> {
        self.change(group, StateOrder::DeleteTopics(topics)).await.map(drop)
    }

    pub async fn delete_group(&self, group: &str) -> Result<(), ApiError> {
        self.change(group, StateOrder::DeleteGroup).await.map(drop)
    }

    /// The group must be empty, and nobody can join it meanwhile.
    async fn change(&self, group: &str, order: StateOrder) -> Result<ShareStateResponse, ApiError> {
        let (groups, span) = (&self.host.parts.groups, self.host.config().write_timeout * 3);
        let (id, may_create) = (group.to_owned(), matches!(order, StateOrder::Reset(_)));
        groups
            .ask(group, move |groups, batch| groups.hold_share_group(batch, &id, span, may_create))
            .await
            .await?;
        let is_deletion = order == StateOrder::DeleteGroup;
        // After a failure the order may still be on its way, so the hold is left to run out.
        let response = self.ask_patiently(group, order).await?;
        let id = group.to_owned();
        groups
            .ask(group, move |groups, batch| groups.release_share_group(batch, &id, is_deletion))
            .await
            .await?;
        Ok(response)
    }

    /// Outlasts a failover of the share coordinator, of which the client knows nothing.
    async fn ask_patiently(&self, group: &str, order: StateOrder) -> Result<ShareStateResponse, ApiError> {
        const PASSING: [ErrorCode; 3] = [
            ErrorCode::NOT_COORDINATOR,
            ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
            ErrorCode::COORDINATOR_NOT_AVAILABLE,
        ];
        let mut why = "the share coordinator does not answer".into();
        let attempts = async {
            loop {
                match self.host.ask_state(group, order.clone()).await {
                    Err(error) if PASSING.contains(&error.code) => why = error.message,
                    outcome => return outcome,
                }
                sleep(PAUSE).await;
            }
        };
        let outcome = timeout(self.host.config().write_timeout, attempts).await;
        outcome.unwrap_or_else(|_| Err(ErrorCode::COORDINATOR_NOT_AVAILABLE.because(why)))
    }
}
