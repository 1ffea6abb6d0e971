//! `highwater dev`: a cluster of real processes on this machine.
//!
//! `lab` runs those processes and gives them faults. `drill` scripts one failure on a throwaway cluster.

#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the simulator never runs real processes"
)]

mod arguments;
mod command;
mod directory;
pub mod drill;
pub mod lab;
mod plan;
mod ports;

use std::path::Path;
use std::time::Duration;

pub use arguments::Arguments;
use cluster::client::Cluster;
use command::run_command;
pub use directory::default_brokers;
use plan::{DEFAULT_DATA_DIR, LAB_VARIABLE, Node, Plan};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use wire::inspect::DescribeStatusRequest;
use wire::platform::os;

use self::lab::{Death, Lab};
use crate::cli::options::BOOTSTRAP_VARIABLE;
use crate::cli::output::{self, joined, or_dash};
use crate::cli::signals::{self, Signals};
use crate::cli::{Context, Failure, Outcome};

const START_LIMIT: Duration = Duration::from_secs(120);

fn temporary_dir() -> Outcome<tempfile::TempDir> {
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
        // A closed standard output is no reason to stop the cluster.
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

async fn await_start(plan: &Plan, deaths: &mut UnboundedReceiver<Death>, signals: &mut Signals) -> Outcome {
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

/// Reports nodes that die, and does not restart them: this cluster exists for trying out failures.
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

/// The program's name as the user typed it, because after `cargo run` there is no `highwater` on the PATH.
fn own_name() -> String {
    quoted(Path::new(&std::env::args_os().next().unwrap_or_else(|| "highwater".into())))
}

/// Quotes a path for a shell, if needed.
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
        format!("export {BOOTSTRAP_VARIABLE}={bootstrap} {LAB_VARIABLE}={console}"),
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
