//! Says what a new mirror would copy, and what it could not.

use std::collections::BTreeMap;
use std::time::Duration;

use wire::kafka::{DescribeLogDirsRequest, DescribeUserScramCredentialsRequest};
use wire::mirror::{MirrorPlan, PlanMirrorRequest, PlannedTopic};
use wire::{ApiError, ErrorCode, platform};

use super::access::Access;
use super::client::{Client, Layout};
use super::selection::Selection;
use super::topics::{self, Relation};
use super::trouble::Trouble;
use super::{Mirrors, failback, groups};

/// The most omissions, and conflicts, that a plan lists.
const MAX_LINES: usize = 1000;

impl Mirrors {
    pub async fn plan(&self, request: &PlanMirrorRequest) -> Result<MirrorPlan, ApiError> {
        let (replicas, image) = (&self.host.replicas, self.host.replicas.image());
        image.require_format(2)?;
        let selection = Selection::of(&request.settings)?;
        let source = Client::new(&self.host.platform, &request.settings, None)?;
        // A source that cannot be reached at all is most likely a mistake, so the caller should not retry.
        let layout =
            source.layout(platform::now()).await.map_err(|trouble| match trouble.needs_operator {
                true => trouble,
                false => Trouble::lasting(
                    trouble.cause,
                    "check bootstrap.servers and security.protocol in --source-config",
                ),
            })?;
        if layout.cluster_id == image.cluster_id() {
            let why =
                format!("the source has this cluster's own id, {}; name another cluster", layout.cluster_id);
            return Err(ErrorCode::INVALID_REQUEST.because(why));
        }

        let mut plan = MirrorPlan { source_cluster: layout.cluster_id.clone(), ..MirrorPlan::default() };
        let (mut names, mut on_both) = (Vec::new(), Vec::new());
        for (name, theirs) in
            layout.topics.iter().filter(|(name, theirs)| selection.takes_topic(name, theirs))
        {
            let ours = image.topics_by_name.get(name);
            match ours.map(|ours| (ours, Relation::of(ours, theirs, &request.name, &layout.cluster_id))) {
                None | Some((_, Relation::Copy)) => {}
                Some((ours, _)) if request.is_failback => on_both.push(ours.clone()),
                Some((_, Relation::FormerCopy)) => plan.conflicts.push(format!(
                    "topic {name} was promoted here; to make it a copy again use --failback, or leave it out with --topics"
                )),
                Some((ours, Relation::Stranger)) => plan.conflicts.push(ApiError::from(topics::name_is_taken(ours)).message),
            }
            names.push(name.clone());
        }
        if request.is_failback {
            failback::plan(&source, &layout, &self.host, &on_both, &mut plan).await?;
        }

        let sizes = sizes(&source, &layout).await;
        for (name, settings) in topics::settings_of(&source, &names, replicas).await? {
            plan.omissions.extend(topics::omissions(&name, &settings?));
            let (partitions, bytes) =
                (layout.topics[&name].partitions.len() as i32, sizes.get(&name).copied().unwrap_or(-1));
            plan.topics.push(PlannedTopic { name, partitions, bytes });
        }
        for &broker in &layout.brokers {
            plan.groups += groups::list(&source, broker, &selection).await?.len() as u32;
        }
        if request.settings.copies_access {
            let access = Access::of(&source, replicas.config().security.acls.is_enforced).await?;
            (plan.acls, plan.quotas) = (access.acls.len() as u32, access.quotas.len() as u32);
            plan.omissions.extend(access.omissions);
            let only_here =
                image.access.acls.iter().filter(|acl| request.is_failback && !access.acls.contains(acl));
            plan.omissions.extend(
                only_here.map(|acl| format!("the absence of the ACL {acl}, which only this cluster has")),
            );
        }
        // An old source, or one that hides its users, cannot be asked.
        let users = source
            .cluster
            .call_any(&DescribeUserScramCredentialsRequest::default())
            .await
            .unwrap_or_default();
        for user in users.results {
            if !image.access.credentials.keys().any(|(known, _)| *known == user.user) {
                plan.omissions
                    .push(format!("the SCRAM password of user {:?}; see `highwater users set`", user.user));
            }
        }
        plan.omissions.truncate(MAX_LINES);
        plan.conflicts.truncate(MAX_LINES);
        Ok(plan)
    }
}

/// The bytes of each topic's leaders, as far as the source's brokers tell them.
async fn sizes(source: &Client, layout: &Layout) -> BTreeMap<String, i64> {
    let mut sizes = BTreeMap::<String, i64>::new();
    for &broker in &layout.brokers {
        let described = source.cluster.call(broker, &DescribeLogDirsRequest::default(), Duration::ZERO).await;
        for topic in described.unwrap_or_default().results.into_iter().flat_map(|dir| dir.topics) {
            let leads = |index| layout.route(&topic.name, index).is_ok_and(|route| route.leader == broker);
            let led = topic.partitions.iter().filter(|it| leads(it.partition_index) && !it.is_future_key);
            let size = sizes.entry(topic.name.clone()).or_default();
            *size = led.fold(*size, |sum, it| sum.saturating_add(it.partition_size));
        }
    }
    sizes
}
