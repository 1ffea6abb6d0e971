//! Says what a new mirror would copy, and what it could not.

use std::collections::BTreeSet;

use cluster::metadata::Image;
use wire::kafka::DescribeUserScramCredentialsRequest;
use wire::mirror::{MirrorPlan, PlanMirrorRequest, PlannedTopic};
use wire::tiering::PointId;
use wire::{ApiError, ErrorCode, platform};

use super::backup::Backup;
use super::client::Client;
use super::selection::Selection;
use super::source::Source;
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
        // A source that cannot be reached at all is most likely a mistake, so the caller should not retry.
        let (source, point) =
            self.open(request).await.map_err(|trouble| Trouble { needs_operator: true, ..trouble })?;
        let layout =
            source.layout(platform::now()).await.map_err(|trouble| match trouble.needs_operator {
                true => trouble,
                false => Trouble::lasting(
                    trouble.cause,
                    "check bootstrap.servers and security.protocol in --source-config",
                ),
            })?;
        let client = if let Source::Cluster(client) = &source { Some(client) } else { None };
        if layout.cluster_id == image.cluster_id() && client.is_some() {
            let why =
                format!("the source has this cluster's own id, {}; name another cluster", layout.cluster_id);
            return Err(ErrorCode::INVALID_REQUEST.because(why));
        }

        let mut plan =
            MirrorPlan { source_cluster: layout.cluster_id.clone(), point, ..MirrorPlan::default() };
        let (mut names, mut on_both) = (Vec::new(), Vec::new());
        for (name, theirs) in
            layout.topics.iter().filter(|(name, theirs)| selection.takes_topic(name, theirs))
        {
            let ours = image.topics_by_name.get(name);
            match ours.map(|ours| (ours, Relation::of(ours, theirs, &request.name, &layout.cluster_id))) {
                None | Some((_, Relation::Copy)) => {}
                Some((ours, _)) if client.is_none() => plan.conflicts.push(format!(
                    "this cluster has a topic {} already; leave it out with --topics, or delete it here",
                    ours.name
                )),
                Some((ours, _)) if request.is_failback => on_both.push(ours.clone()),
                Some((_, Relation::FormerCopy)) => plan.conflicts.push(format!(
                    "topic {name} was promoted here; to make it a copy again use --failback, or leave it out with --topics"
                )),
                Some((ours, Relation::Stranger)) => plan.conflicts.push(ApiError::from(topics::name_is_taken(ours)).message),
            }
            names.push(name.clone());
        }
        if let Some(client) = client.filter(|_| request.is_failback) {
            failback::plan(client, &layout, &self.host, &on_both, &mut plan).await?;
        }

        let sizes = source.sizes(&layout).await;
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
            let access = source.access(replicas.config().security.acls.is_enforced).await?;
            (plan.acls, plan.quotas) = (access.acls.len() as u32, access.quotas.len() as u32);
            plan.users = BTreeSet::from_iter(access.credentials.keys().map(|(user, _)| user)).len() as u32;
            plan.omissions.extend(access.omissions);
            let only_here =
                image.access.acls.iter().filter(|acl| request.is_failback && !access.acls.contains(acl));
            plan.omissions.extend(
                only_here.map(|acl| format!("the absence of the ACL {acl}, which only this cluster has")),
            );
        }
        match &source {
            Source::Cluster(client) => plan.omissions.extend(missing_users(client, &image).await),
            Source::Bucket(backup) => {
                let point = backup.point().await?;
                let uncovered = point.stored.uncovered.iter().filter(|it| selection.takes_name(&it.topic));
                plan.omissions.extend(uncovered.map(|it| format!("topic {}, because {}", it.topic, it.why)));
            }
        }
        plan.omissions.truncate(MAX_LINES);
        plan.conflicts.truncate(MAX_LINES);
        Ok(plan)
    }

    /// For a bucket, also chooses the restore point.
    async fn open(&self, request: &PlanMirrorRequest) -> Result<(Source, PointId), Trouble> {
        if request.settings.bucket.is_empty() {
            let client = Client::new(&self.host.platform, &request.settings, None)?;
            return Ok((Source::Cluster(client.into()), PointId::default()));
        }
        let backup = Backup::new(&self.host, &request.settings, None)?;
        let point = backup.find_point(Some(request.until_ms).filter(|&ms| ms >= 0)).await?;
        backup.load(point).await?;
        Ok((Source::Bucket(backup.into()), point))
    }
}

async fn missing_users(source: &Client, image: &Image) -> Vec<String> {
    // An old source, or one that hides its users, cannot be asked.
    let users =
        source.cluster.call_any(&DescribeUserScramCredentialsRequest::default()).await.unwrap_or_default();
    let missing = users
        .results
        .into_iter()
        .filter(|it| !image.access.credentials.keys().any(|(known, _)| *known == it.user));
    missing.map(|it| format!("the SCRAM password of user {:?}; see `highwater users set`", it.user)).collect()
}
