//! A node's static configuration, which is read at start-up.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use wire::platform::Address;
use wire::{NodeId, Uuid};

use super::catalog::{self, RACK_AWARE_SELECTOR};
use super::kind::{Kind, items};
use super::listeners::{self, ListenerConfig, Topology};
use super::sources::{Read, Report};
use super::transactions::TransactionConfig;
use super::values::Values;
use super::{
    CleanerConfig, ClusterId, ConnectionLimits, GroupConfig, HttpConfig, SecurityConfig, Settings,
    ShareConfig, Sources, StallConfig, Surroundings, TieringConfig, environment,
};

/// docs/configuration.md says what each setting means.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeConfig {
    /// The version of this program. The binary appends the commit hash, so that a new commit does not
    /// recompile the libraries.
    pub release: &'static str,
    pub node_id: NodeId,
    pub is_broker: bool,
    pub is_controller: bool,
    pub cluster_id: Option<ClusterId>,
    pub may_found_cluster: bool,
    pub rack: Option<String>,
    /// Among the controller listeners, the listener that other nodes use comes first.
    pub listeners: Vec<ListenerConfig>,
    pub inter_broker_listener: String,
    pub http: Option<HttpConfig>,
    pub controller_listener: String,
    /// This and `quorum_bootstrap` are never both empty.
    pub voters: BTreeMap<NodeId, Address>,
    pub quorum_bootstrap: Vec<Address>,
    /// Never empty.
    pub log_dirs: Vec<PathBuf>,
    pub metadata_dir: PathBuf,
    /// `None` unless set explicitly.
    pub worker_threads: Option<usize>,
    pub retention_check_interval: Duration,
    /// As the node's file has it. `CleanerConfig::with` adds the changes at run time.
    pub cleaner: CleanerConfig,
    pub scrub_interval: Duration,
    pub set_aside_bytes: u64,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub election_timeout: Duration,
    /// Metadata batches between snapshots.
    pub snapshot_interval_records: u64,
    pub replica_lag_time_max: Duration,
    pub stall: StallConfig,
    pub replica_fetch_wait_max: Duration,
    /// The cap of a growing back-off.
    pub replica_fetch_backoff: Duration,
    /// For each partition.
    pub replica_fetch_max_bytes: usize,
    pub replica_fetch_response_max_bytes: usize,
    pub replica_fetch_min_bytes: usize,
    pub replica_socket_timeout: Duration,
    pub high_watermark_checkpoint_interval: Duration,
    pub follower_reads: bool,
    pub auto_leader_rebalance: bool,
    pub leader_imbalance_check_interval: Duration,
    pub controlled_shutdown: bool,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    /// `None` unless set explicitly.
    pub num_partitions: Option<i32>,
    /// `None` unless set explicitly.
    pub default_replication_factor: Option<i16>,
    /// `None` unless set explicitly.
    pub offsets_replication_factor: Option<i16>,
    pub groups: GroupConfig,
    pub share: ShareConfig,
    pub transactions: TransactionConfig,
    /// `None` if tiered storage is off, and on a controller that lacks the bucket's settings.
    pub tiering: Option<TieringConfig>,
    /// For one call to a bucket, which a mirror can have even if the node has none.
    pub bucket_timeout: Duration,
    pub security: SecurityConfig,
    pub limits: ConnectionLimits,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    pub producer_id_expiration: Duration,
    pub max_partitions_per_describe: usize,
    /// Every known setting that was set explicitly, except secrets and per-listener overrides. A value from a
    /// config provider appears as its `${...}` reference.
    pub explicit: Settings,
}

/// Everything that is wrong with a node's settings.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    pub problems: Vec<String>,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.problems[..] {
            [only] => f.write_str(only),
            all => write!(f, "the settings have {} problems:\n  {}", all.len(), all.join("\n  ")),
        }
    }
}

impl NodeConfig {
    /// Reads and validates the settings. Also returns notes for the log, one line each.
    pub fn load(sources: &Sources) -> Result<(Self, Vec<String>), ConfigError> {
        let mut report = Report::default();
        let Read { settings, references, providers } =
            sources.read(&mut report).map_err(|error| ConfigError { problems: vec![error] })?;
        let values = Values(&settings);

        // If the roles or the node id were refused, their defaults stand in, and conflicts with those
        // defaults would mislead.
        let mut conflicts = Vec::new();
        let is_in_container = environment::is_in_container(&sources.surroundings);
        let topology = listeners::topology(values, is_in_container, &mut report.notes, &mut conflicts);
        if !report.refused.iter().any(|name| ["process.roles", "node.id", "broker.id"].contains(name)) {
            report.errors.append(&mut conflicts);
        }
        check_timeouts(values, &mut report);

        let mut config = Self::assemble(values, topology, &sources.surroundings, &mut report);
        for (name, shown) in references {
            config.explicit.entry(name).and_modify(|value| *value = shown);
        }
        report.notes.iter_mut().chain(&mut report.errors).for_each(|it| providers.conceal(it));
        if report.errors.is_empty() {
            Ok((config, report.notes))
        } else {
            Err(ConfigError { problems: report.errors })
        }
    }

    /// Holds the quorum's files.
    pub fn metadata_folder(&self) -> PathBuf {
        self.metadata_dir.join("metadata")
    }

    /// Where to look for the metadata quorum.
    pub fn quorum_seeds(&self) -> Vec<Address> {
        if self.voters.is_empty() {
            self.quorum_bootstrap.clone()
        } else {
            self.voters.values().cloned().collect()
        }
    }

    /// How long a broker may send no heartbeat before the quick rule counts it as silent.
    pub fn longest_silence(&self) -> Duration {
        self.heartbeat_interval + self.stall.limit
    }

    pub fn cluster_uuid(&self) -> Option<Uuid> {
        self.cluster_id.as_ref().map(|it| it.uuid)
    }

    fn assemble(
        values: Values,
        topology: Topology,
        surroundings: &Surroundings,
        report: &mut Report,
    ) -> Self {
        let log_dirs = log_dirs(values, &mut report.errors);
        let metadata_dir = values.explicit("metadata.log.dir").or_else(|| log_dirs.first().cloned());
        // After an earlier error, drop these errors: a setting may seem missing only because its
        // value was refused.
        let mut unasked = Vec::new();
        let errors = if report.errors.is_empty() { &mut report.errors } else { &mut unasked };
        let security = SecurityConfig::read(values, &topology, errors);
        let tiering = TieringConfig::read(values, topology.is_broker, surroundings);
        let tiering = tiering.map_err(|why| errors.push(why)).unwrap_or_default();
        let is_public =
            |name: &String| catalog::node_setting(name).is_some_and(|it| it.kind != Kind::Password);
        Self {
            release: env!("CARGO_PKG_VERSION"),
            node_id: topology.node_id,
            is_broker: topology.is_broker,
            is_controller: topology.is_controller,
            cluster_id: values
                .explicit("cluster.id")
                .and_then(|it| ClusterId::new(it).map_err(|why| report.errors.push(why)).ok()),
            may_found_cluster: values.get("auto.create.cluster.enable"),
            rack: values.explicit("broker.rack"),
            listeners: topology.listeners,
            inter_broker_listener: topology.inter_broker_listener,
            http: HttpConfig::read(values, &mut report.errors),
            controller_listener: topology.controller_listener,
            voters: topology.voters,
            quorum_bootstrap: topology.quorum_bootstrap,
            log_dirs,
            metadata_dir: metadata_dir.unwrap_or_default(),
            worker_threads: values.explicit("num.worker.threads"),
            retention_check_interval: values.duration("log.retention.check.interval.ms"),
            cleaner: CleanerConfig::read(values),
            scrub_interval: values.duration("log.scrub.interval.ms"),
            set_aside_bytes: values.get("log.set.aside.max.bytes"),
            heartbeat_interval: values.duration("broker.heartbeat.interval.ms"),
            session_timeout: values.duration("broker.session.timeout.ms"),
            election_timeout: values.duration("controller.quorum.election.timeout.ms"),
            snapshot_interval_records: values.get("metadata.log.max.batches.between.snapshots"),
            replica_lag_time_max: values.duration("replica.lag.time.max.ms"),
            stall: StallConfig::read(values),
            replica_fetch_wait_max: values.duration("replica.fetch.wait.max.ms"),
            replica_fetch_backoff: values.duration("replica.fetch.backoff.ms"),
            replica_fetch_max_bytes: values.get("replica.fetch.max.bytes"),
            replica_fetch_response_max_bytes: values.get("replica.fetch.response.max.bytes"),
            replica_fetch_min_bytes: values.get("replica.fetch.min.bytes"),
            replica_socket_timeout: values.duration("replica.socket.timeout.ms"),
            high_watermark_checkpoint_interval: values
                .duration("replica.high.watermark.checkpoint.interval.ms"),
            follower_reads: values.text("replica.selector.class") == RACK_AWARE_SELECTOR,
            auto_leader_rebalance: values.get("auto.leader.rebalance.enable"),
            leader_imbalance_check_interval: values.duration("leader.imbalance.check.interval.seconds"),
            controlled_shutdown: values.get("controlled.shutdown.enable"),
            auto_create_topics: values.get("auto.create.topics.enable"),
            delete_topic_enable: values.get("delete.topic.enable"),
            num_partitions: values.explicit("num.partitions"),
            default_replication_factor: values.explicit("default.replication.factor"),
            offsets_replication_factor: values.explicit("offsets.topic.replication.factor"),
            groups: GroupConfig::read(values),
            share: ShareConfig::read(values),
            transactions: TransactionConfig::read(values),
            tiering,
            bucket_timeout: values.duration("remote.storage.request.timeout.ms"),
            security,
            limits: ConnectionLimits::read(values, &mut report.errors),
            fetch_max_bytes: values.get("fetch.max.bytes"),
            fetch_session_slots: values.get("max.incremental.fetch.session.cache.slots"),
            producer_id_expiration: values.duration("producer.id.expiration.ms"),
            max_partitions_per_describe: values.get("max.request.partition.size.limit"),
            explicit: values.0.clone().into_iter().filter(|(name, _)| is_public(name)).collect(),
        }
    }
}

fn check_timeouts(values: Values, report: &mut Report) {
    for (shorter, longer, consequence) in [
        ("broker.heartbeat.interval.ms", "broker.session.timeout.ms", "healthy brokers would be fenced"),
        ("replica.fetch.wait.max.ms", "replica.lag.time.max.ms", "idle followers would leave the ISR"),
        ("replica.fetch.wait.max.ms", "replica.socket.timeout.ms", "idle followers would time out"),
        (
            "group.consumer.heartbeat.interval.ms",
            "group.consumer.session.timeout.ms",
            "consumers would time out",
        ),
        ("group.share.heartbeat.interval.ms", "group.share.session.timeout.ms", "workers would time out"),
        ("group.min.session.timeout.ms", "group.max.session.timeout.ms", "hardly any consumer could join"),
    ] {
        let is_refused = report.refused.contains(&shorter) || report.refused.contains(&longer);
        let (short, long) = (values.get::<i64>(shorter), values.get::<i64>(longer));
        if short >= long && !is_refused {
            report.errors.push(format!(
                "{shorter} ({short}) is not below {longer} ({long}), so {consequence}; lower the first or \
                 raise the second"
            ));
        }
    }
}

fn log_dirs(values: Values, errors: &mut Vec<String>) -> Vec<PathBuf> {
    let name = if values.is_set("log.dirs") { "log.dirs" } else { "log.dir" };
    let dirs: Vec<PathBuf> = items(values.text(name)).map(PathBuf::from).collect();
    if dirs.is_empty() {
        errors.push(format!("{name} names no directory; give at least one"));
    }
    let plain = |dir: &Path| dir.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>();
    for (index, dir) in dirs.iter().enumerate() {
        if dirs[..index].iter().any(|earlier| plain(earlier) == plain(dir)) {
            errors.push(format!("{name} names {} twice; remove one", dir.display()));
        }
    }
    dirs
}
