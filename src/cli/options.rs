//! The flags that commands share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError, OnKafka, Secured, Topic};
use cluster::config::{self, ClientFile, ClientSecurity, Login, Surroundings};
use wire::inspect::{SummaryRequest, SummaryResponse};
use wire::platform::{Address, Network, Platform, os};
use wire::{ErrorCode, Request};

use super::{Context, Failure, Outcome, output};
use crate::dev;

pub const BOOTSTRAP_VARIABLE: &str = "HIGHWATER_BOOTSTRAP_SERVER";

#[derive(clap::Args)]
#[command(next_help_heading = "Client options")]
pub struct Client {
    /// Brokers to ask first, separated by commas [default: HIGHWATER_BOOTSTRAP_SERVER, those in --command-config, those
    /// of a running `dev`, or localhost:9092]
    #[arg(long, global = true, value_name = "HOST:PORT", value_delimiter = ',')]
    #[arg(value_parser = broker_address)]
    bootstrap_server: Vec<Address>,

    /// A Kafka or librdkafka client's properties file, with its TLS and SASL settings
    #[arg(long, global = true, env = "HIGHWATER_COMMAND_CONFIG", value_name = "FILE")]
    command_config: Option<PathBuf>,

    /// How long to keep trying an operation
    #[arg(long, global = true, default_value = "30s", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,

    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Client {
    /// If the cluster is Apache Kafka, every request fails and says so.
    pub fn cluster(&self) -> Outcome<Cluster> {
        self.connect(OnKafka::Refuse)
    }

    /// For a command that also works against Apache Kafka. Highwater's own requests still fail there.
    pub fn cluster_or_kafka(&self) -> Outcome<Cluster> {
        self.connect(OnKafka::Adapt)
    }

    /// `None` if a certificate or a token names the user, so that only the broker knows the principal.
    pub fn principal(&self) -> Option<String> {
        let Some(path) = &self.command_config else { return Some("User:ANONYMOUS".into()) };
        let file = ClientFile::read(&os::read_small_file(path).ok()?, &surroundings()).ok()?;
        match file.security {
            ClientSecurity { login: Some(Login::Password { user, .. }), .. } => Some(format!("User:{user}")),
            ClientSecurity { login: None, tls: None } => Some("User:ANONYMOUS".into()),
            _ => None,
        }
    }

    fn connect(&self, on_kafka: OnKafka) -> Outcome<Cluster> {
        let in_file = self.command_config.as_deref().map(read_command_config).transpose()?;
        let (in_file, network) = in_file.unwrap_or_else(|| (Vec::new(), os::platform().network));
        let bootstrap = match self.bootstrap_server.is_empty() {
            true => default_bootstrap(in_file)?,
            false => self.bootstrap_server.clone(),
        };
        Ok(Cluster::new(network, bootstrap, self.timeout).on_kafka(on_kafka))
    }

    /// Prints a result in the form that was asked for.
    pub fn print(&self, json: &impl serde::Serialize, text: impl std::fmt::Display) -> Outcome {
        if self.json { output::json(json) } else { output::line(text) }
    }
}

/// A variable that is left over from other work must not send a file's commands and password to another cluster.
fn default_bootstrap(in_file: Vec<Address>) -> Outcome<Vec<Address>> {
    let Some(variable) = std::env::var_os(BOOTSTRAP_VARIABLE).filter(|it| !it.is_empty()) else {
        return Ok(if in_file.is_empty() { dev::default_brokers() } else { in_file });
    };
    let parsed: Result<Vec<_>, _> = variable.to_string_lossy().split(',').map(broker_address).collect();
    let in_variable = parsed.map_err(|problem| Failure::usage(format!("{BOOTSTRAP_VARIABLE}: {problem}")))?;
    match in_file.first() {
        Some(first) if !in_file.iter().any(|it| in_variable.contains(it)) => Err(Failure::usage(format!(
            "{BOOTSTRAP_VARIABLE} names {}, and the --command-config file names {first}, which may be another \
             cluster; unset the variable, or choose with --bootstrap-server",
            in_variable[0]
        ))),
        _ => Ok(in_variable),
    }
}

/// Returns the file's bootstrap servers, and a network that uses the file's TLS and SASL settings.
fn read_command_config(path: &Path) -> Outcome<(Vec<Address>, Arc<dyn Network>)> {
    let (bootstrap, security) = read_client_file(path, "--command-config")?;
    let Platform { network, host, .. } = os::platform();
    let secured = Secured::new(network, host, security);
    Ok((
        bootstrap,
        Arc::new(secured.map_err(|problem| Failure::usage(format!("{}: {problem}", path.display())))?),
    ))
}

pub fn read_client_file(path: &Path, flag: &str) -> Outcome<(Vec<Address>, ClientSecurity)> {
    let file = path.display();
    let bytes = os::read_small_file(path).context(format!("cannot read {file}, given as {flag}"))?;
    let wrong = |problem: String| Failure::usage(format!("{file}: {problem}"));
    let ClientFile { bootstrap_servers, security, notes } =
        ClientFile::read(&bytes, &surroundings()).map_err(wrong)?;
    notes.iter().for_each(|note| output::note(format!("{file}: {note}")));
    let servers = bootstrap_servers.iter().flat_map(|it| it.split(',')).filter(|it| !it.trim().is_empty());
    Ok((servers.map(broker_address).collect::<Result<_, _>>().map_err(wrong)?, security))
}

pub fn surroundings() -> Surroundings {
    // `env::vars` panics on any variable that is not UTF-8, ours or not.
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let environment = std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
    Surroundings { environment, read_file: Some(os::read_small_file) }
}

fn broker_address(text: &str) -> Result<Address, String> {
    // Kafka's clients allow a listener's name in front.
    let address: Address = text.split_once("://").map_or(text, |(_, rest)| rest).trim().parse()?;
    Ok(if address.host.is_empty() { Address::new("localhost", address.port) } else { address })
}

pub fn duration(text: &str) -> Result<Duration, String> {
    // Requests carry the timeout in milliseconds, as an `i32`.
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 24 * 3600);
    let duration = config::parse_duration(text).ok().filter(|duration| allowed.contains(duration));
    duration.ok_or_else(|| "give a time with its unit, from 1ms to 24days, such as 30s".into())
}

/// A duration or a size becomes a plain number.
pub fn setting(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = pair.ok_or("write it as name=value, such as min.insync.replicas=2")?;
    Ok((name.trim().into(), config::without_unit(name.trim(), value)?))
}

pub fn topic_or_partition(text: &str) -> Result<(String, Option<i32>), String> {
    let Some((topic, index)) = text.split_once(':') else { return Ok((text.into(), None)) };
    let index = index.parse().ok().filter(|&it| it >= 0).ok_or("write a partition as orders:0")?;
    Ok((topic.into(), Some(index)))
}

/// Looks a topic up. A missing topic is the inner error, and is not retried.
pub async fn find_topic(cluster: &Cluster, name: &str) -> Outcome<Result<Topic, Failure>> {
    let found = cluster.retry(async || match cluster.topic(name, false).await {
        Err(ClusterError::Refused(error)) if error.code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
            Ok(Err(error.into()))
        }
        found => found.map(Ok),
    });
    Ok(found.await?)
}

pub fn check_partition(topic: &Topic, index: Option<i32>) -> Outcome {
    let (name, last) = (&topic.name, topic.partitions.len() as i32 - 1);
    match index {
        Some(index) if index > last => Err(Failure::refused(format!(
            "there is no partition {name}:{index}; give --partition a number from 0 to {last}"
        ))),
        _ => Ok(()),
    }
}

/// Sends a change only once, because a retry could fail if the first attempt has succeeded.
pub async fn change<R: Request>(cluster: &Cluster, request: &R) -> Outcome<R::Response> {
    let sent = cluster.retry(async || cluster.call_once(request).await).await?;
    let response = sent.map_err(|error| {
        Failure::unreachable(format!("the change may or may not have been made: {error}"))
    })?;
    await_spread(cluster).await;
    Ok(response)
}

/// Waits a while for every broker to have a change, so that a script's next command finds a new user or ACL.
pub async fn await_spread(cluster: &Cluster) {
    _ = tokio::time::timeout(Cluster::QUIET, await_every_broker(cluster)).await;
}

async fn await_every_broker(cluster: &Cluster) -> Result<(), ClusterError> {
    let first = cluster.call_any(&SummaryRequest::default()).await?;
    for (broker, _) in first.brokers {
        let is_behind = |it: SummaryResponse| !it.error_code.is_error() && it.version < first.version;
        while cluster.call(broker, &SummaryRequest::default(), Duration::ZERO).await.is_ok_and(is_behind) {
            tokio::time::sleep(Cluster::PAUSE / 10).await;
        }
    }
    Ok(())
}

pub fn verdict(code: ErrorCode, message: Option<String>) -> Outcome {
    match code {
        ErrorCode::NONE => Ok(()),
        _ => Err(code.because(message.unwrap_or_else(|| "the broker refused".into())).into()),
    }
}
