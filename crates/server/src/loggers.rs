//! The log levels of this process, which can change while it runs (KIP-412). A restart forgets the changes.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;

pub const ROOT: &str = "root";

/// Each logger's name, and the modules that it covers.
const LOGGERS: [(&str, &str); 13] = [
    (ROOT, "highwater"),
    ("api", "highwater_server::api"),
    ("controller", "highwater_control::controller"),
    ("coordinator", "highwater_broker::coordinator"),
    ("membership", "highwater_cluster::membership"),
    ("mirror", "highwater_broker::mirror"),
    ("node", "highwater_server::node"),
    ("quorum", "highwater_control::quorum"),
    ("replication", "highwater_broker::replication"),
    ("security", "highwater_cluster::security"),
    ("share", "highwater_broker::share"),
    ("storage", "highwater_log"),
    ("tiering", "highwater_broker::tiering"),
];

/// Under Kafka's names. Highwater logs nothing above ERROR, so FATAL shows errors too.
const LEVELS: [Level; 7] = [
    Level("OFF", LevelFilter::OFF),
    Level("ERROR", LevelFilter::ERROR),
    Level("FATAL", LevelFilter::ERROR),
    Level("WARN", LevelFilter::WARN),
    Level("INFO", LevelFilter::INFO),
    Level("DEBUG", LevelFilter::DEBUG),
    Level("TRACE", LevelFilter::TRACE),
];

#[derive(Clone, Copy, Debug)]
pub struct Level(&'static str, LevelFilter);

impl Level {
    pub fn named(name: &str) -> Result<Self, String> {
        let found = LEVELS.into_iter().find(|level| level.0.eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| format!("{name:?} is no log level; use ERROR, WARN, INFO, DEBUG or TRACE"))
    }

    pub fn name(self) -> &'static str {
        self.0
    }
}

/// Takes the level for each prefix of a module's path.
type Apply = Box<dyn Fn(Vec<(&'static str, LevelFilter)>) + Send>;

struct State {
    /// A logger without a level of its own follows the root.
    levels: BTreeMap<&'static str, Level>,
    apply: Option<Apply>,
}

/// Global, as the log is.
static STATE: Mutex<State> = Mutex::new(State { levels: BTreeMap::new(), apply: None });

/// `apply` is called after each change.
pub fn install(root: LevelFilter, apply: impl Fn(Vec<(&'static str, LevelFilter)>) + Send + 'static) {
    let root = LEVELS.into_iter().find(|level| level.1 == root).expect("every filter has a name");
    *STATE.lock() = State { levels: [(ROOT, root)].into(), apply: Some(Box::new(apply)) };
}

pub fn named(name: &str) -> Result<&'static str, String> {
    let names = LOGGERS.map(|(name, _)| name);
    let found = names.into_iter().find(|known| *known == name);
    found.ok_or_else(|| format!("there is no logger {name:?}; use one of {}", names.join(", ")))
}

/// Every logger, with the level that applies to it.
pub fn describe() -> Vec<(&'static str, Level)> {
    let levels = &STATE.lock().levels;
    let root = levels.get(ROOT).copied().unwrap_or(LEVELS[0]);
    LOGGERS.map(|(name, _)| (name, levels.get(name).copied().unwrap_or(root))).into()
}

/// With `None`, the logger follows the root again.
pub fn change(edits: &[(&'static str, Option<Level>)]) {
    let State { levels, apply } = &mut *STATE.lock();
    for &(name, level) in edits {
        match level {
            Some(level) => levels.insert(name, level),
            None => levels.remove(name),
        };
    }
    let targets = LOGGERS.into_iter().filter_map(|(name, modules)| Some((modules, levels.get(name)?.1)));
    if let Some(apply) = apply {
        apply(targets.collect());
    }
}
