//! `highwater dev`: a cluster of real processes on this machine.

mod plan;
mod ports;
mod process;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use highwater::client::Cluster;
use highwater::platform::{Address, os};
use highwater::wire::inspect::DescribeStatusRequest;
use plan::{LOOPBACK, Plan};
use process::Process;
use tokio::time::{sleep, timeout};

use super::options::{self, BOOTSTRAP_VARIABLE};
use super::output::{self, joined, or_dash};
use super::signals::{self, Signals};
use super::{Context, Failure, Outcome};

const DEFAULT_DATA_DIR: &str = "highwater-data/dev";
const START_LIMIT: Duration = Duration::from_secs(120);
const STOP_LIMIT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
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
}

pub async fn run(arguments: Arguments) -> Outcome {
    let mut signals = Signals::catch()?;
    let is_throwaway = !arguments.command.is_empty() && arguments.data_dir.is_none();
    let throwaway = is_throwaway.then(|| tempfile::TempDir::with_prefix("highwater-dev-")).transpose();
    let throwaway = throwaway.context("cannot make a temporary directory; set TMPDIR, or give --data-dir")?;
    let dir = throwaway.as_ref().map(|dir| dir.path()).or(arguments.data_dir.as_deref());
    let dir = std::path::absolute(dir.unwrap_or(Path::new(DEFAULT_DATA_DIR)));
    let dir = dir.context("cannot use that --data-dir")?;

    let plan = Plan::prepare(&arguments, &dir)?;
    let nodes = plan.brokers.iter().chain(&plan.controllers);
    let mut processes: Vec<_> = nodes.map(Process::start).collect::<Outcome<_>>()?;
    let outcome = async {
        await_start(&plan, &mut processes, &mut signals).await?;
        if arguments.command.is_empty() {
            // The cluster is no less useful if nobody reads this.
            _ = output::line(welcome(&plan, &processes, &dir));
            supervise(&mut processes, &mut signals).await
        } else {
            process::run_command(&arguments.command, &plan.bootstrap(), &mut signals).await
        }
    };
    let outcome = outcome.await;

    if !is_throwaway {
        // Brokers first, because a clean stop needs the controller.
        let (brokers, controllers) = processes.split_at_mut(plan.brokers.len());
        let stop = async {
            join_all(brokers.iter_mut().map(Process::stop)).await;
            join_all(controllers.iter_mut().map(Process::stop)).await;
        };
        tokio::select! {
            _ = timeout(STOP_LIMIT, stop) => {}
            _ = signals.next() => {}
        }
    }
    join_all(processes.iter_mut().map(|process| process.child.kill())).await;
    outcome
}

async fn await_start(plan: &Plan, processes: &mut [Process<'_>], signals: &mut Signals) -> Outcome {
    tokio::select! {
        signal = signals.next() => Err(Failure::silent(signals::exit_code(signal.as_raw()))),
        Some((index, status)) = next_exit(processes) => {
            let process = &processes[index];
            Err(Failure::refused(format!("{} did not start ({status})", process.node.name)).and(process.last_words()))
        }
        ready = timeout(START_LIMIT, await_brokers(plan)) => ready.map_err(|_| {
            Failure::refused(format!("the cluster was not ready after {START_LIMIT:?}; its nodes last said:"))
                .and(joined(processes.iter().map(Process::last_words), "\n"))
        }),
    }
}

/// Returns once every broker knows that every other is up, so that a first topic can use them all.
async fn await_brokers(plan: &Plan) {
    for broker in &plan.brokers {
        let address = Address::new(LOOPBACK, broker.address.port);
        let cluster = Cluster::new(os::platform().network, vec![address], Duration::ZERO);
        while !cluster.call_any(&DescribeStatusRequest {}).await.is_ok_and(|status| {
            let up = status.brokers.iter().filter(|broker| broker.state == "up").count();
            status.active_controller.is_some() && up >= plan.brokers.len()
        }) {
            sleep(Duration::from_millis(20)).await;
        }
    }
}

/// `None` if no process is running. Safe to cancel.
async fn next_exit(processes: &mut [Process<'_>]) -> Option<(usize, ExitStatus)> {
    let running = processes.iter_mut().enumerate().filter(|(_, process)| process.child.id().is_some());
    let exits: Vec<_> = running
        .map(|(index, process)| {
            Box::pin(async move { (index, process.child.wait().await.unwrap_or_default()) })
        })
        .collect();
    if exits.is_empty() { None } else { Some(select_all(exits).await.0) }
}

/// A dead node stays dead: killing one to see what happens is what this cluster is for.
async fn supervise(processes: &mut [Process<'_>], signals: &mut Signals) -> Outcome {
    loop {
        tokio::select! {
            _ = signals.next() => {
                output::note("Stopping. The data is kept for the next run.");
                return Ok(());
            }
            exit = next_exit(processes) => {
                let (index, status) = exit.ok_or_else(|| Failure::refused("every node has stopped"))?;
                let node = processes[index].node;
                output::note(format!(
                    "{} stopped ({status}); its log is {}\n  To bring it back: {} serve {}",
                    node.name,
                    node.output().display(),
                    own_name(),
                    quoted(&node.properties()),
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

fn welcome(plan: &Plan, processes: &[Process], dir: &Path) -> String {
    let rows = processes.iter().map(|Process { node, child, .. }| {
        [node.name.clone(), or_dash(node.rack.as_ref()), node.address.to_string(), or_dash(child.id())]
    });
    let (bootstrap, highwater) = (plan.bootstrap(), own_name());
    let mut steps = vec![
        format!("export {BOOTSTRAP_VARIABLE}={bootstrap}"),
        format!("{highwater} topics create orders --partitions 3"),
        format!("echo paid | {highwater} produce orders"),
    ];
    if let Some(pid) = processes[0].child.id().filter(|_| plan.brokers.len() > 2) {
        steps.push(format!("kill -9 {pid}"));
    }
    steps.push(format!("{highwater} consume orders --from-beginning --until-end"));
    steps.push(format!("{highwater} topics describe orders"));
    format!(
        "Highwater is ready. Bootstrap servers: {bootstrap}\n\n{}\n\nData and logs: {}\n\n\
         Try, in another terminal:\n  {}\n\nCtrl-C stops the cluster.",
        output::table(["NODE", "RACK", "ADDRESS", "PID"], rows),
        dir.display(),
        steps.join("\n  "),
    )
}
