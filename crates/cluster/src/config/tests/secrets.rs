//! Secrets and logins that come from other files and from the environment.

use std::io;
use std::path::Path;

use super::pairs;
use crate::config::*;

const SASL: &str = "listeners=SASL_PLAINTEXT://:9092\nlistener.security.protocol.map=CONTROLLER:PLAINTEXT\n\
    sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256\nsasl.mechanism.inter.broker.protocol=PLAIN\n";

const JAAS: &str = "\u{feff}// For every listener.\r\nKafkaServer {\r\n  PlainLoginModule required username=no password=no;\r\n};\r\n\
    sasl_plaintext.KafkaServer{ /* This one's own. */\r\n  a.PlainLoginModule required\r\n    username=\"node\" password=\"hush\"\r\n\
    user_admin=\"a//b\";\r\n  a.ScramLoginModule required;\r\n};\r\nKafkaClient { ScramLoginModule required username=shop password=pencil; };";

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    Ok(match path.to_str().unwrap() {
        "/run/secrets.properties" => "admin=from-a-file\n".into(),
        "/run/bob" | "/etc/kafka/secrets/password" => "from-a-directory\n".into(),
        "/etc/jaas.conf" => JAAS.into(),
        _ => return Err(io::ErrorKind::NotFound.into()),
    })
}

fn surroundings(variables: &[(&str, &str)]) -> Surroundings {
    let environment = pairs(&[&[("SECRET", "from-a-variable"), ("EMPTY", "")], variables].concat());
    Surroundings { environment, read_file: Some(read_file) }
}

fn load(file: &str, variables: &[(&str, &str)]) -> Result<NodeConfig, String> {
    let sources = Sources {
        file: Some(("f".into(), file.into())),
        surroundings: surroundings(variables),
        ..Default::default()
    };
    NodeConfig::load(&sources).map(|it| it.0).map_err(|it| it.to_string())
}

fn users(config: &NodeConfig, mechanism: Mechanism) -> Vec<(&str, &str)> {
    let users = &config.security.listeners["SASL_PLAINTEXT"].sasl[&mechanism].users;
    users.iter().map(|(name, password)| (&**name, &*password.0)).collect()
}

fn with_password(password: &str, more: &str) -> Result<NodeConfig, String> {
    load(
        &format!(
            "{SASL}sasl.jaas.config=PlainLoginModule required username=admin password=\"{password}\";\n{more}"
        ),
        &[],
    )
}

#[test]
fn each_provider_fills_in_its_references() {
    let providers = "config.providers=file,vault,env\n\
        config.providers.vault.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider";
    let config =
        with_password("${file:/run/secrets.properties:admin} ${vault:/run:bob} ${env:SECRET}", providers);
    assert_eq!(
        users(&config.unwrap(), Mechanism::Plain),
        [("admin", "from-a-file from-a-directory from-a-variable")]
    );
}

#[test]
fn a_reference_never_becomes_a_password() {
    let file = "${file:/run/secrets.properties:admin}";
    for (password, settings, why) in [
        (file, "", "provider is not listed"),
        (
            file,
            "config.providers=file\nconfig.providers.file.class=com.shop.Vault",
            "not a provider that Highwater has",
        ),
        (file, "config.providers=file\nconfig.providers.file.param.allowed.paths=/etc", "outside"),
        (
            file,
            "config.providers=file\nconfig.providers.file.param.allowed.path=/etc",
            "not a setting of that provider",
        ),
        ("${file:/run/secrets.properties:bob}", "config.providers=file", "has no bob"),
        ("${file:/absent:admin}", "config.providers=file", "/absent cannot be read"),
        ("${directory:/etc:../run/bob}", "config.providers=directory", "slash"),
        ("${env:ABSENT}", "config.providers=env", "is not set"),
        (
            "${env:SECRET}",
            "config.providers=env\nconfig.providers.env.param.allowlist.pattern=KAFKA_.*",
            "allowlist",
        ),
        ("${env:EMPTY}", "config.providers=env", "is empty"),
        ("${SECRET}", "", "nothing has filled in"),
    ] {
        let error = with_password(password, settings).unwrap_err();
        assert!(error.contains(why), "{why}: {error}");
    }
}

#[test]
fn what_a_provider_gave_is_in_no_error_and_no_description() {
    let config = load("config.providers=env\nbroker.rack=${env:SECRET}", &[]).unwrap();
    assert_eq!(
        (config.rack.as_deref(), &*config.explicit["broker.rack"]),
        (Some("from-a-variable"), "${env:SECRET}")
    );
    let error = load("config.providers=env\nnum.partitions=${env:SECRET}", &[]).unwrap_err();
    assert!(error.contains("cannot be '${env:SECRET}'"), "{error}");
}

#[test]
fn a_jaas_file_gives_each_listener_its_section_and_each_mechanism_its_users() {
    let config =
        load(SASL, &[("KAFKA_OPTS", "-Xmx1G -Djava.security.auth.login.config=/etc/jaas.conf")]).unwrap();
    assert_eq!(users(&config, Mechanism::Plain), [("admin", "a//b"), ("node", "hush")]);
    assert_eq!(users(&config, Mechanism::ScramSha256), []);
    let own = with_password("own", "java.security.auth.login.config=/etc/jaas.conf").unwrap();
    assert_eq!(users(&own, Mechanism::Plain), [("admin", "own")]);
    assert!(load("java.security.auth.login.config=/run/bob", &[]).unwrap_err().contains("Name { ... };"));
}

#[test]
fn the_variables_of_bitnamis_and_apaches_images_work() {
    let variables = [
        ("KAFKA_CFG_LISTENERS", "SSL://:9092"),
        ("KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP", "CONTROLLER:SSL"),
        ("KAFKA_KRAFT_CLUSTER_ID", "shop"),
        ("KAFKA_SSL_KEYSTORE_FILENAME", "node.jks"),
        ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "password"),
    ];
    let config = load("", &variables).unwrap();
    let store = Store::File {
        path: "/etc/kafka/secrets/node.jks".into(),
        password: Secret("from-a-directory".into()),
    };
    assert_eq!(config.security.listeners["SSL"].tls.as_ref().unwrap().keystore, Some(store));
    assert_eq!(config.cluster_id.unwrap().text, "shop");
}

#[test]
fn a_controller_listener_is_taken_for_plaintext_only_where_nothing_is_secured() {
    let error = load("listeners=SSL://:9092,CONTROLLER://:9093\nssl.keystore.location=k", &[]).unwrap_err();
    assert!(error.contains("listener CONTROLLER has no protocol"), "{error}");
    load("listeners=PLAINTEXT://:9092,CONTROLLER://:9093", &[]).unwrap();
}

#[test]
fn a_clients_file_may_be_javas_or_librdkafkas() {
    let login = |lines: &str| {
        let file = format!("security.protocol=sasl_plaintext\n{lines}");
        let read = ClientFile::read(file.as_bytes(), &surroundings(&[])).unwrap();
        let Some(Login::Password { user, password, .. }) = read.security.login else { panic!("{lines}") };
        (user + ":" + &password.0, read.notes.len())
    };
    assert_eq!(
        login("sasl.mechanisms=PLAIN\nsasl.username=shop\nsasl.password=a\\u\"b\\"),
        ("shop:a\\u\"b\\".into(), 0)
    );
    assert_eq!(
        login("sasl.mechanism=SCRAM-SHA-512\njava.security.auth.login.config=/etc/jaas.conf"),
        ("shop:pencil".into(), 0)
    );
    let provided = "sasl.mechanism=PLAIN\nconfig.providers=env\nacks=all\n\
        sasl.jaas.config=PlainLoginModule required username=shop password=\"${env:SECRET}\";";
    assert_eq!(login(provided), ("shop:from-a-variable".into(), 1));
}
