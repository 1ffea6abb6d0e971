//! Plays the scenarios. Each script is the same whatever the settings, and strikes at the worst moment.

use std::time::Duration;

use tokio::time::sleep;
use wire::NodeId;

use super::scenario::Scenario;
use super::stage::Stage;
use crate::cli::Outcome;
use crate::dev::lab::Action;

impl Scenario {
    pub async fn play(self, stage: &Stage<'_>) -> Outcome {
        stage.open().await?;
        let leader = stage.leader()?;
        let followers = stage.partition().replicas_where(|&it| it != leader);
        match self {
            Self::LeaderCrash => leader_crash(stage, leader).await?,
            Self::SlowFollower => slow_follower(stage, leader, followers.first().copied()).await?,
            Self::RackOutage => rack_outage(stage, leader).await?,
            Self::RollingRestart => rolling_restart(stage, leader).await?,
            Self::AllReplicasDown => all_replicas_down(stage, leader, &followers).await?,
            Self::StutteringNode => limp(stage, leader, Action::Stutter).await?,
            Self::SlowDisk => limp(stage, leader, Action::SlowDisk { delay_ms: 300 }).await?,
            Self::FullDisk => limp(stage, leader, Action::Fill).await?,
            Self::PowerCut => {
                stage
                    .act(Action::PowerCut, &Vec::from_iter(stage.lab.plan.nodes.iter().map(|it| it.id)))
                    .await?;
            }
        }
        stage.close().await
    }
}

async fn leader_crash(stage: &Stage<'_>, leader: NodeId) -> Outcome {
    stage.act(Action::Isolate, &[leader]).await?;
    stage.linger().await?;
    stage.act(Action::Kill, &[leader]).await?;
    // The dead leader's machine is reachable again, so connections to the leader are refused.
    stage.lab.reconnect(&stage.lab.all()).await;
    stage.until_replaced(&[leader]).await?;
    stage.write_on().await
}

/// The leader stays alive, and stays impaired until the drill ends.
async fn limp(stage: &Stage<'_>, leader: NodeId, fault: Action) -> Outcome {
    stage.act(fault, &[leader]).await?;
    stage.until_handed_over(leader).await
}

async fn slow_follower(stage: &Stage<'_>, leader: NodeId, follower: Option<NodeId>) -> Outcome {
    if let Some(follower) = follower {
        stage.act(Action::Slow { delay_ms: 2000 }, &[follower]).await?;
        stage.until_replaced(&[follower]).await?;
        stage.write_on().await?;
    }
    stage.act(Action::Kill, &[leader]).await?;
    stage.until_replaced(&[leader]).await?;
    if let Some(follower) = follower {
        stage.act(Action::Heal, &[follower]).await?;
    }
    await_any_leader(stage).await
}

async fn rack_outage(stage: &Stage<'_>, leader: NodeId) -> Outcome {
    let nodes = &stage.lab.plan.nodes;
    let rack = nodes.iter().find(|it| it.id == leader).and_then(|it| it.rack.as_deref());
    let members =
        Vec::from_iter(nodes.iter().filter(|it| it.is_broker && it.rack.as_deref() == rack).map(|it| it.id));
    stage.say(format!("Rack {} fails.", rack.unwrap_or_default()));
    stage.act(Action::Isolate, &members).await?;
    stage.linger().await?;
    stage.act(Action::PowerCut, &members).await?;
    stage.until_replaced(&members).await?;
    stage.write_on().await
}

async fn rolling_restart(stage: &Stage<'_>, leader: NodeId) -> Outcome {
    let others = stage.lab.plan.brokers().map(|it| it.id).filter(|&it| it != leader);
    for broker in [leader].into_iter().chain(others) {
        stage.act(Action::Stop, &[broker]).await?;
        stage.until_replaced(&[broker]).await?;
        stage.write_on().await?;
        stage.act(Action::Start, &[broker]).await?;
        stage.until_ready(&[broker]).await?;
    }
    Ok(())
}

async fn all_replicas_down(stage: &Stage<'_>, leader: NodeId, followers: &[NodeId]) -> Outcome {
    for &follower in followers {
        stage.act(Action::Kill, &[follower]).await?;
        stage.until_replaced(&[follower]).await?;
        stage.write_on().await?;
    }
    stage.act(Action::Kill, &[leader]).await?;
    let Some(&stalest) = followers.first() else { return Ok(()) };
    stage.act(Action::Start, &[stalest]).await?;
    stage.until_replaced(&[leader]).await?;
    await_any_leader(stage).await
}

/// Gives the running replicas a chance to be elected, before the other replicas return.
async fn await_any_leader(stage: &Stage<'_>) -> Outcome {
    let partition = stage.partition();
    if stage.topic_config().is_some_and(|it| it.unclean_leader_election == Some(true))
        && partition.replicas.len() > 1
    {
        stage.until("an unclean election", |it| it.leader.is_some()).await?;
    } else if partition.leader.is_none() {
        stage.say("No replica that runs is known to hold every commit, so the partition waits.");
        sleep(Duration::from_secs(1)).await;
    }
    stage.write_on().await
}
