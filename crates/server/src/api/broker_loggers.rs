//! The settings of the resource type BROKER_LOGGER. Each broker answers only for itself.

use cluster::config::{Described, Source};
use wire::kafka::{IncrementalAlterConfigsResource, IncrementalAlterableConfig};
use wire::peer::Edit;
use wire::{ApiError, ErrorCode};

use super::alter_configs::edit;
use super::broker::refuse_repeats;
use super::{Broker, Caller};
use crate::loggers::{self, Level, ROOT};

pub const BROKER_LOGGER: i8 = 8;
/// Kafka's number for the type of a setting.
const STRING: i8 = 2;

fn check_is_own(broker: &Broker, name: &str) -> Result<(), ApiError> {
    let me = broker.config.node_id;
    let why = match name.parse::<i32>() {
        _ if name == me.to_string() => return Ok(()),
        Ok(id) if id != me.0 => format!("this is broker {me}; ask broker {id}"),
        _ => "a broker is named by its id".into(),
    };
    Err(ErrorCode::INVALID_REQUEST.because(why))
}

pub fn describe(broker: &Broker, name: &str) -> Result<Vec<Described>, ApiError> {
    check_is_own(broker, name)?;
    let describe = |(name, level): (&'static str, Level)| Described {
        name,
        value: Some(level.name().into()),
        source: Source::Logger,
        read_only: false,
        is_secret: false,
        kind: STRING,
        documentation: "How much this part of the node logs.",
        synonyms: Vec::new(),
    };
    Ok(loggers::describe().into_iter().map(describe).collect())
}

pub fn alter(
    broker: &Broker,
    caller: &Caller,
    resource: &IncrementalAlterConfigsResource,
    validate_only: bool,
) -> Result<(), ApiError> {
    check_is_own(broker, &resource.resource_name)?;
    let once = refuse_repeats(resource.configs.iter().map(|it| &it.name));
    let edits = resource.configs.iter().map(|it| once(&&it.name).and_then(|()| level_edit(it)));
    let edits = edits.collect::<Result<Vec<_>, _>>()?;
    if !validate_only {
        // Logged first, because the change may silence the audit.
        for (name, level) in &edits {
            let level = level.map_or("unset", Level::name);
            caller.audit(format_args!("did AlterConfigs on Cluster: the log level of {name} is {level}"));
        }
        loggers::change(&edits);
    }
    Ok(())
}

fn level_edit(config: &IncrementalAlterableConfig) -> Result<(&'static str, Option<Level>), ApiError> {
    let invalid = |why: String| ErrorCode::INVALID_CONFIG.because(why);
    let name = loggers::named(&config.name).map_err(invalid)?;
    let why = match edit(config)? {
        Edit::Set(level) => return Ok((name, Some(Level::named(&level).map_err(invalid)?))),
        Edit::Delete if name != ROOT => return Ok((name, None)),
        Edit::Delete => "the root logger always has a level; set it, to INFO for example",
        Edit::Append(_) | Edit::Subtract(_) => "a log level is not a list; set it instead",
    };
    Err(ErrorCode::INVALID_REQUEST.because(why))
}
