//! A client's TLS and SASL settings in a form that works on any machine, so that a mirror can keep them.

use std::collections::BTreeMap;

use wire::access::Hidden;
use wire::platform::Host;

use super::tls;
use crate::config::{ClientSecurity, Login, Settings, Store, jaas_line};

/// The settings as a Kafka client's properties, with the contents of the stores in place of their paths.
pub fn pack(security: &ClientSecurity, host: &dyn Host) -> Result<BTreeMap<String, Hidden>, String> {
    let protocol = match (&security.login, &security.tls) {
        (None, None) => "PLAINTEXT",
        (None, Some(_)) => "SSL",
        (Some(_), None) => "SASL_PLAINTEXT",
        (Some(_), Some(_)) => "SASL_SSL",
    };
    let mut properties = vec![("security.protocol", protocol.to_owned())];
    if let Some(settings) = &security.tls {
        let pem = tls::Pem::of(host, settings)?;
        properties.extend([
            ("ssl.keystore.key", pem.identity),
            ("ssl.truststore.certificates", pem.trusted),
            (
                "ssl.endpoint.identification.algorithm",
                if settings.checks_host_name { "https" } else { "" }.into(),
            ),
            ("ssl.enabled.protocols", settings.protocols.join(",")),
            ("ssl.cipher.suites", settings.cipher_suites.join(",")),
        ]);
    }
    properties.extend(security.login.iter().map(|login| ("sasl.mechanism", login.mechanism().name().into())));
    match &security.login {
        Some(Login::Password { user, password, .. }) => {
            properties.push(("sasl.jaas.config", jaas_line(user, &password.0)));
        }
        Some(Login::Token(source)) => properties.extend([
            ("sasl.oauthbearer.token.endpoint.url", source.url.clone()),
            ("sasl.oauthbearer.client.credentials.client.id", source.client_id.clone()),
            ("sasl.oauthbearer.client.credentials.client.secret", source.client_secret.0.clone()),
            ("sasl.oauthbearer.scope", source.scope.clone().unwrap_or_default()),
        ]),
        None => {}
    }
    let packed = properties.into_iter().map(|(name, value)| (name.into(), Hidden(value.into()))).collect();
    unpack(&packed).map(|_| packed)
}

/// Refuses settings that name a file. A broker would otherwise send its own keys or tokens to any address.
pub fn unpack(packed: &BTreeMap<String, Hidden>) -> Result<ClientSecurity, String> {
    let text = |value: &Hidden| String::from_utf8_lossy(&value.0).into_owned();
    let properties = Settings::from_iter(packed.iter().map(|(name, value)| (name.clone(), text(value))));
    let security = ClientSecurity::read(&properties)?;
    let is_file = |store: &Store| matches!(store, Store::File { .. });
    if security.tls.iter().flat_map(|tls| [&tls.keystore, &tls.truststore]).flatten().any(is_file) {
        return Err("a mirror's keys and certificates must be given as PEM text".into());
    }
    if matches!(&security.login, Some(Login::Token(source)) if source.url.starts_with("file:")) {
        return Err("a mirror cannot log in with a token from a file; give it a token endpoint".into());
    }
    Ok(security)
}

#[cfg(test)]
mod tests {
    use wire::platform::os;

    use super::*;

    fn read(properties: &[(&str, &str)]) -> ClientSecurity {
        ClientSecurity::read(&properties.iter().map(|&(name, value)| (name.into(), value.into())).collect())
            .unwrap()
    }

    #[tokio::test]
    async fn a_password_survives_packing_and_no_file_does() {
        let host = os::platform().host;
        let line = jaas_line("shop", r#"a "b" \c;"#);
        let scram = read(&[
            ("security.protocol", "SASL_SSL"),
            ("sasl.mechanism", "SCRAM-SHA-512"),
            ("sasl.jaas.config", &line),
        ]);
        assert_eq!(unpack(&pack(&scram, &*host).unwrap()).unwrap(), scram);

        let token = read(&[
            ("security.protocol", "SASL_PLAINTEXT"),
            ("sasl.mechanism", "OAUTHBEARER"),
            ("sasl.oauthbearer.token.endpoint.url", "file:/run/token"),
        ]);
        assert!(pack(&token, &*host).unwrap_err().contains("token endpoint"));
        let by_hand = [("security.protocol", "SSL"), ("ssl.keystore.location", "/etc/node.pem")];
        assert!(unpack(&by_hand.map(|(name, value)| (name.into(), Hidden(value.into()))).into()).is_err());
    }
}
