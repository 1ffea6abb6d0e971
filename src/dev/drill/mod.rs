//! `highwater drill`: one failure on a throwaway cluster, and what it cost.

mod scenario;
mod scripts;
mod settings;
mod stage;
mod verdict;
mod writer;

use std::ffi::OsString;
use std::pin::pin;
use std::sync::Arc;

use scenario::Scenario;
use settings::Settings;
use stage::Stage;
use tokio::sync::mpsc::UnboundedReceiver;
use verdict::Verdict;
use writer::Writer;

use super::lab::{self, Action, Death, Lab};
use super::plan::Plan;
use crate::cli::signals::{self, Signals};
use crate::cli::{Failure, Outcome, options, output};
use crate::dev;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[arg(default_value = "leader-crash")]
    scenario: Scenario,

    /// acks, enable.idempotence, replication.factor, or a setting of a topic or of a node
    #[arg(long, value_name = "NAME=VALUE", value_parser = options::setting)]
    config: Vec<(String, String)>,

    /// Print the story and the verdict as JSON
    #[arg(long, conflicts_with = "command")]
    json: bool,

    /// Run this instead of the drill's own writer, cause the failure once it writes, and return its exit code
    #[arg(last = true)]
    command: Vec<OsString>,
}

const EXAMPLES: &str = "\
Try:
  highwater drill leader-crash
  highwater drill leader-crash --config acks=1
  highwater drill power-cut --config write.caching=true
  highwater drill rolling-restart -- pytest

Exit codes: 0 if every acknowledged record is there exactly once, and 1 if not.";

pub async fn run(arguments: Arguments) -> Outcome {
    // Exit code 1 says that records were lost.
    rehearse(arguments).await.map_err(Failure::inconclusive)
}

async fn rehearse(arguments: Arguments) -> Outcome {
    let mut signals = Signals::catch()?;
    let settings = Settings::read(arguments.scenario, &arguments.config, !arguments.command.is_empty())?;
    let dir = dev::temporary_dir()?;
    let cluster = dev::Arguments::for_drill(settings.brokers, settings.of_nodes.clone());
    let (lab, mut deaths) = Lab::open(Plan::prepare(&cluster, dir.path())?)?;
    let outcome = async {
        dev::await_start(&lab.plan, &mut deaths, &mut signals).await?;
        if !arguments.command.is_empty() {
            return with_command(&arguments, &lab, settings, &mut deaths, &mut signals).await;
        }
        tokio::select! {
            signal = signals.next() => Err(Failure::silent(signals::exit_code(signal.as_raw()))),
            failure = crash(&lab, &mut deaths) => Err(failure),
            outcome = with_writer(&arguments, &lab, settings) => outcome,
        }
    };
    let outcome = outcome.await;
    lab.close().await;
    outcome
}

async fn crash(lab: &Lab, deaths: &mut UnboundedReceiver<Death>) -> Failure {
    let (index, status) = deaths.recv().await.expect("the lab holds a sender");
    let node = &lab.plan.nodes[index];
    Failure::refused(format!("{} ended by itself ({status})", node.name)).and(node.last_words())
}

async fn with_writer(arguments: &Arguments, lab: &Arc<Lab>, settings: Settings) -> Outcome {
    let writer = Writer::prepare(lab.plan.local_addresses(), &settings).await?;
    let voice = if arguments.json { |_: &str| () } else { |line: &str| _ = output::line(line) };
    let stage = Stage::new(lab.clone(), settings, Some(&writer), voice);
    let play = async {
        arguments.scenario.play(&stage).await?;
        writer.finish();
        Ok(())
    };
    tokio::select! {
        never = stage.narrate() => never,
        outcome = async {
            tokio::try_join!(writer.write(), play)?;
            stage.until_committed().await
        } => outcome?,
    }
    let found = writer.read_back().await?;
    let verdict = Verdict::new(arguments.scenario, &stage, &writer.tally(), &found);
    if arguments.json { output::json(&verdict) } else { output::line(format!("\n{verdict}")) }?;
    if verdict.passed { Ok(()) } else { Err(Failure::silent(1)) }
}

/// Runs the drill with the user's command. The narration goes to standard error, since the command has
/// standard output.
async fn with_command(
    arguments: &Arguments,
    lab: &Arc<Lab>,
    settings: Settings,
    deaths: &mut UnboundedReceiver<Death>,
    signals: &mut Signals,
) -> Outcome {
    let _console = lab::site::serve(lab, true).await?;
    let stage = Stage::new(lab.clone(), settings, None, |line| output::note(format!("drill: {line}")));
    let mut command = pin!(dev::run_command(&arguments.command, &lab.plan, signals));
    tokio::select! {
        never = stage.narrate() => never,
        failure = crash(lab, deaths) => Err(failure),
        outcome = async {
            tokio::select! {
                played = arguments.scenario.play(&stage) => if let Err(failure) = played {
                    // For example, a follower cannot fall behind if the command has stopped writing.
                    output::note(format!("drill: giving up: {}", failure.into_message()));
                    lab.act(Action::Heal, &lab.all()).await?;
                },
                outcome = &mut command => {
                    output::note(match stage.has_struck() {
                        true => "drill: the command ended before the cluster had recovered",
                        false => "drill: the command ended before the failure, so it was not put to the test",
                    });
                    return outcome;
                }
            }
            command.await
        } => outcome,
    }
}
