use std::time::Duration;

use super::pairs;
use crate::config::{
    BucketConfig, BucketRates, Layers, NodeConfig, Settings, Sources, Surroundings, bucket_properties,
    bucket_rates,
};

const KEYS: &str = "~access.key.id=ownid ~secret.access.key=hush";

/// Takes lines with spaces between them, and `~` for `remote.storage.`.
fn file(lines: &str) -> Vec<u8> {
    lines.replace(' ', "\n").replace('~', "remote.storage.").into()
}

fn load(lines: &str) -> Result<(NodeConfig, Vec<String>), String> {
    let file = Some(("server.properties".into(), file(lines)));
    NodeConfig::load(&Sources { file, ..Sources::default() }).map_err(|it| it.to_string())
}

fn tiered(lines: &str) -> Result<NodeConfig, String> {
    Ok(load(&format!("remote.log.storage.system.enable=true {lines}"))?.0)
}

#[test]
fn tiering_is_off_until_it_is_enabled_and_shows_no_key() {
    assert_eq!(load("~url=s3://b").unwrap().0.tiering, None);
    let config = tiered(&format!("~url=s3://b/p/ {KEYS} ~upload.interval.ms=100")).unwrap();
    assert!(!format!("{config:?}").contains("hush"));
    let tiering = config.tiering.unwrap();
    assert_eq!((tiering.bucket.url.as_str(), tiering.cache_bytes), ("s3://b/p", 128 << 20));
    assert_eq!(tiering.upload_interval, Duration::from_millis(100));
    for lines in ["~url=file:///a@b", "~url=gs://b ~use.instance.role=true"] {
        assert!(tiered(lines).unwrap().tiering.is_some());
    }
}

#[test]
fn a_broker_does_not_start_with_a_bucket_that_it_cannot_use() {
    for (lines, expected) in [
        ("", "remote.storage.url is not set"),
        ("~url=s3://b", "set remote.storage.access.key.id and remote.storage.secret.access.key, or"),
        ("~url=az://b", "no credentials"),
        ("~url=gs://b", "set remote.storage.service.account.key, or"),
        ("~url=gs://b ~service.account.key=hush", "not the JSON text"),
        ("~url=gs://b ~secret.access.key=hush", "no meaning for gs://"),
        ("~url=s3://b ~secret.access.key=hush", "go together"),
        ("~url=s3://b ~secret.access.key=hush ~use.instance.role=true", "remove one"),
        ("~url=az://b ~use.instance.role=true", "storage account's name"),
        ("~url=az://b ~access.key.id=a ~secret.access.key=hush!", "base64"),
        ("~url=az://b ~access.key.id=a.test/ ~secret.access.key=hush", "a character"),
        ("~url=s3://me:hush@b/p", "a password"),
        ("~url=s3://b ~endpoint=http://me:hush@localhost", "a password"),
        ("~url=s3://b ~endpoint=localhost:9000", "not a server's address"),
        ("~url=s3://b ~endpoint=http://localhost:99999", "not a server's address"),
        ("~url=s3://b ~region=a.test/", "not a region's name"),
        ("~url=s3://b/../c", "not a plain name"),
        ("~url=https://b", "names no bucket"),
        ("~url=file://folder", "three slashes"),
    ] {
        let error = tiered(lines).expect_err(lines);
        assert!(error.contains(expected) && !error.contains("hush"), "{lines}: {error}");
    }
    assert!(load("~url=s3://me:hush@b").unwrap_err().contains("a password"));
}

#[test]
fn kafkas_plug_ins_are_refused() {
    for name in ["storage.manager.class.name", "storage.manager.class.path", "metadata.manager.class.name"] {
        assert!(load(&format!("remote.log.{name}=x")).unwrap_err().contains("remote.storage.url"));
        assert_eq!(load(&format!("remote.log.{name}=")).unwrap().1.len(), 1);
    }
    let default = "remote.log.metadata.manager.class.name=\
                   org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager";
    assert!(load(default).unwrap().1[0].contains("no effect"));
}

#[test]
fn a_mirror_gets_the_brokers_login_only_with_the_brokers_endpoint() {
    let own = tiered(&format!("~url=s3://own ~endpoint=http://127.0.0.1:1 {KEYS}")).unwrap();
    let own = own.tiering.unwrap().bucket;
    let mirror = |lines: &str| {
        BucketConfig::for_mirror(&bucket_properties(&file(lines), &Surroundings::default())?, Some(&own))
    };
    let lent = mirror("~url=s3://other/p ~region= ~use.instance.role=false").unwrap();
    assert_eq!((lent.url.as_str(), &lent.endpoint, &lent.login), ("s3://other/p", &own.endpoint, &own.login));
    let apart = mirror("~url=s3://other ~access.key.id=a ~secret.access.key=b").unwrap();
    assert!(apart.endpoint.is_none() && apart.login != own.login);
    assert_eq!(mirror("~url=file:///old").unwrap().login, None);
    for (lines, expected) in [
        ("~url=s3://other ~endpoint=http://127.0.0.1:2", "has no keys"),
        ("~url=s3://other ~region=eu-west-1", "has no keys"),
        ("~url=az://other", "has no keys"),
        ("~url=s3://other ~use.instance.role=true", "cannot use"),
        ("~url=s3://other ~truststore.location=/a", "cannot use"),
    ] {
        assert!(mirror(lines).unwrap_err().contains(expected), "{lines}");
    }
    let misspelt = pairs(&[("remote.storage.url", "s3://b"), ("remote.storage.endpont", "x")]);
    assert!(BucketConfig::for_mirror(&misspelt, Some(&own)).unwrap_err().contains("not a setting"));
}

#[test]
fn a_nodes_file_gives_only_the_settings_of_its_bucket() {
    let surroundings = Surroundings { environment: pairs(&[("KEY", "hush")]), read_file: None };
    let lines =
        "config.providers=env ssl.key.password=${env:GONE} ~cache.bytes=1 ~secret.access.key=${env:KEY}";
    let expected: Settings = pairs(&[("remote.storage.secret.access.key", "hush")]);
    assert_eq!(bucket_properties(&file(lines), &surroundings), Ok(expected));
}

#[test]
fn a_brokers_own_rate_overrides_the_clusters() {
    let name = "remote.log.manager.copy.max.bytes.per.second";
    let (broker, cluster) = (pairs(&[(name, "10")]), pairs(&[(name, "20")]));
    let layers = Layers { broker: &broker, cluster: &cluster, ..Layers::default() };
    assert_eq!(bucket_rates(&layers), BucketRates { copy: Some(10), fetch: None });
}
