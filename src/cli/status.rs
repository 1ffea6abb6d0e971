//! `highwater status`: the health of a cluster, as one broker sees it.

use cluster::client::Cluster;
use serde_json::{Value, json};
use wire::inspect::{ControllerStatus, DescribeStatusRequest, DescribeStatusResponse};

use super::output::{self, counted, joined, or_dash};
use super::{Failure, Outcome, kafka, options};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    client: options::Client,
}

pub async fn run(Arguments { client }: Arguments) -> Outcome {
    let cluster = client.cluster_or_kafka()?;
    let status = ask(&cluster).await?;
    let is_kafka = cluster.is_kafka().await?;
    let problems = problems(&status);
    let printed = client.print(&as_json(&status, &problems, is_kafka), as_text(&status, &problems, is_kafka));
    if problems.is_empty() { printed } else { Err(Failure::silent(1)) }
}

/// Asks a broker for the cluster's status, and warns if the answer may be out of date.
pub async fn ask(cluster: &Cluster) -> Outcome<DescribeStatusResponse> {
    let status = match cluster.is_kafka().await? {
        true => kafka::status(&kafka::take_snapshot(cluster).await?),
        false => ask_highwater(cluster).await?,
    };
    if status.active_controller.is_none() {
        output::warn_stale(status.answered_by);
    }
    Ok(status)
}

/// Kafka's brokers cannot say quickly whether they have a controller.
pub async fn warn_if_stale(cluster: &Cluster) -> Outcome {
    if cluster.is_kafka().await? { Ok(()) } else { ask(cluster).await.map(drop) }
}

async fn ask_highwater(cluster: &Cluster) -> Outcome<DescribeStatusResponse> {
    let status = cluster.retry(async || {
        let status = cluster.call_any(&DescribeStatusRequest {}).await?;
        if status.error_code.is_error() {
            return Err(status.error_code.because("the broker would not describe the cluster").into());
        }
        Ok(status)
    });
    Ok(status.await?)
}

/// The release of a controller that is down is unknown, and so empty.
fn version(release: &str) -> Option<&str> {
    Some(release).filter(|it| !it.is_empty())
}

fn state(controller: &ControllerStatus) -> &'static str {
    if controller.is_live { "up" } else { "down" }
}

fn problems(status: &DescribeStatusResponse) -> Vec<String> {
    let mut problems = status.problems.clone();
    if problems.is_empty() {
        // A broker of release 0.1.0 lists no problems itself.
        problems.extend(status.active_controller.is_none().then(|| "no controller is active".into()));
        let absent = status.brokers.iter().filter(|broker| broker.state != "up");
        problems.extend(absent.map(|broker| format!("broker {} is {}", broker.id, broker.state)));
    }
    for (count, trouble) in [
        (status.offline, "offline"),
        (status.under_min_isr, "below min.insync.replicas"),
        (status.stalled, "stalled"),
        (status.under_replicated, "under-replicated"),
    ] {
        if count > 0 {
            problems.push(format!("{} {trouble}", counted(count, "partition")));
        }
    }
    problems
}

fn as_text(status: &DescribeStatusResponse, problems: &[String], is_kafka: bool) -> String {
    let voters = status.voters.iter().map(|(id, address)| format!("{id}@{address}"));
    let brokers = status.brokers.iter().map(|broker| {
        [
            broker.id.to_string(),
            or_dash(broker.rack.as_ref()),
            broker.address.to_string(),
            joined([&broker.state, &broker.impairment].into_iter().filter(|it| !it.is_empty()), ", "),
            broker.leaders.to_string(),
            broker.replicas.to_string(),
            or_dash(version(&broker.release)),
        ]
    });
    let mut sections = vec![
        format!(
            "{} {}: {}, {}\nController: {} (voters: {})",
            if is_kafka { "Apache Kafka cluster" } else { "Cluster" },
            status.cluster(),
            counted(status.topics, "topic"),
            counted(status.partitions, "partition"),
            status.active_controller.map_or("none".into(), |id| id.to_string()),
            joined(voters, ", "),
        ),
        output::table(["BROKER", "RACK", "ADDRESS", "STATE", "LEADERS", "REPLICAS", "VERSION"], brokers),
    ];
    if !status.controllers.is_empty() {
        let rows = status
            .controllers
            .iter()
            .map(|it| [it.id.to_string(), state(it).into(), or_dash(version(&it.release))]);
        sections.push(output::table(["CONTROLLER", "STATE", "VERSION"], rows));
    }
    if !status.troubled.is_empty() {
        let rows = status
            .troubled
            .iter()
            .map(|it| [format!("{}:{}", it.topic, it.index), it.reason.clone(), it.remedy.clone()]);
        let mut table = output::table(["PARTITION", "TROUBLE", "REMEDY"], rows);
        let all = (status.offline + status.under_min_isr + status.stalled + status.under_replicated) as usize;
        if all > status.troubled.len() {
            table += &format!("\nand {} more; see `highwater topics describe`", all - status.troubled.len());
        }
        sections.push(table);
    }
    sections.push(match problems {
        [] => "Healthy: every broker is up, and every replica is in sync.".into(),
        _ => format!("Not healthy:\n  {}", problems.join("\n  ")),
    });
    sections.join("\n\n")
}

fn as_json(status: &DescribeStatusResponse, problems: &[String], is_kafka: bool) -> Value {
    let voters = status.voters.iter().map(|(id, address)| json!({"id": id, "address": address.to_string()}));
    let brokers = status.brokers.iter().map(|broker| {
        json!({
            "id": broker.id,
            "rack": broker.rack,
            "address": broker.address.to_string(),
            "state": broker.state,
            "impairment": Some(&broker.impairment).filter(|it| !it.is_empty()),
            "leaders": broker.leaders,
            "replicas": broker.replicas,
            "version": version(&broker.release),
        })
    });
    let controllers = status
        .controllers
        .iter()
        .map(|it| json!({"id": it.id, "state": state(it), "version": version(&it.release)}));
    let troubled = status.troubled.iter().map(
        |it| json!({"topic": it.topic, "partition": it.index, "reason": it.reason, "remedy": it.remedy}),
    );
    json!({
        "healthy": problems.is_empty(),
        "problems": problems,
        "cluster_id": status.cluster(),
        "is_kafka": is_kafka,
        "format": (!is_kafka).then_some(status.format),
        "answered_by": status.answered_by,
        "active_controller": status.active_controller,
        "voters": Value::from_iter(voters),
        "brokers": Value::from_iter(brokers),
        "controllers": Value::from_iter(controllers),
        "topics": status.topics,
        "partitions": status.partitions,
        "offline": status.offline,
        "under_min_isr": status.under_min_isr,
        "stalled": status.stalled,
        "under_replicated": status.under_replicated,
        "troubled": Value::from_iter(troubled),
    })
}
