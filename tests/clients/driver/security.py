"""Java and librdkafka over TLS, by certificate and by each SASL mechanism, with users and ACLs from Kafka's tools."""

import base64
import json
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

from .checks import expect, expect_match, wait_until
from .cluster import Cluster
from .programs import CLIENTS, JAVA, start_tool, tool
from .scenarios import numbers_of

TOPIC = "numbers"
MODULES = "org.apache.kafka.common.security"
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
SESSION_MS = 2000


def openssl(folder: Path, arguments: str, given: bytes = b"") -> bytes:
    return subprocess.run(
        ["openssl", *arguments.split()], cwd=folder, input=given, check=True, capture_output=True
    ).stdout


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def make_credentials(folder: Path) -> None:
    """The stores are of the kinds that Java's users have: PKCS#12 by keytool, and a PEM key with a password."""
    new = "req -x509 -newkey rsa:2048 -noenc -days 2"
    openssl(folder, f"{new} -subj /CN=authority -keyout ca.key -out ca.pem")
    signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for name in ("node", "app"):
        openssl(folder, f"{new} -subj /O=Shop/CN={name} {signed} -keyout {name}.key -out {name}.crt")
        openssl(folder, f"pkcs12 -export -inkey {name}.key -in {name}.crt -passout pass:hushed -out {name}.p12")
    encrypted = openssl(folder, "pkcs8 -topk8 -in node.key -passout pass:hushed")
    (folder / "node.pem").write_bytes(encrypted + (folder / "node.crt").read_bytes())
    keytool = "keytool -importcert -noprompt -file ca.pem -keystore trust.p12 -storetype PKCS12 -storepass hushed"
    subprocess.run(keytool.split(), cwd=folder, check=True, capture_output=True)

    modulus = bytes.fromhex(openssl(folder, "rsa -in ca.key -noout -modulus").decode().split("=")[1])
    (folder / "keys.json").write_text(
        json.dumps({"keys": [{"kty": "RSA", "kid": "a", "n": encode(modulus), "e": "AQAB"}]})
    )
    claims = {"sub": "app", "aud": "highwater", "iss": "shop", "iat": int(time.time()), "exp": int(time.time()) + 3600}
    token = ".".join(encode(json.dumps(it).encode()) for it in ({"alg": "RS256", "kid": "a"}, claims))
    (folder / "token").write_text(f"{token}.{encode(openssl(folder, 'dgst -sha256 -sign ca.key', token.encode()))}")


def settings(folder: Path) -> dict[str, object]:
    """The test itself uses the plain listener, as a super user."""
    make_credentials(folder)
    return {
        "listener.security.protocol.map": "SASL:SASL_SSL,CERTIFICATE:SSL",
        "ssl.keystore.location": folder / "node.p12",
        "ssl.keystore.password": "hushed",
        "listener.name.certificate.ssl.keystore.location": folder / "node.pem",
        "listener.name.certificate.ssl.key.password": "hushed",
        "ssl.truststore.location": folder / "trust.p12",
        "ssl.truststore.password": "hushed",
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(("PLAIN", *SCRAM, "OAUTHBEARER")),
        "listener.name.sasl.plain.sasl.jaas.config": f'{MODULES}.plain.PlainLoginModule required user_app="pencil";',
        "sasl.oauthbearer.jwks.endpoint.url": (folder / "keys.json").as_uri(),
        "sasl.oauthbearer.expected.audience": "highwater",
        "sasl.oauthbearer.expected.issuer": "shop",
        "connections.max.reauth.ms": SESSION_MS,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }


def for_java(folder: Path, mechanism: str | None) -> dict[str, object]:
    trust = {"ssl.truststore.location": folder / "trust.p12", "ssl.truststore.password": "hushed"}
    if mechanism is None:
        return trust | {"ssl.keystore.location": folder / "app.p12", "ssl.keystore.password": "hushed"}
    if mechanism == "OAUTHBEARER":
        return trust | {
            "sasl.jaas.config": f"{MODULES}.oauthbearer.OAuthBearerLoginModule required;",
            "sasl.login.callback.handler.class": f"{MODULES}.oauthbearer.OAuthBearerLoginCallbackHandler",
            "sasl.oauthbearer.token.endpoint.url": (folder / "token").as_uri(),
        }
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    return trust | {"sasl.jaas.config": f'{MODULES}.{module} required username="app" password="pencil";'}


def for_librdkafka(folder: Path, mechanism: str | None) -> dict[str, object]:
    trust = {"ssl.ca.location": folder / "ca.pem"}
    if mechanism is None:
        return trust | {"ssl.key.location": folder / "app.key", "ssl.certificate.location": folder / "app.crt"}
    if mechanism == "OAUTHBEARER":
        return trust | {"token.file": folder / "token"}
    return trust | {"sasl.username": "app", "sasl.password": "pencil"}


def log_in_every_way(name: str, cluster: Cluster) -> None:
    """By each way in, a producer writes in two sessions, and a consumer reads what all have written."""
    folder, client = cluster.processes.folder, CLIENTS[name]
    cluster.create(TOPIC, 1)
    cluster.highwater("users", "set", "app", lines=["pencil"])
    principals = ("--allow-principal", "User:app", "--allow-principal", "User:CN=app,O=Shop")
    cluster.highwater("acls", "add", *principals, "--producer", "--consumer", "--topic", TOPIC, "--group", "*")

    def flags(mechanism: str | None) -> list[str]:
        way: Mapping[str, object] = (
            {
                "bootstrap.servers": cluster.servers_at("SASL"),
                "security.protocol": "SASL_SSL",
                "sasl.mechanism": mechanism,
            }
            if mechanism
            else {"bootstrap.servers": cluster.servers_at("CERTIFICATE"), "security.protocol": "SSL"}
        )
        own = for_java(folder, mechanism) if name == "java" else for_librdkafka(folder, mechanism)
        return [f"{setting}={value}" for setting, value in {**own, **way}.items()]

    ways = (None, "PLAIN", *SCRAM, "OAUTHBEARER")
    producers = [client.produce(cluster, TOPIC, *flags(way)) for way in ways]
    for number, producer in enumerate(producers):
        producer.feed([number])
    wait_until(
        "all have written", lambda: all(it.alive() for it in producers) and len(cluster.read(TOPIC)) == len(ways)
    )
    time.sleep(SESSION_MS / 1000)
    for number, producer in enumerate(producers, len(ways)):
        producer.feed([number])
        producer.finish()
    for consumer in [client.consume(cluster, TOPIC, f"by-{way}", 2 * len(ways), *flags(way)) for way in ways]:
        consumer.wait()
        consumer.finish()
        expect(f"what {consumer.name} read", sorted(numbers_of(consumer)), list(range(2 * len(ways))))
    expect("the sessions that lapsed", cluster.logs().count("its session has ended"), 0)


def manage_with_kafkas_tools(cluster: Cluster) -> None:
    cluster.create(TOPIC, 1)
    user = ("kafka-configs", "--entity-type", "users", "--entity-name", "app")
    tool(cluster, *user, "--alter", "--add-config", "SCRAM-SHA-512=[iterations=8192,password=pencil]")
    tool(cluster, *user, "--alter", "--add-config", "producer_byte_rate=5000")
    wait_until("each broker has it", lambda: "5000" in cluster.highwater("users", "list"))
    described = tool(cluster, *user, "--describe")
    expect_match(described, "user-principal 'app' are producer_byte_rate=5000.0")
    expect_match(described, "user-principal 'app' are SCRAM-SHA-512=iterations=8192")

    rule = (
        "--allow-principal",
        "User:app",
        "--operation",
        "Describe",
        "--topic",
        "num",
        "--resource-pattern-type",
        "prefixed",
    )
    tool(cluster, "kafka-acls", "--add", *rule)
    listed = tool(cluster, "kafka-acls", "--list", "--topic", TOPIC, "--resource-pattern-type", "match")
    expect_match(listed, r"name=num, patternType=PREFIXED.*\s+\(principal=User:app, host=\*, operation=DESCRIBE")

    login = for_java(cluster.processes.folder, SCRAM[1]) | {"security.protocol": "SASL_SSL", "sasl.mechanism": SCRAM[1]}
    as_app = [
        "--bootstrap-server",
        cluster.servers_at("SASL"),
        "--command-config",
        cluster.processes.save_properties("app", login),
    ]
    topics = [*JAVA, "org.apache.kafka.tools.TopicCommand", *as_app]
    cluster.create("secrets", 1)
    expect("what the user sees", cluster.processes.start("list", [*topics, "--list"]).finish().split(), [TOPIC])
    refused = cluster.processes.start("delete", [*topics, "--delete", "--topic", TOPIC])
    refused.finish(status=1)
    expect_match(refused.errors(), "TopicAuthorizationException")

    start_tool(cluster, "kafka-acls", "--remove", "--force", *rule).finish()
    wait_until("the ACL is gone", lambda: json.loads(cluster.highwater("acls", "list", "--json")) == [])
