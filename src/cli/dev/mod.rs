//! `highwater dev`: a cluster of real processes on this machine.

mod command;
mod directory;
mod plan;
mod ports;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cluster::client::Cluster;
pub use command::{run_command, send};
pub use directory::default_brokers;
pub use plan::{LOOPBACK, Node, Plan, find_console};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use wire::inspect::DescribeStatusRequest;
use wire::platform::os;

use super::lab::{self, Death, Lab};
use super::options::{self, BOOTSTRAP_VARIABLE};
use super::output::{self, joined, or_dash};
use super::signals::{self, Signals};
use super::{Context, Failure, Outcome};

pub const DEFAULT_DATA_DIR: &str = "highwater-data/dev";
const START_LIMIT: Duration = Duration::from_secs(120);

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// How many brokers, spread over racks a, b and c [default: 3, or as in the last run]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=100))]
    brokers: Option<u16>,

    /// How many controllers, apart from the brokers [default: 1, or as in the last run]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=9))]
    controllers: Option<u16>,

    /// The first broker's port; the others follow [default: 9092, or free ports with a COMMAND]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,

    /// The console's port, on 127.0.0.1 [default: 9080, or a free one with --port or a COMMAND]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    console_port: Option<u16>,

    /// Where data and logs are kept [default: highwater-data/dev, or a temporary one with a COMMAND]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Accept clients on every interface, and tell them to use this host
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,

    /// A setting for every node
    #[arg(long, value_name = "NAME=VALUE", value_parser = options::setting)]
    config: Vec<(String, String)>,

    /// Run this with the address in HIGHWATER_BOOTSTRAP_SERVER, then stop and return its exit code
    #[arg(last = true)]
    command: Vec<OsString>,

    #[arg(skip)]
    is_drill: bool,
}

impl Arguments {
    pub fn for_drill(brokers: u16, config: Vec<(String, String)>) -> Self {
        Self { brokers: Some(brokers), config, is_drill: true, ..Self::default() }
    }

    /// Nobody is told the ports beforehand, so any will do.
    fn is_unattended(&self) -> bool {
        self.is_drill || !self.command.is_empty()
    }
}

pub fn temporary_dir() -> Outcome<tempfile::TempDir> {
    tempfile::TempDir::with_prefix("highwater-dev-").context("cannot make a temporary directory; set TMPDIR")
}

pub async fn run(arguments: Arguments) -> Outcome {
    let mut signals = Signals::catch()?;
    let has_command = !arguments.command.is_empty();
    let throwaway = (has_command && arguments.data_dir.is_none()).then(temporary_dir).transpose()?;
    let dir = throwaway.as_ref().map(|dir| dir.path()).or(arguments.data_dir.as_deref());
    let dir = std::path::absolute(dir.unwrap_or(Path::new(DEFAULT_DATA_DIR)));
    let dir = dir.context("cannot use that --data-dir")?;

    let (lab, mut deaths) = Lab::open(Plan::prepare(&arguments, &dir)?)?;
    let outcome = async {
        lab.plan.answer_commands()?;
        let _console = lab::site::serve(&lab, has_command).await?;
        await_start(&lab.plan, &mut deaths, &mut signals).await?;
        if has_command {
            return run_command(&arguments.command, &lab.plan, &mut signals).await;
        }
        // The cluster is no less useful if nobody reads this.
        _ = output::line(welcome(&lab, &dir));
        supervise(&lab.plan, &mut deaths, &mut signals).await;
        Ok(())
    };
    let outcome = outcome.await;

    if throwaway.is_none() {
        let all = lab.all();
        let stop = async {
            lab.reconnect(&all).await;
            lab.stop(&all).await;
        };
        tokio::select! {
            () = stop => {}
            _ = signals.next() => {}
        }
    }
    lab.close().await;
    outcome
}

pub async fn await_start(
    plan: &Plan,
    deaths: &mut UnboundedReceiver<Death>,
    signals: &mut Signals,
) -> Outcome {
    tokio::select! {
        signal = signals.next() => Err(Failure::silent(signals::exit_code(signal.as_raw()))),
        Some((index, status)) = deaths.recv() => {
            let node = &plan.nodes[index];
            Err(Failure::refused(format!("{} did not start ({status})", node.name)).and(node.last_words()))
        }
        ready = timeout(START_LIMIT, await_brokers(plan)) => ready.map_err(|_| {
            Failure::refused(format!("the cluster was not ready after {START_LIMIT:?}; its nodes last said:"))
                .and(joined(plan.nodes.iter().map(Node::last_words), "\n"))
        }),
    }
}

/// Returns once every broker knows that every other is up, so that a first topic can use them all.
async fn await_brokers(plan: &Plan) {
    for address in plan.local_addresses() {
        let cluster = Cluster::new(os::platform().network, vec![address], Duration::ZERO);
        while !cluster.call_any(&DescribeStatusRequest {}).await.is_ok_and(|status| {
            let up = status.brokers.iter().filter(|broker| broker.state == "up").count();
            status.active_controller.is_some() && up >= plan.brokers().count()
        }) {
            sleep(Duration::from_millis(20)).await;
        }
    }
}

/// A dead node stays dead: killing one to see what happens is what this cluster is for.
async fn supervise(plan: &Plan, deaths: &mut UnboundedReceiver<Death>, signals: &mut Signals) {
    loop {
        tokio::select! {
            _ = signals.next() => return output::note("Stopping. The data is kept for the next run."),
            Some((index, status)) = deaths.recv() => {
                let node = &plan.nodes[index];
                output::note(format!(
                    "{} stopped ({status}); its log is {}\n  To bring it back: {} lab start {}",
                    node.name,
                    node.output().display(),
                    own_name(),
                    node.id,
                ));
            }
        }
    }
}

/// As it was typed, because after `cargo run` there is no `highwater` on the PATH.
fn own_name() -> String {
    quoted(Path::new(&std::env::args_os().next().unwrap_or_else(|| "highwater".into())))
}

/// A path as a shell must be given it.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

fn welcome(lab: &Lab, dir: &Path) -> String {
    let rows = lab.states().into_iter();
    let rows = rows
        .map(|it| [format!("{} {}", it.role, it.id), or_dash(it.rack), it.address, it.http, or_dash(it.pid)]);
    let (bootstrap, console, highwater) = (lab.plan.bootstrap(), lab.plan.console_url(), own_name());
    let mut steps = vec![
        format!("export {BOOTSTRAP_VARIABLE}={bootstrap} {}={console}", lab::LAB_VARIABLE),
        format!("{highwater} topics create orders --partitions 3"),
        format!("echo paid | {highwater} produce orders"),
    ];
    if lab.plan.brokers().count() > 2 {
        steps.push(format!("{highwater} lab kill orders:0"));
    }
    steps.push(format!("{highwater} consume orders --from-beginning --until-end"));
    steps.push(format!("{highwater} topics describe orders"));
    format!(
        "Highwater is ready. Bootstrap servers: {bootstrap}\n\n{}\n\nConsole and failure lab: {console}\n\
         Data and logs: {}\n\nTry, in another terminal:\n  {}\n\nCtrl-C stops the cluster.",
        output::table(["NODE", "RACK", "ADDRESS", "HTTP", "PID"], rows),
        dir.display(),
        steps.join("\n  "),
    )
}
