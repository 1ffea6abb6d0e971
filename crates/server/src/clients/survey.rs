//! Asks every broker for its clients, and merges the answers.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError};
use futures_util::future::join_all;
use serde::Serialize;
use wire::NodeId;
use wire::clients::{ClientReport, DescribeClientsRequest, TopicUse};

#[derive(Debug, Default, Serialize)]
pub struct Survey {
    /// The busiest first.
    pub clients: Vec<Client>,
    /// At least this many more clients match.
    pub omitted: u32,
    /// The brokers whose clients are missing.
    pub unanswered: Vec<NodeId>,
}

/// One client, summed over the brokers.
#[derive(Debug, Serialize)]
pub struct Client {
    #[serde(flatten)]
    pub report: ClientReport,
    /// The average bytes of a produced batch.
    pub batch_size: Option<u64>,
    pub brokers: Vec<NodeId>,
}

impl Client {
    /// What the client has done with a topic in the last minute.
    pub fn use_of(&self, topic: &str) -> Option<&TopicUse> {
        self.report.topics.iter().find(|it| it.name == topic)
    }
}

/// Fails if a broker refuses, or if no broker answers. The default request asks for all clients.
pub async fn survey(cluster: &Cluster, request: &DescribeClientsRequest) -> Result<Survey, ClusterError> {
    let brokers = cluster.metadata(Some(&[]), false).await?.brokers;
    let ask = |broker: NodeId| async move { (broker, cluster.call(broker, request, Duration::ZERO).await) };
    let answers = join_all(Vec::from_iter(brokers.iter().map(|it| ask(it.node_id)))).await;
    let mut survey = Survey::default();
    let mut reports = Vec::new();
    for (broker, answer) in answers {
        match answer {
            Ok(response) if response.error_code.is_error() => {
                let why = "listing clients needs Describe on the cluster";
                return Err(response.error_code.because(why).into());
            }
            Ok(response) => {
                survey.omitted = survey.omitted.max(response.omitted);
                reports.extend(response.clients.into_iter().map(|report| (broker, report)));
            }
            Err(error) if survey.unanswered.len() + 1 == brokers.len() => return Err(error),
            Err(_) => survey.unanswered.push(broker),
        }
    }
    survey.clients = merge(reports);
    Ok(survey)
}

fn merge(reports: Vec<(NodeId, ClientReport)>) -> Vec<Client> {
    let mut clients = BTreeMap::<_, Client>::new();
    for (broker, report) in reports {
        let key = (report.user.clone(), report.client_id.clone(), report.address.clone());
        match clients.get_mut(&key) {
            Some(client) => {
                client.brokers.push(broker);
                add(&mut client.report, report);
            }
            None => _ = clients.insert(key, Client { report, batch_size: None, brokers: vec![broker] }),
        }
    }
    let mut clients = Vec::from_iter(clients.into_values());
    for client in &mut clients {
        client.batch_size = client.report.per_second.batch_size();
        client.report.topics.sort_by(|a, b| b.load().total_cmp(&a.load()).then_with(|| a.name.cmp(&b.name)));
    }
    clients.sort_by(|a, b| b.report.per_second.load().total_cmp(&a.report.per_second.load()));
    clients
}

fn add(sum: &mut ClientReport, part: ClientReport) {
    if sum.software.is_empty() {
        (sum.software, sum.software_version) = (part.software, part.software_version);
    }
    sum.connections += part.connections;
    sum.per_second += part.per_second;
    sum.acks = sum.acks.take().or(part.acks);
    sum.last_error = sum.last_error.take().or(part.last_error);
    sum.omitted_topics = sum.omitted_topics.max(part.omitted_topics);
    for topic in part.topics {
        match sum.topics.iter_mut().find(|it| it.name == topic.name) {
            Some(known) => {
                known.writes |= topic.writes;
                known.reads |= topic.reads;
                known.bytes_in_per_second += topic.bytes_in_per_second;
                known.bytes_out_per_second += topic.bytes_out_per_second;
            }
            None => sum.topics.push(topic),
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::clients::ClientRates;

    use super::*;

    fn report(client_id: &str, requests: f64, topic: TopicUse) -> ClientReport {
        ClientReport {
            client_id: Some(client_id.into()),
            connections: 1,
            per_second: ClientRates { requests, ..ClientRates::default() },
            topics: vec![TopicUse { name: "orders".into(), ..topic }],
            ..ClientReport::default()
        }
    }

    #[test]
    fn a_client_is_ranked_by_its_sum_over_the_brokers() {
        let writes = TopicUse { writes: true, bytes_in_per_second: 5.0, ..TopicUse::default() };
        let reads = TopicUse { reads: true, ..TopicUse::default() };
        let clients = merge(vec![
            (NodeId(1), report("lone", 30.0, reads.clone())),
            (NodeId(1), report("spread", 20.0, writes)),
            (NodeId(2), report("spread", 20.0, reads)),
        ]);
        let [first, second] = &clients[..] else { panic!("{clients:?}") };
        assert_eq!((first.report.per_second.requests, first.report.connections), (40.0, 2));
        assert_eq!((first.brokers.len(), second.brokers.len()), (2, 1));
        let orders = first.use_of("orders").unwrap();
        assert!(orders.writes && orders.reads && orders.bytes_in_per_second == 5.0);
    }
}
