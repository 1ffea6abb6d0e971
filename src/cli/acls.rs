//! `highwater acls`, with the flags of `kafka-acls`.

use std::collections::BTreeSet;

use cluster::client::Cluster;
use formats::acls::{COLUMNS, as_json, columns, from_json};
use serde_json::json;
use wire::ApiError;
use wire::access::{CLUSTER, Operation, Pattern, Permission, Resource, WILDCARD};
use wire::kafka::{Acl, AclFilter, CreateAclsRequest, DeleteAclsRequest};

use super::confirm::confirm;
use super::options::{Client, change, verdict};
use super::output::{self, counted, shown};
use super::{Failure, Outcome};

const MAX_IMPORT_BYTES: usize = 64 << 20;
const CHANGED_AT_ONCE: usize = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show the ACLs: all, or those that apply to some resources or principals
    List {
        #[command(flatten)]
        resources: Resources,

        /// Only those of this principal
        #[arg(long, value_name = "User:NAME", value_parser = principal)]
        principal: Vec<String>,
    },
    /// Allow or deny operations
    Add(Rules),
    /// Add the ACLs on standard input, as `list --json` prints them for this or a Kafka cluster
    Import,
    /// Remove what `add` with the same flags would add, or all the ACLs of a principal
    Remove {
        #[command(flatten)]
        rules: Rules,

        /// Every ACL that names this principal, whether it allows or denies
        #[arg(long, groups = ["whom", "what"], value_name = "User:NAME", value_parser = principal)]
        #[arg(conflicts_with_all = ["allow_principal", "deny_principal", "host", "operation", "producer", "consumer"])]
        #[arg(conflicts_with_all = ["topic", "group", "transactional_id", "cluster", "resource_pattern_type"])]
        principal: Vec<String>,

        /// Show what would be removed, and remove nothing
        #[arg(long)]
        dry_run: bool,

        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Resources {
    /// A topic, or * for all
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,

    /// A consumer group, or * for all
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,

    /// A transactional id, or * for all
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,

    /// The cluster itself
    #[arg(long)]
    cluster: bool,
}

impl Resources {
    fn each(&self) -> Vec<(Resource, &str)> {
        let named = [
            (Resource::Topic, &self.topic),
            (Resource::Group, &self.group),
            (Resource::TransactionalId, &self.transactional_id),
        ];
        let named = named.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, &**name)));
        named.chain(self.cluster.then_some((Resource::Cluster, CLUSTER))).collect()
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("whom").required(true).multiple(true))]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
struct Rules {
    /// Who may, or User:* for everyone
    #[arg(long, group = "whom", value_name = "User:NAME", value_parser = principal)]
    allow_principal: Vec<String>,

    /// Who may not, whatever else allows it
    #[arg(long, group = "whom", value_name = "User:NAME", value_parser = principal)]
    deny_principal: Vec<String>,

    /// Only from this IP address or range
    #[arg(long, default_value = WILDCARD, value_name = "ADDRESS")]
    host: Vec<String>,

    /// Read, Write, Create, Delete, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite or All
    #[arg(long, group = "what", value_parser = Operation::named)]
    operation: Vec<Operation>,

    /// Write, Describe and Create on the topics; Write and Describe on the transactional ids
    #[arg(long, group = "what", requires = "topic")]
    producer: bool,

    /// Read and Describe on the topics; Read on the groups
    #[arg(long, group = "what", requires = "topic")]
    consumer: bool,

    #[command(flatten)]
    resources: Resources,

    /// Whether the names are whole, or how names begin
    #[arg(long, default_value = "literal", value_parser = ["literal", "prefixed"], value_name = "TYPE")]
    resource_pattern_type: String,
}

fn principal(text: &str) -> Result<String, String> {
    let is_user = text.strip_prefix("User:").is_some_and(|name| !name.is_empty());
    if is_user { Ok(text.into()) } else { Err("write it as User:name".into()) }
}

impl Rules {
    fn operations(&self, resource: Resource) -> Outcome<Vec<Operation>> {
        use Operation::*;
        let (possible, to_produce, to_consume): (&[_], &[_], &[_]) = match resource {
            Resource::Topic => (
                &[Read, Write, Create, Delete, Alter, DescribeConfigs, AlterConfigs],
                &[Write, Describe, Create],
                &[Read, Describe],
            ),
            Resource::Group => (&[Read, Delete, DescribeConfigs, AlterConfigs], &[], &[Read]),
            Resource::TransactionalId => (&[Write], &[Write, Describe], &[]),
            _ => (
                &[Create, Delete, Alter, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
                &[],
                &[],
            ),
        };
        if let Some(odd) =
            self.operation.iter().find(|it| !possible.contains(it) && ![All, Describe].contains(it))
        {
            return Err(Failure::usage(format!(
                "{odd:?} is no operation on a {resource:?}; use All, Describe or one of {possible:?}"
            )));
        }
        let all = [
            &self.operation[..],
            if self.producer { to_produce } else { &[] },
            if self.consumer { to_consume } else { &[] },
        ];
        let nothing =
            || Failure::usage(format!("nothing is given to do with the {resource:?}; add --operation"));
        Some(all.concat()).filter(|it| !it.is_empty()).ok_or_else(nothing)
    }

    fn acls(&self) -> Outcome<BTreeSet<Acl>> {
        let (resources, mut acls) = (self.resources.each(), BTreeSet::new());
        if resources.is_empty() {
            return Err(Failure::usage(
                "name a resource, with --topic, --group, --transactional-id or --cluster",
            ));
        }
        let whom = [(Permission::Allow, &self.allow_principal), (Permission::Deny, &self.deny_principal)];
        let whom = Vec::from_iter(
            whom.into_iter().flat_map(|(permission, all)| all.iter().map(move |it| (permission, it))),
        );
        for (resource, name) in resources {
            let is_prefix = self.resource_pattern_type == "prefixed" && resource != Resource::Cluster;
            for operation in self.operations(resource)? {
                for &(permission, principal) in &whom {
                    acls.extend(self.host.iter().map(|host| Acl {
                        resource_type: resource as i8,
                        resource_name: name.into(),
                        resource_pattern_type: if is_prefix { Pattern::Prefixed } else { Pattern::Literal }
                            as i8,
                        principal: principal.clone(),
                        host: host.clone(),
                        operation: operation as i8,
                        permission_type: permission as i8,
                    }));
                }
            }
        }
        acls.iter().try_for_each(Acl::check).map_err(Failure::usage)?;
        Ok(acls)
    }
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster = client.cluster_or_kafka()?;
    match verb {
        Verb::List { resources, principal } => {
            let (resources, mut acls) = (resources.each(), all(&cluster).await?);
            let applies = |acl: &Acl| {
                resources.iter().any(|&(kind, name)| acl.resource_type == kind as i8 && acl.applies_to(name))
            };
            let names = |acl: &Acl| principal.contains(&acl.principal) || acl.principal == "User:*";
            acls.retain(|it| (resources.is_empty() || applies(it)) && (principal.is_empty() || names(it)));
            client.print(&as_json(&acls), table(&acls))
        }
        Verb::Add(rules) => add(&client, &cluster, &rules.acls()?).await,
        Verb::Import => add(&client, &cluster, &imported()?).await,
        Verb::Remove { rules, principal, dry_run, yes } => {
            let meant = if principal.is_empty() { rules.acls()? } else { BTreeSet::new() };
            let mut acls = all(&cluster).await?;
            acls.retain(|acl| meant.contains(acl) || principal.contains(&acl.principal));
            remove(&client, &cluster, acls, dry_run, yes).await
        }
    }
}

async fn add(client: &Client, cluster: &Cluster, acls: &BTreeSet<Acl>) -> Outcome {
    let new = acls - &all(cluster).await?;
    // All are sent, because the broker's list may be out of date.
    create(cluster, &Vec::from_iter(acls.iter().cloned())).await?;
    let existing = match acls.len() - new.len() {
        0 => String::new(),
        count => format!("; {count} existed already"),
    };
    let listed = if new.is_empty() { ".".into() } else { format!(":\n{}", table(&new)) };
    client.print(&as_json(acls), format!("Added {}{existing}{listed}", counted(new.len(), "ACL")))
}

pub async fn create(cluster: &Cluster, acls: &[Acl]) -> Outcome {
    for some in acls.chunks(CHANGED_AT_ONCE) {
        let response = change(cluster, &CreateAclsRequest { creations: some.to_vec() }).await?;
        response.results.into_iter().try_for_each(|it| verdict(it.error_code, it.error_message))?;
    }
    Ok(())
}

async fn remove(
    client: &Client,
    cluster: &Cluster,
    acls: BTreeSet<Acl>,
    dry_run: bool,
    yes: bool,
) -> Outcome {
    if acls.is_empty() {
        return Err(Failure::refused("there is no such ACL; see `highwater acls list`"));
    }
    let (what, json) = (counted(acls.len(), "ACL"), json!({"acls": as_json(&acls), "removed": !dry_run}));
    if dry_run {
        return client.print(&json, format!("Would remove {what}:\n{}", table(&acls)));
    }
    if !yes {
        output::note(table(&acls));
        confirm(&format!("remove {what}"))?;
    }
    delete(cluster, &Vec::from_iter(acls.iter().cloned())).await?;
    client.print(&json, format!("Removed {what}:\n{}", table(&acls)))
}

pub async fn delete(cluster: &Cluster, acls: &[Acl]) -> Outcome {
    for some in acls.chunks(CHANGED_AT_ONCE) {
        let filters = some.iter().cloned().map(|acl| AclFilter {
            resource_type_filter: acl.resource_type,
            resource_name_filter: Some(acl.resource_name),
            pattern_type_filter: acl.resource_pattern_type,
            principal_filter: Some(acl.principal),
            host_filter: Some(acl.host),
            operation: acl.operation,
            permission_type: acl.permission_type,
        });
        let response = change(cluster, &DeleteAclsRequest { filters: filters.collect() }).await?;
        response.filter_results.into_iter().try_for_each(|it| verdict(it.error_code, it.error_message))?;
    }
    Ok(())
}

async fn all(cluster: &Cluster) -> Outcome<BTreeSet<Acl>> {
    Ok(ask(cluster).await??)
}

/// The inner error is the broker's refusal.
pub async fn ask(cluster: &Cluster) -> Outcome<Result<BTreeSet<Acl>, ApiError>> {
    let response = cluster.retry(async || cluster.call_any(&AclFilter::default()).await).await?;
    if response.error_code.is_error() {
        return Ok(Err(response
            .error_code
            .because(response.error_message.unwrap_or("the broker refused".into()))));
    }
    let acls = response.resources.iter().flat_map(|resource| {
        resource.acls.iter().map(|it| Acl {
            resource_type: resource.resource_type,
            resource_name: resource.resource_name.clone(),
            resource_pattern_type: resource.pattern_type,
            principal: it.principal.clone(),
            host: it.host.clone(),
            operation: it.operation,
            permission_type: it.permission_type,
        })
    });
    Ok(Ok(acls.collect()))
}

fn table(acls: &BTreeSet<Acl>) -> String {
    output::table(COLUMNS, acls.iter().map(|acl| columns(acl).map(|it| shown(&it))))
}

fn imported() -> Outcome<BTreeSet<Acl>> {
    from_json(&super::lines::read_all("the ACLs", MAX_IMPORT_BYTES)?).map_err(|why| {
        Failure::usage(format!("nothing was added: {why}. Give what `highwater acls list --json` prints"))
    })
}
