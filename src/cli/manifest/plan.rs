//! The difference between a manifest and the cluster. These rules alone decide what is removed.

use cluster::config::{self, DELETION_PROTECTION, Scope};
use serde_json::{Value, json};

use super::Mistake;
use super::item::{Item, Part, Section};
use super::live::{Live, is_of_a_move};
use super::read::Manifest;
use crate::cli::kafka;
use crate::cli::output::shown;
use crate::cli::preview::in_words;

const SECRET_ENDINGS: [&str; 4] = ["password", "secret", "jaas.config", "keystore.key"];

#[derive(Debug)]
pub struct Change {
    pub item: Item,
    pub from: Option<String>,
    pub to: Option<String>,
    /// `None` for a removal.
    pub line: Option<usize>,
}

#[derive(Default)]
pub struct Plan {
    /// In the order of their items. A topic that is removed has one change, and a new topic has one for each part.
    pub changes: Vec<Change>,
    /// What the file lacks, and `--prune` would remove.
    pub unlisted: Vec<Item>,
    /// What is left as it is against the file, each with the reason.
    pub skipped: Vec<String>,
    pub mistakes: Vec<Mistake>,
}

impl Plan {
    pub fn between(live: &Live, manifest: &Manifest, prunes: bool) -> Self {
        let mut plan = Self::default();
        for (item, value) in &manifest.items {
            let line = manifest.lines[item];
            // Kafka knows an address only as it was first spelled.
            let (item, from) =
                live.items.get_key_value(item).map_or((item, None), |(item, from)| (item, Some(from)));
            match item {
                Item::Topic(name, part) if live.copies.contains_key(name) => {
                    let why = || {
                        format!("topic {name} is left alone, because mirror {} fills it", live.copies[name])
                    };
                    plan.skipped.extend((*part == Part::Itself).then(why));
                }
                _ if from == Some(value) => {}
                _ => match check(live, item, from, value) {
                    Ok(()) => plan.changes.push(Change {
                        item: item.clone(),
                        from: from.cloned(),
                        to: Some(value.clone()),
                        line: Some(line),
                    }),
                    Err(why) => plan.mistakes.push(Mistake::at(line, why)),
                },
            }
        }
        for (item, value) in live.items.iter().filter(|(item, _)| is_unlisted(manifest, item)) {
            match reason_to_keep(live, item) {
                Some(why) => plan.skipped.extend(prunes.then(|| format!("{item} is kept, because {why}"))),
                None if prunes => plan.changes.push(Change {
                    item: item.clone(),
                    from: Some(value.clone()),
                    to: None,
                    line: None,
                }),
                None => plan.unlisted.push(item.clone()),
            }
        }
        plan.changes.sort_by(|a, b| a.item.cmp(&b.item));
        plan
    }
}

fn check(live: &Live, item: &Item, from: Option<&String>, to: &str) -> Result<(), String> {
    let count = |text: &str| text.parse::<u32>().unwrap_or_default();
    match (item, from, item.setting()) {
        (Item::Topic(name, Part::Partitions), Some(from), _) if count(to) < count(from) => {
            Err(format!("topic {name} has {from} partitions, and the number can only grow"))
        }
        (Item::Topic(name, Part::ReplicationFactor), Some(from), _) if live.is_kafka => {
            Err(format!("topic {name} has a replication factor of {from}; {}", kafka::CANNOT_MOVE))
        }
        (Item::Acl(_), ..) if !live.sections.contains(&Section::Acls) => {
            Err("this cluster has no ACLs; set authorizer.class.name on every node, or leave acls out".into())
        }
        (.., Some((_, name)))
            if live.secrets.contains(item) || SECRET_ENDINGS.iter().any(|it| name.ends_with(it)) =>
        {
            Err(format!("{} is secret, so it cannot be compared; leave it out of the file", shown(name)))
        }
        (.., Some((_, name))) if is_of_a_move(name) => {
            Err(format!("{} belongs to a move of partitions; leave it out", shown(name)))
        }
        // Kafka checks the values itself, but stores a broker's setting under any name.
        (.., Some((scope, name)))
            if !live.is_kafka || scope == Scope::Broker && !config::is_kafka_broker_setting(name) =>
        {
            config::validate(scope, name, to).map(drop)
        }
        _ => Ok(()),
    }
}

/// A section that the file lacks is not the file's business, and neither is a count that the file leaves open.
fn is_unlisted(manifest: &Manifest, item: &Item) -> bool {
    let lists = |item: &Item| manifest.items.contains_key(item);
    manifest.sections.contains(&item.section())
        && !lists(item)
        && match item {
            Item::Topic(_, Part::Partitions | Part::ReplicationFactor) => false,
            Item::Topic(name, Part::Setting(_)) => {
                lists(&Item::Topic(name.clone(), Part::Itself)) && !manifest.bare_topics.contains(name)
            }
            _ => true,
        }
}

fn reason_to_keep(live: &Live, item: &Item) -> Option<String> {
    match item {
        Item::Topic(name, Part::Itself) => {
            let protection =
                live.items.get(&Item::Topic(name.clone(), Part::Setting(DELETION_PROTECTION.into())));
            (protection? == "true").then(|| format!("it has {DELETION_PROTECTION}=true"))
        }
        Item::Topic(_, Part::Setting(name)) if name == DELETION_PROTECTION && live.items[item] == "true" => {
            Some("the file does not set it to false".into())
        }
        Item::Acl(_) | Item::Quota(..) => {
            Some(format!("mirror {} may have copied it", live.mirror_of_access.as_ref()?))
        }
        Item::Setting(name) if live.is_kafka && name == "min.insync.replicas" => {
            Some("Kafka sets it itself".into())
        }
        _ => None,
    }
}

impl Change {
    fn action(&self) -> (&'static str, char) {
        match (&self.from, &self.to) {
            (None, _) => ("add", '+'),
            (_, None) => ("remove", '-'),
            _ => ("change", '~'),
        }
    }

    pub fn text(&self) -> String {
        let values = self.item.key().map(|key| {
            let values = Vec::from_iter(self.from.iter().chain(&self.to).map(|value| in_words(key, value)));
            format!(" = {}", values.join(" -> "))
        });
        format!("{} {}{}", self.action().1, self.item, values.unwrap_or_default())
    }

    pub fn json(&self) -> Value {
        let mut json = describe(&self.item);
        let value = |value: &Option<String>| json!(value.as_ref().filter(|_| self.item.key().is_some()));
        json["action"] = self.action().0.into();
        (json["from"], json["to"], json["line"]) = (value(&self.from), value(&self.to), json!(self.line));
        json
    }
}

pub fn describe(item: &Item) -> Value {
    let name = match item {
        Item::Setting(_) => None,
        Item::Topic(name, _) => Some(name.clone()),
        Item::Acl(acl) => Some(acl.to_string()),
        Item::Quota(entity, _) => Some(entity.to_string()),
    };
    json!({"section": item.section().name(), "name": name, "key": item.key()})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::manifest::read::read;

    const CLUSTER: &str = "
        settings: {min.insync.replicas: 2}
        topics:
          orders: {partitions: 2, replication_factor: 3, settings: {retention.ms: 5}}
          ledger: {partitions: 1, settings: {deletion.protection: true}}
        quotas: [{ip: 10.0.0.1, connection_creation_rate: 5}]";

    fn live() -> Live {
        Live { items: read(CLUSTER).0.items, sections: Section::ALL.into(), ..Live::default() }
    }

    fn pruned(live: &Live, text: &str) -> Vec<String> {
        Plan::between(live, &read(text).0, true).changes.iter().map(Change::text).collect()
    }

    #[test]
    fn only_a_section_that_the_file_has_is_pruned() {
        assert_eq!(pruned(&live(), CLUSTER), [""; 0]);
        assert_eq!(pruned(&live(), "topics:\nquotas:\n"), [""; 0]);
        for bare in ["topics: {orders: }", "topics: {orders: {partitions: 2, settings: }}"] {
            assert_eq!(pruned(&live(), bare), [""; 0]);
        }
        for none in ["topics: {orders: {}, ledger: {}}", "topics: {orders: {settings: {}}}"] {
            assert_eq!(pruned(&live(), none), ["- topic orders: retention.ms = 5"]);
        }
        let lifted = "topics: {orders: , ledger: {settings: {deletion.protection: false}}}";
        assert_eq!(pruned(&live(), lifted), ["~ topic ledger: deletion.protection = true -> false"]);
        assert_eq!(pruned(&live(), "quotas: []"), ["- quota of ip 10.0.0.1: connection_creation_rate = 5"]);
        let unpruned = Plan::between(&live(), &read("{topics: {}, settings: {}}").0, false);
        assert_eq!((unpruned.changes.len(), unpruned.unlisted.len()), (0, 2));
    }

    #[test]
    fn an_address_is_the_same_however_it_is_spelled() {
        let quota = |ip, rate| format!("quotas: [{{ip: '{ip}', connection_creation_rate: {rate}}}]");
        let live = Live { items: read(&quota("::1", 5)).0.items, ..live() };
        assert_eq!(pruned(&live, &quota("0:0:0:0:0:0:0:1", 5)), [""; 0]);
        assert_eq!(
            pruned(&live, &quota("0::1", 6)),
            ["~ quota of ip ::1: connection_creation_rate = 5 -> 6"]
        );
        assert_eq!(pruned(&self::live(), &quota("::FFFF:10.0.0.1", 5)), [""; 0]);
    }

    #[test]
    fn what_is_protected_or_belongs_to_a_mirror_or_to_kafka_is_kept() {
        let copies = [("copy".into(), "move".into())].into();
        let live = Live { copies, mirror_of_access: Some("move".into()), is_kafka: true, ..live() };
        assert_eq!(
            pruned(&live, "{topics: {copy: {partitions: 9}}, quotas: [], settings: {}}"),
            ["- topic orders"]
        );
    }
}
