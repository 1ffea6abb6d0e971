//! `highwater nodes`: safe stops, decommissioning, and the end of an upgrade.

use cluster::client::Cluster;
use cluster::metadata::{FORMAT, MaintenanceState};
use control::controller::plan::Planner;
use serde::Serialize;
use serde_json::json;
use server::diagnostics::ClusterSnapshot;
use wire::peer::Order;
use wire::platform::now;
use wire::{ErrorCode, NodeId};

use super::confirm::confirm;
use super::moves::{Flags, POLL, Plan};
use super::options::Client;
use super::output::{self, or_dash};
use super::{Failure, Outcome, operate, topics};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show each broker and controller
    List,
    /// Move a node's leaderships away, and return once stopping it harms nothing
    Drain { node: i32 },
    /// Call off a drain or a decommission
    Undrain { node: i32 },
    /// Return once a node has restarted, if it was drained, and is back in every ISR
    Wait { node: i32 },
    /// Move every replica off a broker, and forget it once it has stopped
    Decommission {
        node: i32,

        #[command(flatten)]
        flags: Flags,
    },
    /// Begin to use this release's formats, after which no older release can return
    Finalize {
        /// Check that every node is ready, and change nothing
        #[arg(long)]
        dry_run: bool,

        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster = client.cluster()?;
    match verb {
        Verb::List => list(&client, &operate::outline(&cluster).await?),
        Verb::Drain { node } => {
            drain(&cluster, NodeId(node)).await?;
            client.print(
                &json!({"node": node, "drained": true}),
                format!("Node {node} is drained, and may be stopped."),
            )
        }
        Verb::Undrain { node } => {
            operate::order(&cluster, &[Order::Restore(NodeId(node))], false).await?;
            client.print(&json!({"node": node, "drained": false}), format!("Node {node} is in service."))
        }
        Verb::Wait { node } => {
            wait(&cluster, NodeId(node)).await?;
            client.print(&json!({"node": node, "in_sync": true}), format!("Node {node} is up and in sync."))
        }
        Verb::Decommission { node, flags } => decommission(&client, &cluster, NodeId(node), &flags).await,
        Verb::Finalize { dry_run, yes } => finalize(&client, &cluster, dry_run, yes).await,
    }
}

#[derive(Serialize)]
struct Node<'a> {
    id: NodeId,
    roles: Vec<&'static str>,
    rack: Option<&'a str>,
    /// `None` for a controller whose state is unknown, because no controller is active.
    state: Option<String>,
    standing: &'static str,
    leaders: usize,
    replicas: usize,
    in_sync: usize,
    version: Option<&'a str>,
}

fn describe(snapshot: &ClusterSnapshot, id: NodeId) -> Node<'_> {
    let (image, quorum) = (&snapshot.image, snapshot.quorum.as_ref());
    let (broker, profile) = (image.brokers.get(&id), quorum.and_then(|it| it.profiles.get(&id)));
    let member =
        quorum.and_then(|it| it.followers.iter().find(|it| it.node == id && !it.addresses.is_empty()));
    let quorum_role = match snapshot.voter_liveness().contains_key(&id) {
        true if quorum.is_some_and(|it| it.leader == id) => Some("active-controller"),
        true => Some("voter"),
        false => member.map(|_| "observer"),
    };
    let hosted = Vec::from_iter(image.partitions.values().filter(|it| it.replicas.contains(&id)));
    Node {
        id,
        roles: broker.map(|_| "broker").into_iter().chain(quorum_role).collect(),
        rack: snapshot.rack_of(id),
        state: broker
            .map(|it| it.state.to_string())
            .or(member.map(|it| if it.is_live { "up" } else { "down" }.into())),
        standing: match image.maintenance_state_of(id) {
            MaintenanceState::InService => "in-service",
            MaintenanceState::Drained => "drained",
            MaintenanceState::Retired => "decommissioning",
        },
        leaders: hosted.iter().filter(|it| it.leader == Some(id)).count(),
        replicas: hosted.len(),
        in_sync: hosted.iter().filter(|it| it.isr.contains(&id)).count(),
        version: broker.map(|it| &*it.release).or(profile.map(|it| &*it.release)).filter(|it| !it.is_empty()),
    }
}

fn list(client: &Client, snapshot: &ClusterSnapshot) -> Outcome {
    let nodes = Vec::from_iter(snapshot.nodes().into_iter().map(|id| describe(snapshot, id)));
    let rows = nodes.iter().map(|it| {
        let standing = if it.standing == "in-service" { String::new() } else { format!(", {}", it.standing) };
        let (state, in_sync) =
            (or_dash(it.state.as_ref()) + &standing, format!("{} of {}", it.in_sync, it.replicas));
        [
            it.id.to_string(),
            it.roles.join(","),
            or_dash(it.rack),
            state,
            it.leaders.to_string(),
            in_sync,
            or_dash(it.version),
        ]
    });
    client.print(
        &nodes,
        output::table(["NODE", "ROLES", "RACK", "STATE", "LEADERS", "IN SYNC", "VERSION"], rows),
    )
}

async fn drain(cluster: &Cluster, node: NodeId) -> Outcome {
    let (deadline, mut is_granted) = (now() + cluster.patience(), false);
    loop {
        let outcome = operate::try_orders(cluster, &[Order::Drain(node)], false).await?.pop();
        let Some(Err(error)) = outcome else { return Ok(()) };
        is_granted |= error.code == ErrorCode::REQUEST_TIMED_OUT;
        if error.code != ErrorCode::REQUEST_TIMED_OUT || now() >= deadline {
            let warning =
                format!("Do not stop node {node}. Run this again, or `highwater nodes undrain {node}`.");
            return Err(if is_granted {
                operate::failure(error).and(warning)
            } else {
                operate::failure(error)
            });
        }
        tokio::time::sleep(Cluster::PAUSE).await;
    }
}

async fn wait(cluster: &Cluster, node: NodeId) -> Outcome {
    let deadline = now() + cluster.patience();
    loop {
        let obstacle = match ClusterSnapshot::outline(cluster).await {
            Ok(snapshot) => match obstacle(&snapshot, node) {
                Some(why) => Failure::refused(format!(
                    "node {node} is not back yet: {why}; wait longer, with --timeout"
                )),
                None => return Ok(()),
            },
            // The node that did not answer may be the very node that this command waits for.
            Err(error) if error.is_transient() => error.into(),
            Err(error) => return Err(error.into()),
        };
        if now() >= deadline {
            return Err(obstacle);
        }
        tokio::time::sleep(Cluster::PAUSE).await;
    }
}

fn obstacle(snapshot: &ClusterSnapshot, node: NodeId) -> Option<String> {
    let image = &snapshot.image;
    let is_behind = |id: &_| {
        image.partitions[id].assignment().contains(&node) && !image.partitions[id].isr.contains(&node)
    };
    let behind = Vec::from_iter(image.partitions.keys().copied().filter(is_behind));
    Some(if snapshot.quorum.is_none() {
        "no controller is active".into()
    } else if !snapshot.nodes().contains(&node) {
        "it has not joined the cluster".into()
    } else if image.maintenance_state_of(node) == MaintenanceState::Drained {
        "it is drained, and has not restarted".into()
    } else if describe(snapshot, node).state.as_deref() != Some("up")
        || snapshot.voter_liveness().get(&node) == Some(&false)
    {
        "it is not up".into()
    } else if !behind.is_empty() {
        format!("it is out of the ISR of {}", image.names_of(&behind))
    } else {
        return None;
    })
}

async fn decommission(client: &Client, cluster: &Cluster, node: NodeId, flags: &Flags) -> Outcome {
    operate::order(cluster, &[Order::Retire(node)], true).await?;
    let plan_for = async |snapshot: &ClusterSnapshot| {
        let moves =
            Planner::new(&snapshot.image, &snapshot.sizes()).vacate(node).map_err(Failure::refused)?;
        Plan::propose(flags, client, cluster, snapshot, moves).await
    };
    let snapshot = operate::take_snapshot(cluster).await?;
    let plan = plan_for(&snapshot).await?;
    let deleted = topics::deleted_on(cluster, node).await?;
    if let Some(deleted) = &deleted {
        output::note(format!(
            "Deleted topics move too, so that they can still be restored: {}. To skip one, purge it.",
            deleted.names()
        ));
    }
    if !flags.dry_run {
        operate::order(cluster, &[Order::Retire(node)], false).await?;
        if deleted.is_some() {
            operate::order(cluster, &[Order::MoveDeleted((node, flags.throttle))], false).await?;
        }
    }
    let is_done = plan.carry_out(cluster).await?;
    let mut text = plan.verdict(is_done);
    if is_done {
        let left = operate::outline(cluster).await?.image;
        if let ids @ [_, ..] = &left.partitions_on(node)[..] {
            return Err(Failure::refused(format!(
                "broker {node} still has {}, new or already moving; see `highwater partitions moves`, and run this again",
                left.names_of(ids)
            )));
        }
        let mut deleted = topics::deleted_on(cluster, node).await?;
        while deleted.as_ref().is_some_and(|deleted| deleted.is_moving) {
            tokio::time::sleep(POLL).await;
            deleted = topics::deleted_on(cluster, node).await?;
        }
        text += &match deleted {
            None => format!("\nBroker {node} holds nothing. Stop it, and the cluster forgets it."),
            Some(deleted) => format!(
                "\nBroker {node} still has replicas of deleted topics that could not move: {}. To keep one, restore \
                 it and run this again. Otherwise stop the broker, and the cluster forgets it once they are purged.",
                deleted.names()
            ),
        };
    }
    if snapshot.voter_liveness().contains_key(&node) {
        output::note(format!(
            "Node {node} is a voter too: before you stop it, run kafka-metadata-quorum.sh remove-controller."
        ));
    }
    client.print(&plan.json(is_done), text)
}

async fn finalize(client: &Client, cluster: &Cluster, dry_run: bool, yes: bool) -> Outcome {
    let before = super::status::ask(cluster).await?.format;
    let report = |format, text| client.print(&json!({"format": format, "finalized": format != before}), text);
    if before >= FORMAT {
        return report(before, format!("The cluster uses format {before} already."));
    }
    operate::order(cluster, &[Order::Finalize(FORMAT)], true).await?;
    if dry_run {
        return report(
            before,
            format!("Every node reads format {FORMAT}, so the cluster could begin to use it."),
        );
    }
    if !yes {
        confirm(&format!("make the cluster use format {FORMAT}, which older releases cannot read"))?;
    }
    operate::order(cluster, &[Order::Finalize(FORMAT)], false).await?;
    report(FORMAT, format!("The cluster now uses format {FORMAT}."))
}
