use std::collections::BTreeSet;

use crate::config::catalog::{
    BUCKET, BUCKET_RATES, CLEANER, Effect, GROUPS, NODE, PER_LISTENER, PER_SHARE_GROUP, SECURITY, SHARE,
    Setting, THROTTLES, TIERING, TOPIC, TRANSACTIONS, group_settings, kafka_only, node_settings,
};

#[test]
fn every_default_is_a_valid_value() {
    for setting in node_settings().chain(TOPIC.iter().chain(group_settings()).copied()) {
        if let Some(default) = setting.default {
            assert_eq!(setting.kind.check(setting.name, default).as_deref(), Ok(default));
        }
    }
}

#[test]
fn a_default_is_the_same_under_its_name_on_a_node() {
    for setting in TOPIC {
        if let Some(last) = setting.synonyms.last() {
            let on_node = last.of(setting).default.map(|default| last.convert(default.into()));
            assert_eq!(on_node.as_deref(), setting.default, "{}", setting.name);
        }
    }
}

#[test]
fn no_name_is_defined_twice() {
    let mut seen = BTreeSet::new();
    for name in node_settings().map(|setting| setting.name).chain(kafka_only()) {
        assert!(seen.insert(name), "{name}");
    }
}

#[test]
fn a_broker_describes_every_setting_that_it_knows() {
    use crate::config::{Layers, Scope, Settings, describe};
    let none = &Settings::new();
    let described = describe(Scope::Broker, &Layers { topic: none, broker: none, cluster: none, node: none });
    for setting in node_settings().chain(TRANSACTIONS.iter().copied()) {
        assert!(described.iter().any(|it| it.name == setting.name), "{}", setting.name);
    }
}

#[test]
fn the_tables_in_the_docs_are_the_catalog() {
    let topic = |effects: &[Effect]| table(TOPIC.iter().filter(|setting| effects.contains(&setting.effect)));
    let tables = [
        table(NODE.iter()),
        table(GROUPS.iter()),
        table(SHARE.iter()),
        table(PER_SHARE_GROUP.iter()),
        table(TRANSACTIONS.iter()),
        table(PER_LISTENER.iter()),
        table(SECURITY.iter()),
        table(THROTTLES.iter()),
        table(CLEANER.iter()),
        table(TIERING.iter().chain(BUCKET).chain(BUCKET_RATES)),
        topic(&[Effect::Acts, Effect::Hidden]),
        topic(&[Effect::Unused]),
    ];
    let docs = include_str!("../../../../../docs/configuration.md");
    let missing: Vec<_> =
        tables.into_iter().filter(|table| !docs.contains(&format!("\n\n{table}\n"))).collect();
    assert!(missing.is_empty(), "docs/configuration.md should have:\n\n{}", missing.join("\n"));
}

fn table<'a>(settings: impl Iterator<Item = &'a Setting>) -> String {
    let mut table = String::from("| Setting | Default | Values | Meaning |\n|---|---|---|---|\n");
    for Setting { name, kind, default, documentation, synonyms, .. } in settings {
        let default = match default {
            None | Some("") => String::new(),
            Some("9223372036854775807") => "no limit".into(),
            Some(value) => format!("`{value}`"),
        };
        let on_node: Vec<_> = synonyms.iter().map(|synonym| format!("`{}`", synonym.name)).collect();
        let on_node =
            if on_node.is_empty() { String::new() } else { format!("<br>node: {}", on_node.join(", ")) };
        let row = format!("| `{name}`{on_node} | {default} | {kind} | {documentation} |\n");
        table += &row.replace("org.apache.kafka.common.replica.", "…").replace("to 2147483647", "up");
    }
    table
}

#[test]
fn the_docs_class_every_setting_of_kafka() {
    let ours = || node_settings().chain(TOPIC.iter().chain(group_settings()).copied());
    let kafkas = || ours().filter(|it| !it.documentation.contains("Not a Kafka setting"));
    let docs = include_str!("../../../../../docs/compatibility.md");
    let differences =
        &docs[docs.find("| Setting | Difference |").unwrap()..docs.find("### Supported").unwrap()];
    let is_same = |it: &Setting| {
        matches!(it.effect, Effect::Acts | Effect::Hidden)
            && !it.documentation.contains("Kafka")
            && !differences.contains(&format!("`{}`", it.name))
    };
    let classes: [(_, BTreeSet<_>); 3] = [
        ("Supported", kafkas().filter(is_same).map(|it| it.name).collect()),
        ("Different", kafkas().filter(|it| !is_same(it)).map(|it| it.name).collect()),
        ("Absent", kafka_only().collect()),
    ];
    let mut text = String::new();
    for (class, names) in classes {
        let mut lines = vec![String::new()];
        for name in names {
            if lines.last().unwrap().len() + name.len() > 116 {
                lines.push(String::new());
            }
            *lines.last_mut().unwrap() += &format!("`{name}` ");
        }
        text += &format!("\n### {class}\n\n{}\n", lines.join("\n").replace(" \n", "\n").trim_end());
    }
    assert!(docs.ends_with(&text), "docs/compatibility.md should end with:\n{text}");
}
