//! Reads a manifest, and finds the mistakes that show without a cluster.

use std::collections::{BTreeMap, BTreeSet};

use cluster::config;
use cluster::metadata::{check_topic_name, is_internal};
use wire::access::{CLUSTER, Operation, Pattern, Permission, Resource, WILDCARD};
use wire::kafka::Acl;

use super::item::{ENTITY_TYPES, Entity, Item, Items, Part, Section};
use super::yaml::{self, Entry, Node, Value};
use super::{Mistake, VERSION};
use crate::text::shown;

const ACL_KEYS: [&str; 7] = ["principal", "permission", "operations", "resource", "name", "pattern", "host"];

#[derive(Default)]
pub struct Manifest {
    pub items: Items,
    pub lines: BTreeMap<Item, usize>,
    /// The sections that the file has. It says nothing about the others.
    pub sections: Vec<Section>,
    /// The topics that have nothing under their name or under `settings`. The file says nothing about their settings.
    pub bare_topics: BTreeSet<String>,
    /// The file ends with its version, so it has not been cut short.
    pub is_whole: bool,
}

/// Returns what could be read, and the mistakes in the rest.
pub fn read(text: &str) -> (Manifest, Vec<Mistake>) {
    let mut reader = Reader::default();
    match yaml::parse(text) {
        Ok(Some(root)) => {
            reader.each(Entry { key: "the file".into(), line: root.line, value: root }.map(), Reader::section)
        }
        Ok(None) => reader.mistakes.push(Mistake::at(1, "the file is empty; begin with `highwater export`")),
        Err(mistake) => reader.mistakes.push(mistake),
    }
    (reader.manifest, reader.mistakes)
}

#[derive(Default)]
struct Reader {
    manifest: Manifest,
    mistakes: Vec<Mistake>,
}

type Read<T = ()> = Result<T, Mistake>;

impl Reader {
    /// Goes on after a mistake, so that one run reports them all.
    fn each(&mut self, entries: Read<Vec<Entry>>, read: impl Fn(&mut Self, &Entry) -> Read) {
        for entry in entries.map_err(|mistake| self.mistakes.push(mistake)).unwrap_or_default() {
            let outcome = read(self, &entry);
            self.mistakes.extend(outcome.err());
        }
    }

    fn add(&mut self, item: Item, value: &str, line: usize) -> Read {
        if let Some(first) = self.manifest.lines.get(&item) {
            return Err(Mistake::at(line, format!("{item} is given twice; the first is on line {first}")));
        }
        self.manifest.items.insert(item.clone(), item.canonical(value));
        self.manifest.lines.insert(item, line);
        Ok(())
    }

    fn section(&mut self, entry: &Entry) -> Read {
        self.manifest.is_whole = entry.key == "version";
        let Some(section) = Section::ALL.into_iter().find(|section| section.name() == entry.key) else {
            return match entry.key.as_str() {
                "version" if entry.text()? == VERSION.to_string() => Ok(()),
                "version" => Err(entry.mistake(format!("this release reads only version {VERSION}"))),
                _ => Err(entry.unknown(&["settings", "topics", "acls", "quotas", "version"])),
            };
        };
        self.manifest.sections.extend((!entry.is_bare()).then_some(section));
        match section {
            Section::Settings => {
                self.each(entry.map(), |this, it| this.setting(Item::Setting(it.key.clone()), it))
            }
            Section::Topics => self.each(entry.map(), Self::topic),
            Section::Acls => self.each(entry.list("an ACL"), Self::acl),
            Section::Quotas => self.each(entry.list("a quota"), Self::quota),
        }
        Ok(())
    }

    fn setting(&mut self, item: Item, entry: &Entry) -> Read {
        let value =
            config::without_unit(&entry.key, &entry.texts()?.join(",")).map_err(|why| entry.mistake(why))?;
        self.add(item, &value, entry.line)
    }

    fn topic(&mut self, topic: &Entry) -> Read {
        check_topic_name(&topic.key).map_err(|error| topic.mistake(error.message))?;
        if is_internal(&topic.key) {
            return Err(topic.mistake(format!("{} is an internal topic; leave it out", topic.key)));
        }
        let item = |part| Item::Topic(topic.key.clone(), part);
        self.add(item(Part::Itself), "", topic.line)?;
        self.manifest.bare_topics.extend(topic.is_bare().then(|| topic.key.clone()));
        self.each(topic.map(), |this, entry| match entry.key.as_str() {
            "partitions" => this.add(item(Part::Partitions), &entry.count(i32::MAX)?, entry.line),
            "replication_factor" => {
                this.add(item(Part::ReplicationFactor), &entry.count(i16::MAX.into())?, entry.line)
            }
            "settings" => {
                this.manifest.bare_topics.extend(entry.is_bare().then(|| topic.key.clone()));
                this.each(entry.map(), |this, it| this.setting(item(Part::Setting(it.key.clone())), it));
                Ok(())
            }
            _ => Err(entry.unknown(&["partitions", "replication_factor", "settings"])),
        });
        Ok(())
    }

    fn acl(&mut self, rule: &Entry) -> Read {
        let fields = rule.map()?;
        if let Some(odd) = fields.iter().find(|field| !ACL_KEYS.contains(&&*field.key)) {
            return Err(odd.unknown(&ACL_KEYS));
        }
        let field = |key: &str| fields.iter().find(|field| field.key == key);
        let required = |key: &str| field(key).ok_or_else(|| rule.mistake(format!("this ACL lacks {key}")));
        let resource = required("resource")?.choice(Resource::named)?;
        let name = match field("name") {
            None if resource == Resource::Cluster => CLUSTER.into(),
            _ => required("name")?.text()?,
        };
        let template = Acl {
            resource_type: resource as i8,
            resource_name: name,
            resource_pattern_type: field("pattern")
                .map_or(Ok(Pattern::Literal), |it| it.choice(Pattern::named))?
                as i8,
            principal: required("principal")?.text()?,
            host: field("host").map_or(Ok(WILDCARD.into()), Entry::text)?,
            operation: Operation::All as i8,
            permission_type: required("permission")?.choice(Permission::named)? as i8,
        };
        template.check().map_err(|why| rule.mistake(why))?;
        if template.principal.starts_with("user:") {
            return Err(required("principal")?.mistake("write the principal as User:name, with a capital U"));
        }
        let operations = required("operations")?;
        let names = operations.texts()?;
        if names.is_empty() {
            return Err(operations.mistake("operations is empty; name some, or leave the ACL out"));
        }
        for name in names {
            let operation = Operation::named(&name).map_err(|why| operations.mistake(why))? as i8;
            self.add(Item::Acl(Acl { operation, ..template.clone() }), "", rule.line)?;
        }
        Ok(())
    }

    /// The cluster knows which keys there are, and judges them later.
    fn quota(&mut self, quota: &Entry) -> Read {
        let (names, limits): (Vec<_>, Vec<_>) =
            quota.map()?.into_iter().partition(|it| ENTITY_TYPES.contains(&&*it.key));
        if names.is_empty() || limits.is_empty() {
            return Err(quota.mistake(
                "a quota needs a user, a client-id or an ip, and a limit such as producer_byte_rate",
            ));
        }
        let entity = Entity(names.iter().map(|it| Ok((it.key.clone(), it.text()?))).collect::<Read<_>>()?);
        self.each(Ok(limits), |this, limit| {
            let text = config::without_unit(&limit.key, &limit.text()?).map_err(|why| limit.mistake(why))?;
            let number = text.trim().parse::<f64>().ok().filter(|number| number.is_finite() && *number > 0.0);
            let number = number.ok_or_else(|| limit.wrong(&text, "a number above 0"))?;
            this.add(Item::Quota(entity.clone(), limit.key.clone()), &number.to_string(), limit.line)
        });
        Ok(())
    }
}

impl Entry {
    /// A heading with nothing under it is too easily left behind to mean that everything should go.
    fn is_bare(&self) -> bool {
        matches!(*self.value.value, Value::Null)
    }

    fn mistake(&self, text: impl ToString) -> Mistake {
        Mistake::at(self.line, text)
    }

    fn unknown(&self, known: &[&str]) -> Mistake {
        self.mistake(format!(
            "{} is not known here; use {}, or check the indentation",
            shown(&self.key),
            known.join(", ")
        ))
    }

    fn wrong(&self, value: &str, wanted: &str) -> Mistake {
        self.mistake(format!("{} cannot be '{}'; use {wanted}", shown(&self.key), shown(value)))
    }

    fn map(&self) -> Read<Vec<Entry>> {
        match &*self.value.value {
            Value::Map(entries) => Ok(entries.clone()),
            Value::Null => Ok(Vec::new()),
            _ => Err(self.mistake(format!("{} must hold lines of the form `name: value`", shown(&self.key)))),
        }
    }

    /// `each` names an element in messages.
    fn list(&self, each: &str) -> Read<Vec<Entry>> {
        let element = |node: &Node| Entry { key: each.into(), line: node.line, value: node.clone() };
        match &*self.value.value {
            Value::List(nodes) => Ok(nodes.iter().map(element).collect()),
            Value::Null => Ok(Vec::new()),
            _ => {
                Err(self.mistake(format!("{} must be a list, with `- ` before each entry", shown(&self.key))))
            }
        }
    }

    fn text(&self) -> Read<String> {
        match &*self.value.value {
            Value::Text(text) => Ok(text.clone()),
            Value::Null => {
                Err(self
                    .mistake(format!("{} has no value; give one, or leave the line out", shown(&self.key))))
            }
            _ => Err(self.mistake(format!("{} takes a single value", shown(&self.key)))),
        }
    }

    /// One value, or a list of them.
    fn texts(&self) -> Read<Vec<String>> {
        match &*self.value.value {
            Value::List(_) => self.list(&self.key)?.iter().map(Entry::text).collect(),
            _ => Ok(vec![self.text()?]),
        }
    }

    fn count(&self, most: i32) -> Read<String> {
        let text = self.text()?;
        let count = text.trim().parse().ok().filter(|count| (1..=most).contains(count));
        count
            .map(|count| count.to_string())
            .ok_or_else(|| self.wrong(&text, &format!("an integer from 1 to {most}")))
    }

    fn choice<T>(&self, named: fn(&str) -> Result<T, String>) -> Read<T> {
        named(&self.text()?).map_err(|why| self.mistake(why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_is_spelled() {
        let plain = "topics:\n  a:\n    settings:\n      cleanup.policy: compact,delete\n      retention.ms: 86400000\n  \
                     no:\n    settings:\n      cleanup.policy: compact,delete\n      retention.ms: 1\n";
        let fancy = "---\r\n# Ours\r\ntopics:\r\n    a: {settings: &both {cleanup.policy: [compact, delete], retention.ms: 1d}}\r\n    \
                     'no':\r\n        settings:\r\n            <<: *both\r\n            retention.ms: \"1\"  ";
        let ((plain, none), (fancy, neither)) = (read(plain), read(fancy));
        assert_eq!((none, neither, plain.items.len()), (vec![], vec![], 6));
        assert_eq!(plain.items, fancy.items);
    }

    #[test]
    fn each_mistake_is_reported_with_its_line() {
        let acl =
            "acls:\n- {principal: 'User:a', permission: Allow, resource: Topic, name: t, operations: Read}\n";
        for (text, line, words) in [
            ("# nothing\n", 1, "empty"),
            ("topic:\n  a:\n", 1, "topic is not known"),
            ("topics:\n  a:\n  b:\n  a:\n", 4, "the first is on line 2"),
            ("topics:\n  a:\n\tpartitions: 1\n", 3, "not YAML"),
            ("topics:\n  a:\n    partitions: 0\n", 3, "from 1"),
            ("topics:\n  a:\n    retention.ms: 5\n", 3, "retention.ms is not known"),
            ("topics:\n  a b:\n", 2, "cannot name a topic"),
            ("topics:\n  __consumer_offsets:\n", 2, "internal"),
            ("topics:\n- a\n", 1, "name: value"),
            ("settings:\n  log.retention.ms:\n", 2, "no value"),
            ("settings:\n  log.retention.bytes: 10G\n", 2, "10GiB"),
            ("settings: {}\n---\ntopics: {}\n", 2, "second document"),
            ("settings: {}\n\0topics: {}\n", 2, "NUL"),
            (&acl.replace("Read", "Reed"), 2, "none of"),
            (&acl.replace("'User:a'", "“User:a”"), 2, "typographic"),
            (&acl.replace("permission: Allow,", ""), 2, "lacks permission"),
            (&format!("{acl}{}", &acl[6..]), 3, "twice"),
            ("quotas:\n- user: a\n  producer_byte_rate: 0\n", 3, "above 0"),
            ("quotas:\n- user:\n  producer_byte_rate: 1\n", 2, "no value"),
            ("version: 2\n", 1, "version 1"),
        ] {
            let (_, mistakes) = read(text);
            assert!(
                matches!(&mistakes[..], [it] if it.line == line && it.text.contains(words)),
                "{text}: {mistakes:?}"
            );
        }
    }
}
