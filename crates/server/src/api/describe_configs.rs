use std::collections::BTreeSet;
use std::sync::Arc;

use cluster::config::{self, Described, Scope, Settings, Source};
use cluster::metadata::Image;
use wire::kafka::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult, DescribeConfigsResponse,
    DescribeConfigsResult, DescribeConfigsSynonym,
};
use wire::peer::Subject;
use wire::{ApiError, ErrorCode};

use super::alter_configs::subject;
use super::broker_loggers::{self, BROKER_LOGGER};
use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for DescribeConfigsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<DescribeConfigsResponse> {
        let image = broker.replicas.image();
        let synonym = |(name, value, source): (&str, _, Source)| DescribeConfigsSynonym {
            name: name.into(),
            value,
            source: source as i8,
        };
        let entry = |it: Described| DescribeConfigsResourceResult {
            name: it.name.into(),
            value: it.value,
            read_only: it.read_only,
            config_source: it.source as i8,
            is_sensitive: it.is_secret,
            synonyms: it.synonyms.into_iter().filter(|_| self.include_synonyms).map(synonym).collect(),
            config_type: it.kind,
            documentation: self.include_documentation.then(|| it.documentation.into()),
        };
        let mut seen = BTreeSet::new();
        let distinct = self.resources.iter().filter(|it| seen.insert(subject_key(it)));
        let results = distinct.map(|resource| {
            let described = describe(broker, &image, resource);
            let (error_code, error_message) = ApiError::fields(&described);
            let keys = resource.configuration_keys.as_deref().unwrap_or_default();
            let is_asked = |it: &Described| keys.is_empty() || keys.iter().any(|key| key == it.name);
            let configs = described.into_iter().flatten().filter(is_asked).map(entry).collect();
            let (resource_type, resource_name) = (resource.resource_type, resource.resource_name.clone());
            DescribeConfigsResult { error_code, error_message, resource_type, resource_name, configs }
        });
        Reply::Now(DescribeConfigsResponse {
            results: results.collect(),
            ..DescribeConfigsResponse::default()
        })
    }
}

/// The key by which repeats are found. A broker id has many spellings, and each would repeat a long answer.
fn subject_key(resource: &DescribeConfigsResource) -> (i8, String) {
    let name = match subject(resource.resource_type, &resource.resource_name) {
        Ok(Subject::Broker(id)) => id.to_string(),
        _ => resource.resource_name.clone(),
    };
    (resource.resource_type, name)
}

fn describe(
    broker: &Broker,
    image: &Image,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, ApiError> {
    if resource.resource_type == BROKER_LOGGER {
        return broker_loggers::describe(broker, &resource.resource_name);
    }
    let (me, none) = (broker.config.node_id, Settings::new());
    match subject(resource.resource_type, &resource.resource_name)? {
        Subject::Topic(name) => {
            let (_, first) = image.partition_named(&name, 0)?;
            Ok(topic_settings(broker, image, &image.topics_by_name[&name].settings, first.min_isr))
        }
        Subject::Broker(id) if id == me => {
            Ok(config::describe(Scope::Broker, &image.layers(&none, Some(me), &broker.config.explicit)))
        }
        Subject::Broker(id) => {
            Err(ErrorCode::INVALID_REQUEST.because(format!("this is broker {me}; ask broker {id}")))
        }
        Subject::Group(id) => Ok(config::describe(
            Scope::Group,
            &image.layers(image.group_settings(&id), None, &broker.config.explicit),
        )),
        Subject::Cluster => {
            let all = config::describe(Scope::Broker, &image.layers(&none, None, &none));
            Ok(all.into_iter().filter(|it| it.source == Source::Cluster).collect())
        }
    }
}

/// A topic's settings. Unless `min.insync.replicas` was set dynamically, it shows the controller's `min_isr`.
pub fn topic_settings(broker: &Broker, image: &Image, settings: &Settings, min_isr: u16) -> Vec<Described> {
    let mut all = config::describe(
        Scope::Topic,
        &image.layers(settings, Some(broker.config.node_id), &broker.config.explicit),
    );
    let is_chosen = |it: &&mut Described| {
        it.name == "min.insync.replicas" && matches!(it.source, Source::Node | Source::Default)
    };
    if let Some(setting) = all.iter_mut().find(is_chosen) {
        setting.value = Some(min_isr.to_string());
        setting.synonyms = vec![(setting.name, setting.value.clone(), setting.source)];
    }
    all
}
