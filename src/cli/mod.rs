//! The command line, one file per command. docs/cli.md is its manual.

#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the simulator never runs the command line"
)]

mod acls;
mod backups;
mod check;
mod clients;
mod configs;
mod confirm;
mod consume;
mod events;
mod failure;
mod groups;
mod kafka;
mod lines;
mod log_levels;
mod logs;
mod manifest;
mod manual;
mod mirrors;
mod moves;
mod nodes;
mod offsets;
mod operate;
pub mod options;
pub mod output;
mod partitions;
mod preview;
mod produce;
pub mod producer;
mod quorum;
mod replicas;
mod serve;
mod settings;
pub mod signals;
mod status;
mod submit;
pub mod topics;
mod transactions;
mod users;
mod what_if;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
pub use failure::{Context, Failure, Outcome};
use formats::record_json;

use crate::dev::{self, drill, lab};

#[derive(Parser)]
#[command(name = "highwater", version = crate::release::RELEASE, about, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Try:
  highwater dev
  highwater topics create orders --partitions 3
  echo paid | highwater produce orders
  highwater consume orders --from-beginning
  highwater drill leader-crash

Exit codes: 0 fine, 1 refused or something found, 2 wrong usage, 3 cluster unreachable.";

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine, with no set-up
    Dev(dev::Arguments),
    /// Run one node
    Serve(serve::Arguments),
    /// Show the brokers, the controller, and any partition in trouble
    Status(status::Arguments),
    /// Show elections, ISR changes, fencings, truncations and repairs, each with its reason
    Events(events::Arguments),
    /// Find what could cost the cluster its data or its service, and how to mend it
    Check(check::Arguments),
    /// Say what the loss of some nodes or racks would do
    WhatIf(what_if::Arguments),
    /// Write each line of standard input as a record
    Produce(produce::Arguments),
    /// Print a topic's records, one on each line
    Consume(consume::Arguments),
    /// Create, list, describe, alter and delete topics
    Topics(topics::Arguments),
    /// Rebalance, elect, verify and recover partitions
    Partitions(partitions::Arguments),
    /// List, drain and decommission nodes, and finish an upgrade
    Nodes(nodes::Arguments),
    /// Back up the metadata, and make a new quorum when most voters are gone
    Quorum(quorum::Arguments),
    /// List, describe, reset and delete groups, and send dead letters back
    Groups(groups::Arguments),
    /// List, describe and abort transactions, and find what holds readers back
    Transactions(transactions::Arguments),
    /// List the clients, the busiest first, and throttle or disconnect them
    Clients(clients::Arguments),
    /// Copy another cluster's topics with their offsets, to move in, to keep a standby or to restore
    Mirrors(mirrors::Arguments),
    /// Write and list the restore points in the bucket
    Backups(backups::Arguments),
    /// Show and change the settings of the cluster, of one broker or of one group
    Settings(settings::Arguments),
    /// List, set and delete the users who log in by SCRAM, and their quotas
    Users(users::Arguments),
    /// List, add and remove the rules for who may do what
    Acls(acls::Arguments),
    /// Print the topics, their settings, the ACLs, the quotas and the cluster's settings as YAML
    Export(manifest::Export),
    /// Show how the cluster differs from a file that `export` wrote, and make it as the file says
    Apply(manifest::Apply),
    /// Kill, freeze, isolate or otherwise trouble the nodes of a running `dev`
    Lab(lab::Arguments),
    /// Cause one failure on a throwaway cluster, and count what it cost
    Drill(drill::Arguments),
    /// Print a shell's completions
    Completions(manual::Completions),
    /// Print the manual page, or write one for every command
    Man(manual::Man),
}

pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Completions(completions) => completions.run(Arguments::command()),
        Command::Man(man) => man.run(Arguments::command()),
        Command::Dev(arguments) => block_on(dev::run(arguments)),
        Command::Lab(arguments) => block_on(lab::run(arguments)),
        Command::Drill(arguments) => block_on(drill::run(arguments)),
        Command::Status(arguments) => block_on(status::run(arguments)),
        Command::Events(arguments) => block_on(events::run(arguments)),
        Command::Check(arguments) => block_on(check::run(arguments)),
        Command::WhatIf(arguments) => block_on(what_if::run(arguments)),
        Command::Partitions(arguments) => block_on(partitions::run(arguments)),
        Command::Nodes(arguments) => block_on(nodes::run(arguments)),
        Command::Quorum(arguments) => block_on(quorum::run(arguments)),
        Command::Produce(arguments) => block_on(produce::run(arguments)),
        Command::Consume(arguments) => block_on(consume::run(arguments)),
        Command::Topics(arguments) => block_on(topics::run(arguments)),
        Command::Users(arguments) => block_on(users::run(arguments)),
        Command::Acls(arguments) => block_on(acls::run(arguments)),
        Command::Export(export) => block_on(export.run()),
        Command::Apply(apply) => block_on(apply.run()),
        Command::Groups(arguments) => block_on(groups::run(arguments)),
        Command::Transactions(arguments) => block_on(transactions::run(arguments)),
        Command::Clients(arguments) => block_on(clients::run(arguments)),
        Command::Mirrors(arguments) => block_on(mirrors::run(arguments)),
        Command::Backups(arguments) => block_on(backups::run(arguments)),
        Command::Settings(arguments) => block_on(settings::run(arguments)),
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    if let Some(message) = failure.message() {
        output::note(format!("error: {message}"));
    }
    failure.exit_code()
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    output::log_as_tool();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start")?;
    let outcome = runtime.block_on(command);
    // A read of standard input cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
