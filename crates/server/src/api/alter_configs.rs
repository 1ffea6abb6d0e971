//! AlterConfigs, which replaces a resource's settings, and IncrementalAlterConfigs, which edits them.

use std::sync::Arc;

use wire::kafka::{
    AlterConfigsRequest, AlterConfigsResourceResponse, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResource, IncrementalAlterConfigsResponse, IncrementalAlterableConfig,
};
use wire::peer::{Change, Configuration, Edit, Subject};
use wire::{ApiError, ErrorCode, NodeId};

use super::broker::{ADMIN_TIMEOUT_MS, refuse_repeats};
use super::broker_loggers::{self, BROKER_LOGGER};
use super::{Broker, Caller, Handler, Reply};

pub const TOPIC: i8 = 2;
const BROKER: i8 = 4;
pub const GROUP: i8 = 32;
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl Handler<Broker> for AlterConfigsRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<AlterConfigsResponse> {
        let resources = self.resources.into_iter().map(|resource| IncrementalAlterConfigsResource {
            resource_type: resource.resource_type,
            resource_name: resource.resource_name,
            configs: (resource.configs.into_iter())
                .map(|it| IncrementalAlterableConfig {
                    name: it.name,
                    config_operation: SET,
                    value: it.value,
                })
                .collect(),
        });
        let responses = alter(broker, caller, resources.collect(), true, self.validate_only).await;
        Reply::Now(AlterConfigsResponse { responses, ..AlterConfigsResponse::default() })
    }
}

impl Handler<Broker> for IncrementalAlterConfigsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<IncrementalAlterConfigsResponse> {
        let responses = alter(broker, caller, self.resources, false, self.validate_only).await;
        Reply::Now(IncrementalAlterConfigsResponse {
            responses,
            ..IncrementalAlterConfigsResponse::default()
        })
    }
}

async fn alter(
    broker: &Broker,
    caller: &Caller,
    resources: Vec<IncrementalAlterConfigsResource>,
    replaces_all: bool,
    validate_only: bool,
) -> Vec<AlterConfigsResourceResponse> {
    let once = refuse_repeats(resources.iter().map(|it| (it.resource_type, &it.resource_name)));
    // Log levels are the broker's own affair. As in Kafka, only IncrementalAlterConfigs changes them.
    let is_logger = |it: &IncrementalAlterConfigsResource| it.resource_type == BROKER_LOGGER && !replaces_all;
    let changes = resources.iter().filter(|it| !is_logger(it)).map(|resource| {
        once(&(resource.resource_type, &resource.resource_name))?;
        let once = refuse_repeats(resource.configs.iter().map(|it| &it.name));
        let edits =
            resource.configs.iter().map(|it| once(&&it.name).and_then(|()| Ok((it.name.clone(), edit(it)?))));
        let subject = subject(resource.resource_type, &resource.resource_name)?;
        for config in
            resource.configs.iter().filter(|it| resource.resource_type == GROUP && it.config_operation == SET)
        {
            let checked =
                broker.config.share.check_setting(&config.name, config.value.as_deref().unwrap_or_default());
            checked.map_err(|why| ErrorCode::INVALID_CONFIG.because(why))?;
        }
        Ok(Change::Configure(Configuration {
            subject,
            replaces_all,
            edits: edits.collect::<Result<_, _>>()?,
        }))
    });
    let mut outcomes =
        broker.administer(caller, changes.collect(), validate_only, ADMIN_TIMEOUT_MS).await.into_iter();
    let responses = resources.iter().map(|resource| {
        let (error_code, error_message) = if is_logger(resource) {
            let once = once(&(resource.resource_type, &resource.resource_name));
            ApiError::fields(
                &once.and_then(|()| broker_loggers::alter(broker, caller, resource, validate_only)),
            )
        } else {
            let outcome = outcomes.next().expect("each change has an outcome");
            (outcome.error_code, outcome.message())
        };
        let (resource_type, resource_name) = (resource.resource_type, resource.resource_name.clone());
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    });
    responses.collect()
}

pub fn edit(config: &IncrementalAlterableConfig) -> Result<Edit, ApiError> {
    let invalid = |why| Err(ErrorCode::INVALID_REQUEST.because(format!("{} {why}", config.name)));
    match (config.config_operation, config.value.clone()) {
        (DELETE, _) => Ok(Edit::Delete),
        (SET, Some(value)) => Ok(Edit::Set(value)),
        (APPEND, Some(items)) => Ok(Edit::Append(items)),
        (SUBTRACT, Some(items)) => Ok(Edit::Subtract(items)),
        (SET | APPEND | SUBTRACT, None) => invalid("has no value; give one, or delete the setting"),
        _ => invalid("has an operation other than set, delete, append or subtract"),
    }
}

pub fn subject(resource_type: i8, name: &str) -> Result<Subject, ApiError> {
    let invalid = |why: String| ErrorCode::INVALID_REQUEST.because(why);
    match resource_type {
        TOPIC => Ok(Subject::Topic(name.into())),
        GROUP if name.is_empty() => Err(invalid("a group needs an id".into())),
        GROUP => Ok(Subject::Group(name.into())),
        BROKER if name.is_empty() => Ok(Subject::Cluster),
        BROKER => name
            .parse()
            .map(|id| Subject::Broker(NodeId(id)))
            .map_err(|_| invalid("a broker is named by its id".into())),
        other => Err(invalid(format!(
            "only topics, brokers and groups have settings, not resources of type {other}"
        ))),
    }
}
