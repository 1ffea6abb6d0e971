//! Settings for TLS, SASL and ACLs, and the limits on connections. All are read once, at the start.

use super::Setting;
use crate::config::kind::Kind::{self, Bool, List, ListOf, Long, OneOf, Password, Text};

const STORE_TYPES: Kind = OneOf(&["PEM", "PKCS12", "JKS"]);
const MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];

/// Settings that a listener can override, with the prefix `listener.name.NAME.`.
pub(in crate::config) const PER_LISTENER: &[Setting] = &[
    Setting::new(
        "ssl.keystore.location",
        Text,
        "The file with the private key and its chain, as PEM, PKCS#12 or JKS.",
    ),
    Setting::new("ssl.keystore.type", STORE_TYPES, "Unlike in Kafka, the file's contents decide."),
    Setting::new("ssl.keystore.password", Password, "The password of a PKCS#12 or JKS keystore."),
    Setting::new("ssl.keystore.key", Password, "The private key as PEM text, in place of a file."),
    Setting::new("ssl.keystore.certificate.chain", Password, "Its chain as PEM text."),
    Setting::new(
        "ssl.key.password",
        Password,
        "The password of an encrypted PEM key, or of a JKS key that has its own.",
    ),
    Setting::new(
        "ssl.truststore.location",
        Text,
        "The file with the certificates to trust, as PEM, PKCS#12 or JKS. Unset, servers are checked \
         against the system's authorities.",
    ),
    Setting::new("ssl.truststore.type", STORE_TYPES, "Unlike in Kafka, the file's contents decide."),
    Setting::new("ssl.truststore.password", Password, "The password of a PKCS#12 or JKS truststore."),
    Setting::new("ssl.truststore.certificates", Password, "The authorities as PEM text, in place of a file."),
    Setting::new(
        "ssl.client.auth",
        OneOf(&["none", "requested", "required"]),
        "Whether clients show a certificate. A SASL_SSL listener takes only its own value.",
    )
    .default("none"),
    Setting::new(
        "ssl.principal.mapping.rules",
        Text,
        "How a certificate's subject becomes a user's name. DEFAULT keeps the subject.",
    )
    .default("DEFAULT"),
    Setting::new(
        "ssl.endpoint.identification.algorithm",
        Text,
        "Empty, a node does not check that another's certificate names its host.",
    )
    .default("https"),
    Setting::new("ssl.enabled.protocols", List, "The versions of TLS to use. Older ones are skipped.")
        .default("TLSv1.2,TLSv1.3"),
    Setting::new(
        "ssl.cipher.suites",
        List,
        "The cipher suites to use, if not all. Unknown ones are skipped.",
    ),
    Setting::new(
        "sasl.enabled.mechanisms",
        ListOf(MECHANISMS),
        "How clients may log in. Kafka's default is GSSAPI, which Highwater lacks.",
    ),
    Setting::new(
        "sasl.jaas.config",
        Password,
        "A mechanism's users and the node's own login, set as listener.name.NAME.MECHANISM.sasl.jaas.config.",
    ),
    Setting::new(
        "connections.max.reauth.ms",
        Long(0),
        "How soon a client must log in again on the same connection; 0 is never.",
    )
    .default("0"),
    Setting::new(
        "sasl.oauthbearer.jwks.endpoint.url",
        Text,
        "The keys that sign tokens: a file:, https: or http: URL.",
    ),
    Setting::new("sasl.oauthbearer.jwks.endpoint.refresh.ms", Long(1), "How long those keys are kept.")
        .default("3600000"),
    Setting::new("sasl.oauthbearer.expected.audience", List, "A token must name one of these audiences."),
    Setting::new("sasl.oauthbearer.expected.issuer", Text, "A token must name this issuer."),
    Setting::new(
        "sasl.oauthbearer.allow.unverified.audience",
        Bool,
        "Whether the audience may be left unset.",
    )
    .default("false"),
    Setting::new("sasl.oauthbearer.allow.unverified.issuer", Bool, "Whether the issuer may be left unset.")
        .default("false"),
    Setting::new("sasl.oauthbearer.sub.claim.name", Text, "The claim that holds the user's name.")
        .default("sub"),
    Setting::new(
        "sasl.oauthbearer.clock.skew.seconds",
        Kind::int_from(0),
        "How far the issuer's clock may be off.",
    )
    .default("30"),
    Setting::new(
        "sasl.oauthbearer.token.endpoint.url",
        Text,
        "Where a node gets its own token: a file:, https: or http: URL.",
    ),
    Setting::new("sasl.oauthbearer.client.credentials.client.id", Text, "The node's name at that endpoint."),
    Setting::new("sasl.oauthbearer.client.credentials.client.secret", Password, "Its secret there."),
    Setting::new("sasl.oauthbearer.scope", Text, "The scope that it asks for."),
];

pub(in crate::config) const SECURITY: &[Setting] = &[
    Setting::new(
        "security.inter.broker.protocol",
        OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]),
        "Stands in for inter.broker.listener.name, where a listener is named after its protocol.",
    ),
    Setting::new("sasl.mechanism.inter.broker.protocol", OneOf(MECHANISMS), "How brokers log in to each other."),
    Setting::new("sasl.mechanism.controller.protocol", OneOf(MECHANISMS), "How nodes log in to controllers."),
    Setting::new(
        "java.security.auth.login.config",
        Text,
        "A JAAS file, for the listeners that have no sasl.jaas.config. As in Kafka, KAFKA_OPTS can name it too.",
    ),
    Setting::new(
        "config.providers",
        List,
        "The providers that fill in references to secrets: file, directory and env. Kafka also takes other classes.",
    ),
    Setting::new(
        "authorizer.class.name",
        Text,
        "org.apache.kafka.metadata.authorizer.StandardAuthorizer turns ACLs on. Kafka also takes other classes.",
    ),
    Setting::new("super.users", Text, "Principals whom no ACL binds, as User:a;User:b."),
    Setting::new("allow.everyone.if.no.acl.found", Bool, "Whether a resource that no ACL names is open to all.")
        .default("false"),
    Setting::new("quota.window.num", Kind::int_from(2), "A client may run ahead of its quota by one window fewer than this.")
        .default("11"),
    Setting::new("quota.window.size.seconds", Kind::int_from(1), "The length of such a window.").default("1"),
    Setting::new(
        "max.connections",
        Kind::int_from(0),
        "The most connections, and never more than three quarters of the limit on open files. Kafka's default \
         is no limit.",
    )
    .default("100000"),
    Setting::new("max.connections.per.ip", Kind::int_from(0), "The most from one address. Kafka's default is no limit.")
        .default("10000"),
    Setting::new(
        "max.connections.per.ip.overrides",
        List,
        "Other limits for some addresses, each as address:count. Kafka also takes host names.",
    ),
    Setting::new(
        "connections.max.handshake.ms",
        Kind::int_from(1),
        "How long a new connection has for TLS and its login. Not a Kafka setting.",
    )
    .default("10000"),
    Setting::new("connection.failed.authentication.delay.ms", Kind::int_from(0), "The pause before a login is refused.")
        .default("100"),
    Setting::new(
        "sasl.server.max.receive.size",
        Kind::int_from(1024),
        "The largest request before the login. Kafka's default is 524288.",
    )
    .default("32768"),
    Setting::new(
        "queued.max.request.bytes",
        Long(-1),
        "The memory for all requests and unsent replies together; -1 is no limit, which is Kafka's default.",
    )
    .default("268435456"),
];
