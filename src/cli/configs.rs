//! Kafka's requests for the settings of many topics at once.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError};
use cluster::config::Settings;
use wire::kafka::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult, DescribeConfigsResult,
    IncrementalAlterConfigsResource, IncrementalAlterableConfig,
};
use wire::{ApiError, ErrorCode, NodeId};

pub const TOPIC: i8 = wire::kafka::TOPIC_RESOURCE;
/// With an empty name, the defaults of all brokers.
pub const BROKER: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;
/// Keeps a response at a few megabytes.
const DESCRIBED_AT_ONCE: usize = 1000;

pub type Described = Result<Vec<DescribeConfigsResourceResult>, ApiError>;

/// Changes of one resource's settings. `None` unsets a setting.
#[derive(Clone, Default)]
pub struct Edits(pub Vec<(String, Option<String>)>);

impl Edits {
    pub fn of_flags(set: &[(String, String)], unset: &[String]) -> Self {
        let set = set.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
        Self(set.chain(unset.iter().map(|name| (name.clone(), None))).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// The names that get a value.
    pub fn set_names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| name.as_str())
    }

    pub fn apply_to(&self, settings: &mut Settings) {
        for (name, value) in &self.0 {
            match value {
                Some(value) => settings.insert(name.clone(), value.clone()),
                None => settings.remove(name),
            };
        }
    }

    pub fn resource(&self, resource_type: i8, name: &str) -> IncrementalAlterConfigsResource {
        let configs = self.0.iter().map(|(name, value)| IncrementalAlterableConfig {
            name: name.clone(),
            config_operation: if value.is_some() { SET } else { DELETE },
            value: value.clone(),
        });
        IncrementalAlterConfigsResource {
            resource_type,
            resource_name: name.into(),
            configs: configs.collect(),
        }
    }
}

/// Asks `broker`, or any broker, without retries. With no `keys`, asks for every setting.
pub async fn describe(
    cluster: &Cluster,
    broker: Option<NodeId>,
    resource_type: i8,
    names: &[&str],
    keys: &[&str],
) -> Result<BTreeMap<String, Described>, ClusterError> {
    let mut all = BTreeMap::new();
    for names in names.chunks(DESCRIBED_AT_ONCE) {
        let resources = names.iter().map(|&name| DescribeConfigsResource {
            resource_type,
            resource_name: name.into(),
            configuration_keys: (!keys.is_empty()).then(|| keys.iter().map(|&key| key.into()).collect()),
        });
        let request = DescribeConfigsRequest {
            resources: resources.collect(),
            include_synonyms: true,
            ..Default::default()
        };
        let response = match broker {
            Some(broker) => cluster.call(broker, &request, Duration::ZERO).await?,
            None => cluster.call_any(&request).await?,
        };
        all.extend(response.results.into_iter().map(|result| (result.resource_name.clone(), judge(result))));
    }
    Ok(all)
}

fn judge(result: DescribeConfigsResult) -> Described {
    let whose = if result.resource_type == TOPIC {
        format!("topic {}", result.resource_name)
    } else {
        "the cluster".into()
    };
    match result.error_code {
        ErrorCode::NONE => Ok(result.configs),
        code => Err(code.because(format!("the settings of {whose} cannot be read"))),
    }
}

pub fn value_of<'a>(described: &'a [DescribeConfigsResourceResult], name: &str) -> Option<&'a str> {
    described.iter().find(|setting| setting.name == name)?.value.as_deref()
}
