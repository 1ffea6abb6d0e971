mod cloud;
mod contract;
mod folder;
mod server;

use crate::config::{BucketConfig, NodeConfig, Sources};

/// The names lack their `remote.storage.`.
fn config(settings: &[(&str, &str)]) -> Result<BucketConfig, String> {
    let mut overrides = vec![("remote.log.storage.system.enable".into(), "true".into())];
    overrides.extend(settings.iter().map(|&(name, value)| (format!("remote.storage.{name}"), value.into())));
    let (node, _) =
        NodeConfig::load(&Sources { overrides, ..Sources::default() }).map_err(|it| it.to_string())?;
    Ok(node.tiering.expect("it is enabled").bucket)
}
