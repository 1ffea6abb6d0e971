"""`highwater`'s own commands against Apache Kafka: they work, or say that it is Kafka, and Kafka logs no error."""

import json
import re

from .apache import ApacheKafka
from .checks import expect, expect_match, wait_until
from .cluster import Cluster
from .programs import CLIENTS

TOPIC = "orders"
REFUSED = [
    "events",
    "clients list",
    "topics list --deleted",
    "topics restore gone",
    "what-if 1",
    "nodes list",
    "nodes drain 1",
    "partitions elect",
    "partitions moves",
    "transactions list",
    "mirrors list",
    "backups list",
    "groups redrive mailers --yes",
    f"topics alter {TOPIC} --replication-factor 2 --yes",
]


def manage(cluster: Cluster) -> None:
    kafka = ApacheKafka(cluster)
    for step in (topics, health, groups, access, settings):
        step(kafka)
    manifests(kafka, cluster)
    for command in REFUSED:
        refused = kafka.command(*command.split())
        refused.finish(1)
        expect_match(refused.errors(), "is Apache Kafka")
    run(kafka, f"topics delete {TOPIC} --yes")
    expect("the topics", run(kafka, "topics list"), "audit\n")
    errors = [line for line in kafka.log().splitlines() if "ERROR" in line or "Exception" in line]
    # Kafka logs this error whenever a topic gains a partition, whoever asks for it.
    expect("Kafka's errors", [line for line in errors if "to exist, but it was missing" not in line], [])


def run(kafka: ApacheKafka, command: str, status: int = 0) -> str:
    return kafka.command(*command.split()).finish(status)


def topics(kafka: ApacheKafka) -> None:
    run(kafka, f"topics create {TOPIC} --partitions 2 --config retention.ms=90d")
    kafka.write(TOPIC, range(50))
    described = kafka.describe(TOPIC)
    expect("the settings", described["settings"], {"retention.ms": "7776000000"})
    ends = [(it["high_watermark"], it["replicas"][0]["log_end"], it["writable"]) for it in described["partitions"]]
    expect("the records", sum(end for end, _, _ in ends), 50)
    expect("the partitions", ends, [(end, end, True) for end, _, _ in ends])
    files = (kafka.processes.folder / "kafka-data").glob(f"{TOPIC}-*/*.log")
    (listed,) = json.loads(run(kafka, "topics list --json"))
    expect("the size", listed["size_bytes"], sum(file.stat().st_size for file in files))
    expect_match(run(kafka, f"topics alter {TOPIC} --config retention.ms=1 --dry-run"), "destroy 50 of the 50 records")
    run(kafka, f"topics alter {TOPIC} --partitions 3 --delete-config retention.ms")
    expect("the partitions", kafka.each_partition(TOPIC, "partition"), [0, 1, 2])


def health(kafka: ApacheKafka) -> None:
    status = kafka.status()
    expect("the status", [status[it] for it in ("is_kafka", "active_controller", "partitions")], [True, 1, 3])
    findings = json.loads(run(kafka, "check --json", 1))["findings"]
    expect_match(next(it["fix"] for it in findings if it["code"] == "single-copy"), "kafka-reassign-partitions")


def groups(kafka: ApacheKafka) -> None:
    def lag(group: str) -> int:
        return sum(it["lag"] for it in json.loads(run(kafka, f"groups describe {group} --json"))[0]["partitions"])

    expect("the consumer's exit status", CLIENTS["java"].consume(kafka, TOPIC, "billing", 50).wait(), 0)
    expect("the lag", lag("billing"), 0)
    run(kafka, "groups reset billing --to-earliest --yes")
    run(kafka, f"groups reset mailers {TOPIC} --share --to-earliest --yes")
    expect("the lags", [lag("billing"), lag("mailers")], [50, 50])
    expect_match(run(kafka, "groups list"), r"^billing +classic +Empty\nmailers +share")
    for group in ("billing", "mailers"):
        run(kafka, f"groups delete {group} --yes")
    expect("the groups", json.loads(run(kafka, "groups list --json")), [])


def access(kafka: ApacheKafka) -> None:
    def users() -> list[object]:
        return [(it["mechanisms"], it["producer_byte_rate"]) for it in json.loads(run(kafka, "users list --json"))]

    kafka.highwater("users", "set", "shop", lines=["hushed"])
    run(kafka, "users quota shop --producer-byte-rate 1MiB")
    wait_until("the user is listed", lambda: users() == [(["SCRAM-SHA-256", "SCRAM-SHA-512"], 1 << 20)])
    run(kafka, "users delete shop --yes")
    wait_until("only the quota is left", lambda: users() == [([], 1 << 20)])
    for user in ("shop", "former"):
        run(kafka, f"acls add --allow-principal User:{user} --producer --topic {TOPIC}")
    wait_until("the ACLs are listed", lambda: len(json.loads(run(kafka, "acls list --json"))) == 6)
    expect_match(run(kafka, "acls remove --principal User:former --yes"), "^Removed 3 ACLs")


def settings(kafka: ApacheKafka) -> None:
    def change(subject: str, name: str, value: str, number: int) -> None:
        run(kafka, f"settings set {subject} --config {name}={value}")
        wait_until(f"{name} is set", lambda: re.search(f"{name} +{number} ", run(kafka, f"settings get {subject}")))

    expect_match(run(kafka, "settings set --config log.retention.ms=1 --dry-run"), "destroy 50 of the 50 records")
    change("", "log.retention.ms", "30d", 2_592_000_000)
    change("1", "log.roll.ms", "1h", 3_600_000)
    change("--group billing", "consumer.session.timeout.ms", "50s", 50_000)
    run(kafka, "settings set --config num.network.threads=4")


def manifests(kafka: ApacheKafka, cluster: Cluster) -> None:
    """Changes Kafka by a file, and then makes Highwater the same."""
    wait_until("the last setting is exported", lambda: "num.network.threads" in run(kafka, "export"))
    wanted = json.loads(run(kafka, "export --json"))
    del wanted["settings"]["num.network.threads"]
    wanted["topics"] |= {"audit": {"settings": {"retention.bytes": "1GiB"}}, TOPIC: {"partitions": 4}}
    wanted["acls"][0]["operations"] = ["Read", "Write"]
    wanted["quotas"] = [
        {"client-id": "<default>", "consumer_byte_rate": "1MB", "request_percentage": 12.5},
        {"ip": "10.0.0.1", "connection_creation_rate": 50},
    ]
    file = kafka.processes.save("wanted.json", json.dumps(wanted))
    expect_match(run(kafka, f"apply {file} --prune --dry-run", 1), "^- quota of user shop")
    run(kafka, f"apply {file} --prune --yes")
    run(kafka, f"apply {file} --prune --dry-run")
    exported = run(kafka, "export")
    cluster.highwater("apply", kafka.processes.save("kafka.yaml", exported), "--yes")
    expect("Highwater's export", cluster.highwater("export"), exported)
