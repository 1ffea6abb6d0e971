//! A client's settings file, as Kafka's Java clients or librdkafka read it.

use std::path::Path;

use super::providers::Providers;
use super::sources::{STRAY_LINE, may_be_part_of_a_key};
use super::{ClientSecurity, Settings, Surroundings, environment, jaas, properties};

/// Pairs of a librdkafka setting and the equivalent setting of the Java client.
const RENAMED: [(&str, &str); 9] = [
    ("metadata.broker.list", "bootstrap.servers"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.id", "sasl.oauthbearer.client.credentials.client.id"),
    ("sasl.oauthbearer.client.secret", "sasl.oauthbearer.client.credentials.client.secret"),
    ("ssl.ca.location", "ssl.truststore.location"),
    ("ssl.ca.pem", "ssl.truststore.certificates"),
    ("ssl.certificate.pem", CHAIN),
    ("ssl.key.pem", KEY),
    ("sasl.oauthbearer.method", "sasl.login.callback.handler.class"),
];
/// librdkafka settings that name a file, each with the Java setting that takes the file's contents.
const FILES: [(&str, &str); 2] = [("ssl.certificate.location", CHAIN), ("ssl.key.location", KEY)];
const LOGIN: [&str; 2] = ["sasl.username", "sasl.password"];
const CHAIN: &str = "ssl.keystore.certificate.chain";
const KEY: &str = "ssl.keystore.key";

pub struct ClientFile {
    pub bootstrap_servers: Option<String>,
    pub security: ClientSecurity,
    pub notes: Vec<String>,
}

impl ClientFile {
    pub fn read(bytes: &[u8], surroundings: &Surroundings) -> Result<Self, String> {
        let given = Settings::from_iter(entries(bytes).map_err(|error| error.to_string())?);
        let mut providers = Providers::new(&given, surroundings)?;
        let mut settings = Settings::new();
        for (name, value) in given.iter().filter(|(name, _)| !Providers::is_setting(name)) {
            let is_secret = ["password", "secret", "jaas.config"].iter().any(|it| name.ends_with(it));
            settings.insert(name.clone(), providers.fill(name, value, is_secret)?);
        }
        Self::from_settings(settings, surroundings).map_err(|mut why| {
            providers.conceal(&mut why);
            why
        })
    }

    fn from_settings(mut settings: Settings, surroundings: &Surroundings) -> Result<Self, String> {
        translate_librdkafka(&mut settings, surroundings)?;
        let bootstrap_servers = settings.remove("bootstrap.servers");
        let jaas_file = settings.remove(jaas::FILE_SETTING);
        let note = |name: &String| match may_be_part_of_a_key(name) {
            true => STRAY_LINE.into(),
            false => format!("{} has no effect on this command", name.escape_debug()),
        };
        let notes = settings.keys().filter(|name| !ClientSecurity::uses(name)).map(note).collect();
        let logs_in = settings.contains_key("sasl.mechanism") && !settings.contains_key("sasl.jaas.config");
        if let Some(path) = jaas_file.as_deref().or(environment::jaas_file(surroundings)).filter(|_| logs_in)
        {
            jaas::load_file(path, surroundings, &mut settings)?;
        }
        Ok(Self { bootstrap_servers, security: ClientSecurity::read(&settings)?, notes })
    }
}

/// Parses the file. A file with librdkafka's setting names is read without escapes, as librdkafka reads it,
/// so that a backslash in a password is kept.
fn entries(bytes: &[u8]) -> Result<Vec<(String, String)>, properties::ParseError> {
    let is_librdkafkas = |(name, _): &(String, String)| {
        RENAMED.iter().chain(&FILES).map(|(theirs, _)| theirs).chain(&LOGIN).any(|it| it == name)
    };
    let literal = properties::parse_literally(bytes)?;
    if literal.iter().any(is_librdkafkas) { Ok(literal) } else { properties::parse(bytes) }
}

fn translate_librdkafka(settings: &mut Settings, surroundings: &Surroundings) -> Result<(), String> {
    // `probe` means the system's certificate authorities, which are the default here.
    settings.retain(|name, value| (name.as_str(), value.as_str()) != ("ssl.ca.location", "probe"));
    if let Some(algorithm) =
        settings.get_mut("ssl.endpoint.identification.algorithm").filter(|it| *it == "none")
    {
        algorithm.clear();
    }
    for (theirs, ours) in RENAMED {
        if let Some(value) = settings.remove(theirs) {
            settings.insert(ours.into(), value);
        }
    }
    for (theirs, ours) in FILES {
        if let Some(path) = settings.remove(theirs) {
            settings.insert(ours.into(), surroundings.text(Path::new(&path))?);
        }
    }
    match LOGIN.map(|name| settings.remove(name)) {
        [None, None] => {}
        [Some(user), Some(password)] => {
            _ = settings.insert("sasl.jaas.config".into(), jaas::line(&user, &password))
        }
        _ => return Err("sasl.username and sasl.password go together; set both".into()),
    }
    Ok(())
}
