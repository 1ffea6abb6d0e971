//! `highwater export`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use wire::access::{Operation, Pattern, Permission, Resource, WILDCARD};
use wire::kafka::Acl;

use super::VERSION;
use super::item::{Item, Items, Part, Section};
use super::live::Live;
use super::yaml::quoted;
use crate::cli::Outcome;
use crate::cli::options::Client;
use crate::cli::output::{self, counted, joined};

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    client: Client,
}

/// Keeps its keys in the order in which they read best.
enum Tree {
    Text(String),
    Words(Vec<String>),
    List(Vec<Vec<Field>>),
    Map(Vec<Field>),
}

type Field = (String, Tree);

impl Export {
    pub async fn run(self) -> Outcome {
        let live = Live::ask(&self.client.cluster_or_kafka()?, &Section::ALL).await?;
        if !live.copies.is_empty() {
            output::note(format!("Left out: {} that mirrors fill.", counted(live.copies.len(), "topic")));
        }
        live.secrets
            .iter()
            .for_each(|item| output::note(format!("Left out, because its value is secret: {item}.")));
        let sections = live.sections.iter().map(|&it| (it.name().into(), section(it, &live.items)));
        let fields = Vec::from_iter(sections.chain([text("version", VERSION)]));
        self.client.print(&object(&fields), lines(&fields).join("\n"))
    }
}

fn text(key: &str, value: impl ToString) -> Field {
    (key.into(), Tree::Text(value.to_string()))
}

fn section(section: Section, items: &Items) -> Tree {
    let items = items.iter().filter(|(item, _)| item.section() == section);
    match section {
        Section::Settings => {
            Tree::Map(items.filter_map(|(item, value)| Some(text(item.key()?, value))).collect())
        }
        Section::Topics => topics(items),
        Section::Acls => {
            acls(items.filter_map(|(item, _)| if let Item::Acl(acl) = item { Some(acl) } else { None }))
        }
        Section::Quotas => quotas(items),
    }
}

fn topics<'a>(items: impl Iterator<Item = (&'a Item, &'a String)>) -> Tree {
    let mut topics = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (item, value) in items {
        let (Item::Topic(name, part), Some(key)) = (item, item.key()) else { continue };
        let (fields, settings) = topics.entry(name).or_default();
        if matches!(part, Part::Setting(_)) { settings } else { fields }.push(text(key, value));
    }
    let topics = topics.into_iter().map(|(name, (mut fields, settings))| {
        fields.extend((!settings.is_empty()).then(|| ("settings".into(), Tree::Map(settings))));
        (name.clone(), Tree::Map(fields))
    });
    Tree::Map(topics.collect())
}

/// ACLs that differ only in their operation share an entry.
fn acls<'a>(acls: impl Iterator<Item = &'a Acl>) -> Tree {
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for acl in acls {
        let rule = Acl { operation: 0, ..acl.clone() };
        rules.entry((&acl.principal, rule)).or_default().push(Operation::name_of(acl.operation));
    }
    let entries = rules.into_iter().map(|((_, acl), mut operations)| {
        operations.sort();
        let fields = [
            Some(text("principal", &acl.principal)),
            Some(text("permission", Permission::name_of(acl.permission_type))),
            Some(("operations".into(), Tree::Words(operations))),
            Some(text("resource", Resource::name_of(acl.resource_type))),
            (acl.resource_type != Resource::Cluster as i8).then(|| text("name", &acl.resource_name)),
            (acl.resource_pattern_type != Pattern::Literal as i8)
                .then(|| text("pattern", Pattern::name_of(acl.resource_pattern_type))),
            (acl.host != WILDCARD).then(|| text("host", &acl.host)),
        ];
        fields.into_iter().flatten().collect()
    });
    Tree::List(entries.collect())
}

fn quotas<'a>(items: impl Iterator<Item = (&'a Item, &'a String)>) -> Tree {
    let mut quotas = BTreeMap::new();
    for (item, value) in items {
        let Item::Quota(entity, key) = item else { continue };
        let names = || Vec::from_iter(entity.0.iter().rev().map(|(kind, name)| text(kind, name)));
        quotas.entry(entity).or_insert_with(names).push(text(key, value));
    }
    Tree::List(quotas.into_values().collect())
}

fn lines(fields: &[Field]) -> Vec<String> {
    let mut all = Vec::new();
    for (key, value) in fields {
        let (rest, below) = match value {
            Tree::Text(text) => (format!(" {}", quoted(text)), Vec::new()),
            Tree::Words(words) => (format!(" [{}]", joined(words, ", ")), Vec::new()),
            Tree::List(entries) if entries.is_empty() => (" []".into(), Vec::new()),
            Tree::Map(fields) if fields.is_empty() => (" {}".into(), Vec::new()),
            Tree::Map(fields) => (String::new(), lines(fields)),
            Tree::List(entries) => {
                let marked = entries.iter().flat_map(|entry| lines(entry).into_iter().enumerate());
                (
                    String::new(),
                    marked
                        .map(|(row, line)| format!("{} {line}", if row == 0 { '-' } else { ' ' }))
                        .collect(),
                )
            }
        };
        all.push(format!("{}:{rest}", quoted(key)));
        all.extend(below.into_iter().map(|line| format!("  {line}")));
    }
    all
}

/// The keys come out sorted, which leaves `version` last.
fn object(fields: &[Field]) -> Value {
    let value = |(key, tree): &Field| match tree {
        Tree::Text(text) if ["partitions", "replication_factor", "version"].contains(&&**key) => {
            text.parse::<u32>().map_or(json!(text), Value::from)
        }
        Tree::Text(text) => json!(text),
        Tree::Words(words) => json!(words),
        Tree::List(entries) => entries.iter().map(|entry| object(entry)).collect(),
        Tree::Map(fields) => object(fields),
    };
    Map::from_iter(fields.iter().map(|field| (field.0.clone(), value(field)))).into()
}
