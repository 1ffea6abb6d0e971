//! What the command line reads: the manifest for `apply`, ACLs for `acls import`, and records for `produce --json`.

use formats::manifest::read::read;
use formats::manifest::yaml::{self, Value};
use formats::{acls, record_json};

use crate::rig::{Target, choose, chosen};

const ALIASES: &str = "topics:\n  a: &a\n    partitions: 1\n  b: {<<: [*a], settings: {retention.ms: !!str 1h}}\n\
    quotas: [{ip: \"::1\", connection_creation_rate: 1e3}]\nversion: '1'\n";
const ACLS: &str = r#"[{"resource": "Topic", "name": "a", "pattern": "Prefixed", "permission": "Allow",
    "principal": "User:b", "operation": "Read", "host": "10.0.0.0/8"}]"#;
const RECORD: &str = r#"{"partition": 1, "timestamp": 2, "key": {"base64": "/w=="}, "value": null,
    "headers": [{"key": "a", "value": "b"}]}"#;

fn parse(input: &[u8]) -> bool {
    let (choice, bytes) = choose(input, 4);
    let text = &*String::from_utf8_lossy(bytes);
    match choice {
        0 => {
            let (manifest, mistakes) = read(text);
            manifest.items.keys().for_each(|item| _ = item.to_string());
            mistakes.is_empty()
        }
        // What `export` writes, `apply` must read as the same.
        1 => {
            let root = yaml::parse(&format!("a: {}\n", yaml::quoted(text))).unwrap().unwrap();
            let Value::Map(entries) = &*root.value else { panic!("it is no map") };
            assert!(matches!(&*entries[0].value.value, Value::Text(read) if read == text));
            true
        }
        2 => acls::from_json(text)
            .inspect(|all| assert_eq!(acls::from_json(&acls::as_json(all).to_string()).as_ref(), Ok(all)))
            .is_ok(),
        _ => serde_json::from_str::<record_json::Line>(text).is_ok(),
    }
}

pub fn target() -> Target {
    let (_, rest) = include_str!("../../../docs/git.md").split_once("```yaml\n").unwrap();
    let (documented, _) = rest.split_once("```").unwrap();
    let seeds = [(0, documented), (0, ALIASES), (1, "a:b"), (1, "-1.5"), (2, ACLS), (3, RECORD)];
    let words = &[
        "\n",
        "  ",
        "- ",
        ": ",
        "&a ",
        "*a",
        "<<: ",
        "---\n",
        "!a ",
        "|\n",
        "? ",
        "~",
        "\"",
        "\\u",
        "é",
        "\u{a0}",
        "-1",
        "1e999",
        "2147483648",
        "Cluster",
        "Deny",
        "User:*",
        "::/0",
    ];
    Target {
        seeds: seeds.map(|(choice, text)| chosen(choice, text)).into(),
        memory: 768 << 20,
        words,
        parse: Box::new(parse),
    }
}
