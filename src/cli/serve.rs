//! `highwater serve`: one node.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cluster::config::{NodeConfig, Sources};
use server::node;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::oneshot;
use tracing::level_filters::LevelFilter;
use wire::platform::{Task, os};

use super::signals::{self, Signals};
use super::{Context, Failure, Outcome, logs, options, output};
use crate::dev::lab::Inside;

/// How long a node tries to stop cleanly after its parent has died. The controller is stopping too, so a
/// controlled shutdown may never finish.
const ORPHAN_GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// A Kafka server.properties. Without one, a single node runs on localhost:9092
    file: Option<PathBuf>,

    /// A setting, which overrides the file and KAFKA_* variables
    #[arg(long, alias = "override", value_name = "NAME=VALUE", value_parser = options::setting)]
    config: Vec<(String, String)>,

    /// Check the settings, and start nothing
    #[arg(long)]
    check: bool,

    /// How much to log: error, warn, info, debug or trace
    #[arg(long, env = "HIGHWATER_LOG", default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,

    /// How to write each line of the log
    #[arg(long, env = "HIGHWATER_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: logs::Format,

    /// Stop when standard input closes, which it does however the parent dies
    #[arg(long, hide = true)]
    stop_with_parent: bool,

    /// Let the parent work this node's network, and keep notes here of what a power cut would take
    #[arg(long, hide = true, requires = "stop_with_parent")]
    in_lab: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> Outcome {
    let (mut config, mut notes) = load(arguments.file.as_ref(), &arguments.config)?;
    notes.extend(os::memory_limit().into_iter().flat_map(|limit| config.fit_into(limit)));
    if arguments.check {
        let runtime = tokio::runtime::Builder::new_current_thread().build().context("cannot start")?;
        let security = runtime.block_on(async { node::Security::load(&os::platform(), &config) });
        notes.iter().chain(&security.map_err(Failure::refused)?.warnings).for_each(output::note);
        return output::line(format!("The settings of node {} are valid.", config.node_id));
    }
    logs::Lines { format: arguments.log_format, node: config.node_id }.install(arguments.log_level);
    notes.iter().for_each(|note| tracing::info!("{note}"));
    abort_on_panic();
    os::raise_open_file_limit();

    // The quorum's syncs must not queue behind those of the logs, even on the same disk.
    let directories = [config.log_dirs.clone(), vec![config.metadata_folder()]].concat();
    let runtimes = os::Runtimes::start(config.worker_threads, config.cleaner.threads, &directories)
        .context("cannot start the node's threads")?;
    let mut platform = runtimes.platform();
    let lab = arguments.in_lab.map(|notes| Inside::enter(&mut platform, notes));
    let (stop, stopped) = oneshot::channel();
    // Signals are caught on the control thread, so that a node whose other threads are stuck still stops.
    let (signals, hangups) = {
        let _context = platform.control.enter();
        (Signals::catch()?, unix::signal(SignalKind::hangup()).context("cannot catch signals")?)
    };
    let parts = Arc::<node::Parts>::default();
    let _reloader = Task::spawn_on(runtimes.data.handle(), reload_certificates(hangups, parts.clone()));
    let _watcher = Task::spawn_on(&platform.control, watch(signals, arguments.stop_with_parent, lab, stop));
    let config = NodeConfig { release: crate::release::RELEASE, ..config };
    let outcome = runtimes.data.block_on(node::run(platform, config, async { _ = stopped.await }, &parts));
    runtimes.abandon();
    outcome.map_err(|error| match arguments.log_format {
        logs::Format::Text => Failure::refused(error),
        logs::Format::Json => {
            tracing::error!("{error}");
            Failure::silent(1)
        }
    })
}

pub fn load(file: Option<&PathBuf>, overrides: &[(String, String)]) -> Outcome<(NodeConfig, Vec<String>)> {
    let read = |path: &PathBuf| {
        let name = path.display().to_string();
        let bytes = os::read_small_file(path).context(format!("cannot read the settings in {name}"))?;
        Ok::<_, Failure>((name, bytes))
    };
    let sources = Sources {
        file: file.map(read).transpose()?,
        surroundings: options::surroundings(),
        overrides: overrides.into(),
    };
    NodeConfig::load(&sources).map_err(Failure::refused)
}

/// Tokio would let the other tasks go on after a task has panicked on a broken invariant.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

async fn reload_certificates(mut hangups: unix::Signal, parts: Arc<node::Parts>) {
    while hangups.recv().await.is_some() {
        if let Some(security) = parts.security.get() {
            security.reload();
        }
        tracing::info!("SIGHUP: the certificates have been read again; other settings need a restart");
    }
}

async fn watch(mut signals: Signals, has_parent: bool, lab: Option<Inside>, stop: oneshot::Sender<()>) {
    let (closed, parent_gone) = oneshot::channel();
    if has_parent {
        std::thread::spawn(move || {
            while lab.as_ref().is_some_and(Inside::obey) {}
            _ = io::copy(&mut io::stdin(), &mut io::sink());
            _ = closed.send(());
            std::thread::sleep(ORPHAN_GRACE);
            std::process::exit(1);
        });
    }
    tokio::select! {
        _ = signals.next() => tracing::info!("asked to stop; a second signal stops the node at once"),
        _ = parent_gone, if has_parent => tracing::info!("stopping, because the parent process has gone"),
    }
    _ = stop.send(());
    let signal = signals.next().await;
    tracing::warn!("stopping at once; the next start will recover the logs");
    std::process::exit(signals::exit_code(signal.as_raw()).into());
}
