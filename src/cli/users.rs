//! `highwater users`: SCRAM passwords, and quotas by user.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use cluster::client::Cluster;
use cluster::security::scram;
use serde::Serialize;
use serde_json::json;
use wire::access::Scram;
use wire::kafka::*;
use wire::platform::os;

use super::confirm::confirm;
use super::options::{Client, change, verdict};
use super::output::{self, joined, or_dash, shown};
use super::{Failure, Outcome, lines, moves};

const PRODUCE: &str = "producer_byte_rate";
const FETCH: &str = "consumer_byte_rate";
const MAX_PASSWORD_BYTES: usize = 4096;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show who has a SCRAM password or a quota
    List,
    /// Create a user or change its password, which is read from standard input
    Set(Set),
    /// Limit how fast a user may produce and consume on each broker
    Quota(Quota),
    /// Remove a user's passwords. Its ACLs and quota stay
    Delete(Delete),
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster = client.cluster_or_kafka()?;
    match verb {
        Verb::List => list(&client, &cluster).await,
        Verb::Set(set) => set.run(&client, &cluster).await,
        Verb::Quota(quota) => quota.run(&client, &cluster).await,
        Verb::Delete(delete) => delete.run(&client, &cluster).await,
    }
}

async fn mechanisms(cluster: &Cluster) -> Outcome<BTreeMap<String, Vec<Scram>>> {
    let request = DescribeUserScramCredentialsRequest::default();
    let response = cluster.retry(async || cluster.call_any(&request).await).await?;
    verdict(response.error_code, response.error_message)?;
    let kinds = |infos: Vec<CredentialInfo>| {
        MECHANISMS.into_iter().filter(|kind| infos.iter().any(|it| it.mechanism == kind.code())).collect()
    };
    Ok(response.results.into_iter().map(|it| (it.user, kinds(it.credential_infos))).collect())
}

#[derive(Default, Serialize)]
struct Listed {
    user: String,
    mechanisms: Vec<String>,
    producer_byte_rate: Option<u64>,
    consumer_byte_rate: Option<u64>,
}

async fn list(client: &Client, cluster: &Cluster) -> Outcome {
    let mut users = BTreeMap::<String, Listed>::new();
    for (user, kinds) in mechanisms(cluster).await? {
        users.entry(user).or_default().mechanisms = kinds.iter().map(Scram::to_string).collect();
    }
    let components = vec![QuotaComponent { entity_type: "user".into(), match_type: 2, _match: None }];
    let request = DescribeClientQuotasRequest { components, strict: true };
    let response = cluster.retry(async || cluster.call_any(&request).await).await?;
    if response.error_code.is_error() {
        output::note(format!("Quotas are not shown ({}).", response.error_code));
    }
    for DescribedQuota { mut entity, values } in response.entries.into_iter().flatten() {
        let Some(user) = entity.pop().and_then(|it| it.entity_name) else { continue };
        let rate = |key| values.iter().find(|it| it.key == key).map(|it| it.value as u64);
        let listed = users.entry(user).or_default();
        (listed.producer_byte_rate, listed.consumer_byte_rate) = (rate(PRODUCE), rate(FETCH));
    }
    let users = Vec::from_iter(users.into_iter().map(|(user, listed)| Listed { user, ..listed }));
    let rows = users.iter().map(|it| {
        let mechanisms = or_dash(Some(it.mechanisms.join(",")).filter(|it| !it.is_empty()));
        [shown(&it.user), mechanisms, or_dash(it.producer_byte_rate), or_dash(it.consumer_byte_rate)]
    });
    client.print(&users, output::table(["USER", "MECHANISMS", "PRODUCE B/S", "CONSUME B/S"], rows))
}

async fn alter(cluster: &Cluster, request: AlterUserScramCredentialsRequest) -> Outcome {
    let mut requests = vec![request];
    // Kafka refuses a request that names a user twice.
    if cluster.is_kafka().await? {
        let AlterUserScramCredentialsRequest { deletions, upsertions } = requests.remove(0);
        let request = |deletions, upsertions| AlterUserScramCredentialsRequest { deletions, upsertions };
        requests.extend(deletions.into_iter().map(|deletion| request(vec![deletion], Vec::new())));
        requests.extend(upsertions.into_iter().map(|upsertion| request(Vec::new(), vec![upsertion])));
    }
    for request in &requests {
        let results = change(cluster, request).await?.results;
        results.into_iter().try_for_each(|it| verdict(it.error_code, it.error_message))?;
    }
    Ok(())
}

#[derive(clap::Args)]
struct Set {
    user: String,

    /// Set the password of this mechanism alone
    #[arg(long, value_parser = mechanism, value_name = "SCRAM-SHA-256|SCRAM-SHA-512")]
    mechanism: Option<Scram>,
}

const MECHANISMS: [Scram; 2] = [Scram::Sha256, Scram::Sha512];

fn mechanism(text: &str) -> Result<Scram, String> {
    let named = MECHANISMS.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(text));
    named.ok_or_else(|| "use SCRAM-SHA-256 or SCRAM-SHA-512".into())
}

/// Reads from a pipe or a file only: an argument would show in the process list, and a terminal would echo.
fn read_password() -> Outcome<String> {
    let text = if io::stdin().is_terminal() {
        String::new()
    } else {
        lines::read_all("the password", MAX_PASSWORD_BYTES)?
    };
    match Vec::from_iter(text.trim_end_matches(['\r', '\n']).lines())[..] {
        [password] if !password.is_empty() => Ok(password.into()),
        _ => Err(Failure::usage(
            "give the password as one line on standard input, as in `highwater users set alice < password.txt`",
        )),
    }
}

impl Set {
    async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let (password, iterations) = (read_password()?, *scram::ITERATIONS.start());
        let kinds = self.mechanism.map_or(MECHANISMS.into(), |only| vec![only]);
        let upsertions = kinds.iter().map(|&kind| {
            let salt = scram::random_text(&*os::platform().host);
            ScramCredentialUpsertion {
                name: self.user.clone(),
                mechanism: kind.code(),
                iterations: iterations as i32,
                salted_password: scram::salted(kind, &password, salt.as_bytes(), iterations).into(),
                salt: salt.into(),
            }
        });
        alter(
            cluster,
            AlterUserScramCredentialsRequest { deletions: Vec::new(), upsertions: upsertions.collect() },
        )
        .await?;
        let json =
            json!({"user": self.user, "mechanisms": Vec::from_iter(kinds.iter().map(Scram::to_string))});
        client.print(&json, format!("User {} can log in by {}.", shown(&self.user), joined(kinds, " and ")))
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("rate").required(true).multiple(true))]
struct Quota {
    user: String,

    /// Bytes a second, or 0 to remove the limit
    #[arg(long, group = "rate", value_name = "BYTES", value_parser = moves::rate)]
    producer_byte_rate: Option<u64>,

    /// Bytes a second, or 0 to remove the limit
    #[arg(long, group = "rate", value_name = "BYTES", value_parser = moves::rate)]
    consumer_byte_rate: Option<u64>,
}

impl Quota {
    async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let rates = [(PRODUCE, self.producer_byte_rate), (FETCH, self.consumer_byte_rate)].into_iter();
        let ops = rates.filter_map(|(key, rate)| {
            Some(QuotaOperation { key: key.into(), value: rate? as f64, remove: rate? == 0 })
        });
        let entity = vec![QuotaEntity { entity_type: "user".into(), entity_name: Some(self.user.clone()) }];
        let request = AlterClientQuotasRequest {
            entries: vec![QuotaAlteration { entity, ops: ops.collect() }],
            validate_only: false,
        };
        change(cluster, &request)
            .await?
            .entries
            .into_iter()
            .try_for_each(|it| verdict(it.error_code, it.error_message))?;
        let json =
            json!({"user": self.user, PRODUCE: self.producer_byte_rate, FETCH: self.consumer_byte_rate});
        client.print(&json, format!("Changed the quota of user {}.", shown(&self.user)))
    }
}

#[derive(clap::Args)]
struct Delete {
    user: String,

    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Delete {
    async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let what = format!("user {}", shown(&self.user));
        let missing =
            || Failure::refused(format!("there is no {what} with a password; see `highwater users list`"));
        let kinds = mechanisms(cluster).await?.remove(&self.user).ok_or_else(missing)?;
        let report =
            |deleted: bool, text| client.print(&json!({"user": self.user, "deleted": deleted}), text);
        if self.dry_run {
            return report(false, format!("Would delete {what}."));
        }
        if !self.yes {
            confirm(&format!("delete {what}"))?;
        }
        let deletions =
            kinds.iter().map(|it| ScramCredentialDeletion { name: self.user.clone(), mechanism: it.code() });
        alter(
            cluster,
            AlterUserScramCredentialsRequest { deletions: deletions.collect(), upsertions: Vec::new() },
        )
        .await?;
        report(true, format!("Deleted {what}."))
    }
}
