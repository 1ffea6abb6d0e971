//! The settings `log.level` and `log.level.LOGGER`. They are Kafka's broker loggers, which each broker keeps in memory.

use std::time::Duration;

use cluster::client::Cluster;
use server::loggers::ROOT;
use wire::kafka::*;
use wire::{ErrorCode, NodeId};

use super::options::verdict;
use super::{Failure, Outcome};

const BROKER_LOGGER: i8 = 8;
const SET: i8 = 0;
const DELETE: i8 = 1;
const SETTING: &str = "log.level";

/// The logger that a setting's name means, if any.
pub fn logger_of(setting: &str) -> Option<&str> {
    match setting.strip_prefix(SETTING)? {
        "" => Some(ROOT),
        rest => rest.strip_prefix('.'),
    }
}

/// Changes the levels of one broker, or of every broker that is up, and returns those brokers. Every broker checks the
/// change before the first makes it.
pub async fn change(
    cluster: &Cluster,
    node: Option<NodeId>,
    (set, unset): (&[(String, String)], &[String]),
    dry_run: bool,
) -> Outcome<Vec<NodeId>> {
    let edit = |name: &String, config_operation, value| {
        let mixed =
            || Failure::usage(format!("change {name} in a command of its own; log levels are not stored"));
        Ok(IncrementalAlterableConfig {
            name: logger_of(name).ok_or_else(mixed)?.into(),
            config_operation,
            value,
        })
    };
    let configs = (set.iter().map(|(name, level)| edit(name, SET, Some(level.to_uppercase()))))
        .chain(unset.iter().map(|name| edit(name, DELETE, None)))
        .collect::<Outcome<Vec<_>>>()?;
    let up = cluster.retry(async || cluster.metadata(Some(&[]), false).await).await?.brokers;
    let brokers = node.map_or_else(|| up.iter().map(|broker| broker.node_id).collect(), |node| vec![node]);
    for validate_only in [true, false].into_iter().filter(|&validate_only| validate_only || !dry_run) {
        for &broker in &brokers {
            let resources = vec![IncrementalAlterConfigsResource {
                resource_type: BROKER_LOGGER,
                resource_name: broker.to_string(),
                configs: configs.clone(),
            }];
            let request = IncrementalAlterConfigsRequest { resources, validate_only };
            let response = cluster.call(broker, &request, Duration::ZERO).await?;
            response.responses.into_iter().try_for_each(|it| verdict(it.error_code, it.error_message))?;
        }
    }
    Ok(brokers)
}

/// A broker's levels as settings. Unless `all` are wanted, it leaves out a root at INFO and the loggers that match the
/// root.
pub async fn describe(
    cluster: &Cluster,
    broker: NodeId,
    all: bool,
) -> Outcome<Vec<DescribeConfigsResourceResult>> {
    let (resource_type, resource_name) = (BROKER_LOGGER, broker.to_string());
    let resources = vec![DescribeConfigsResource { resource_type, resource_name, configuration_keys: None }];
    let request = DescribeConfigsRequest { resources, ..Default::default() };
    let response = cluster.retry(async || cluster.call(broker, &request, Duration::ZERO).await).await?;
    let result = response.results.into_iter().next().unwrap_or_default();
    // A broker of release 0.1.0 has no loggers.
    if result.error_code != ErrorCode::INVALID_REQUEST {
        verdict(result.error_code, result.error_message)?;
    }
    let mut levels = result.configs;
    let root = levels.iter().find(|it| it.name == ROOT).and_then(|it| it.value.clone());
    levels.retain(|it| all || it.value != root || it.name == ROOT && root.as_deref() != Some("INFO"));
    for level in &mut levels {
        level.name = if level.name == ROOT { SETTING.into() } else { format!("{SETTING}.{}", level.name) };
    }
    Ok(levels)
}
