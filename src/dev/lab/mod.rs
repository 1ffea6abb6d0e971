//! `highwater lab`: faults for the nodes of a running `highwater dev`.

mod bench;
mod inside;
mod process;
mod samples;
pub mod site;
mod unsynced;
mod wiring;

use std::path::PathBuf;
use std::time::Duration;

use bench::NodeState;
pub use bench::{Action, Death, Lab, is_ready};
use clap::Subcommand;
use cluster::http::{self, StatusCode};
use futures_util::future::join_all;
pub use inside::Inside;
use serde::de::DeserializeOwned;
use serde_json::json;
use site::{Done, Order, State};
use tokio::time::{sleep, timeout};
pub use unsynced::absent_is_fine;
use wire::platform::Address;
use wire::platform::os::OsNetwork;

use super::plan::{DEFAULT_DATA_DIR, LAB_VARIABLE, LOOPBACK, find_console};
use crate::cli::output::{self, joined, or_dash};
use crate::cli::{Failure, Outcome};

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[command(after_help = "A TARGET is a node (2), a rack (rack:b), a partition's leader (orders:0), or all.")]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    /// The console of the `dev` to act on [default: that of the one that uses --data-dir]
    #[arg(long, global = true, env = LAB_VARIABLE, value_name = "URL", value_parser = console_address)]
    lab: Option<Address>,

    /// The directory that `dev` was given
    #[arg(long, global = true, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,

    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// List the nodes, and what has been done to each
    Status,
    /// End the process at once, as kill -9 does. What it wrote stays
    Kill(Targets),
    /// Stop cleanly, after handing over what it leads
    Stop(Targets),
    /// Start again, on the same ports
    Start {
        #[command(flatten)]
        targets: Targets,
        /// Return only when it is back in its ISRs
        #[arg(long)]
        wait: bool,
    },
    /// Pause the process. Its connections stay open, and nothing answers
    Freeze(Targets),
    /// Cut it off from the other nodes. Clients still reach it
    Isolate(Targets),
    /// Delay its traffic with clients and with other brokers
    Slow {
        #[command(flatten)]
        targets: Targets,
        /// What each exchange takes longer
        #[arg(long, default_value = "500ms", value_name = "DURATION", value_parser = cluster::config::parse_duration)]
        delay: Duration,
    },
    /// Pause the process for 300 ms in every 400, as a noisy neighbour would
    Stutter(Targets),
    /// Delay each sync of its disk
    SlowDisk {
        #[command(flatten)]
        targets: Targets,
        /// What each sync takes longer
        #[arg(long, default_value = "300ms", value_name = "DURATION", value_parser = cluster::config::parse_duration)]
        delay: Duration,
    },
    /// Make its disk report that it has no room left
    Fill(Targets),
    /// Kill it, and discard all that it had not synced to disk
    PowerCut(Targets),
    /// Kill it, and erase its disk
    Wipe(Targets),
    /// Undo its faults, and start it
    Heal {
        #[arg(default_value = "all", value_name = "TARGET")]
        names: Vec<String>,
        /// Return only when it is back in its ISRs
        #[arg(long)]
        wait: bool,
    },
}

#[derive(clap::Args)]
struct Targets {
    /// A node (2), a rack (rack:b), a partition's leader (orders:0), or all
    #[arg(required = true, value_name = "TARGET")]
    names: Vec<String>,
}

fn console_address(text: &str) -> Result<Address, String> {
    let address: Address = text.trim().trim_start_matches("http://").trim_end_matches('/').parse()?;
    match &*address.host {
        LOOPBACK | "localhost" => Ok(Address::new(LOOPBACK, address.port)),
        _ => Err("a lab is only on this machine; give the URL that `highwater dev` printed".into()),
    }
}

pub async fn run(arguments: Arguments) -> Outcome {
    let stored = || console_address(&find_console(&arguments.data_dir)?).ok();
    let address = &arguments.lab.clone().or_else(stored).ok_or_else(|| {
        Failure::unreachable(format!("no `highwater dev` is using {}", arguments.data_dir.display()))
            .and(HOW_TO_FIND)
    })?;
    let State { token, nodes } = ask(address, &[], None).await?;
    let millis = |delay: Duration| delay.as_millis().try_into().unwrap_or(u32::MAX);
    let (action, targets, wait) = match arguments.verb {
        Verb::Status => return status(nodes, arguments.json).await,
        Verb::Kill(it) => (Action::Kill, it.names, false),
        Verb::Stop(it) => (Action::Stop, it.names, false),
        Verb::Start { targets, wait } => (Action::Start, targets.names, wait),
        Verb::Freeze(it) => (Action::Freeze, it.names, false),
        Verb::Isolate(it) => (Action::Isolate, it.names, false),
        Verb::Slow { targets, delay } => (Action::Slow { delay_ms: millis(delay) }, targets.names, false),
        Verb::Stutter(it) => (Action::Stutter, it.names, false),
        Verb::SlowDisk { targets, delay } => {
            (Action::SlowDisk { delay_ms: millis(delay) }, targets.names, false)
        }
        Verb::Fill(it) => (Action::Fill, it.names, false),
        Verb::PowerCut(it) => (Action::PowerCut, it.names, false),
        Verb::Wipe(it) => (Action::Wipe, it.names, false),
        Verb::Heal { names, wait } => (Action::Heal, names, wait),
    };
    let order = serde_json::to_vec(&Order { action, targets }).expect("an order is plain data");
    let done: Done = ask(address, &[(site::TOKEN_HEADER, &token)], Some(order)).await?;
    for node in nodes.iter().filter(|node| wait && done.nodes.contains(&node.id)) {
        let ready = async {
            while !is_node_ready(node).await {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(PATIENCE, ready).await.map_err(|_| {
            Failure::refused(format!(
                "node {} is still not ready; http://{}/readyz says why",
                node.id, node.http
            ))
        })?;
    }
    if arguments.json { output::json(&done) } else { output::line(done.message) }
}

const HOW_TO_FIND: &str =
    "Start `highwater dev`. If it runs in another directory, give --lab the URL of its console.";

async fn ask<T: DeserializeOwned>(
    address: &Address,
    headers: &[(&str, &str)],
    body: Option<Vec<u8>>,
) -> Outcome<T> {
    let no_lab =
        |why: String| Failure::unreachable(format!("there is no lab at {address}: {why}")).and(HOW_TO_FIND);
    let answer = timeout(PATIENCE, http::call(&OsNetwork, address, site::PATH, headers, body)).await;
    match answer.map_err(|it| no_lab(it.to_string()))?.map_err(|it| no_lab(it.to_string()))? {
        (StatusCode::OK, body) => serde_json::from_slice(&body).map_err(|it| no_lab(it.to_string())),
        (StatusCode::BAD_REQUEST, why) => Err(Failure::refused(String::from_utf8_lossy(&why).trim())),
        (status, _) => Err(no_lab(format!("it answers {status}"))),
    }
}

async fn is_node_ready(node: &NodeState) -> bool {
    match node.http.parse() {
        Ok(address) => is_ready(&address).await,
        Err(_) => false,
    }
}

async fn status(nodes: Vec<NodeState>, as_json: bool) -> Outcome {
    let ready =
        join_all(nodes.iter().map(|it| async { it.state == "running" && is_node_ready(it).await })).await;
    if as_json {
        let mut nodes = json!(nodes);
        ready.iter().enumerate().for_each(|(index, it)| nodes[index]["ready"] = json!(it));
        return output::json(&nodes);
    }
    let rows = nodes.iter().zip(ready).map(|(it, is_ready)| {
        [
            format!("{} {}", it.role, it.id),
            or_dash(it.rack.as_ref()),
            it.address.clone(),
            it.http.clone(),
            or_dash(it.pid),
            if is_ready { "yes" } else { "no" }.into(),
            joined([it.state.clone()].into_iter().chain(it.faults()), ", "),
        ]
    });
    output::line(output::table(["NODE", "RACK", "ADDRESS", "HTTP", "PID", "READY", "STATE"], rows))
}
