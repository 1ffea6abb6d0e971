"""A move from Apache Kafka to Highwater with MirrorMaker 2."""

import json
import socket
from contextlib import suppress

from .checks import expect, wait_until
from .cluster import Brokers, Cluster, Port
from .processes import Process
from .programs import CLIENTS, java, tool
from .scenarios import expect_exactly

TOPIC = "orders"
GROUP = "billing"
DAY = "86400000"


class ApacheKafka(Brokers):
    """One node."""

    def __init__(self, beside: Cluster) -> None:
        self._ports = client, controller = Port(), Port()
        super().__init__(beside.binary, beside.processes, client.address)
        settings = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{client.address},CONTROLLER://{controller.address}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller.address}",
            "log.dirs": self.processes.folder / "kafka-data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
        }
        file = self.processes.save_properties("kafka", settings)
        command = [*java("kafka"), "kafka.tools.StorageTool", "format", "--cluster-id", "old", "--config", file]
        self.processes.start("kafka-storage", command).finish()
        node = self.processes.start("kafka", [*java("kafka"), "kafka.Kafka", file])
        wait_until("Kafka listens", lambda: node.alive() and accepts(client))


def accepts(port: Port) -> bool:
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port.number)):
        return True
    return False


def move_from_kafka(cluster: Cluster) -> None:
    kafka = ApacheKafka(cluster)
    tool(kafka, "kafka-topics", "--create", "--topic", TOPIC, "--partitions", 3, "--config", f"retention.ms={DAY}")
    producer = CLIENTS["java"].produce(kafka, TOPIC)
    producer.feed(range(100))
    expect_exactly(read_as_group(kafka), range(100))
    # With these gone, a record's offset differs between the clusters.
    plan = {"version": 1, "partitions": [{"topic": TOPIC, "partition": it, "offset": 5} for it in range(3)]}
    tool(kafka, "kafka-delete-records", "--offset-json-file", kafka.processes.save("plan.json", json.dumps(plan)))

    settings = {
        "clusters": "old,new",
        "old.bootstrap.servers": kafka.servers,
        "new.bootstrap.servers": cluster.servers,
        "old->new.enabled": "true",
        "old->new.topics": TOPIC,
        "old->new.sync.group.offsets.enabled": "true",
        "new->old.emit.heartbeats.enabled": "false",
        "replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
        "replication.factor": 3,
        "offset-syncs.topic.location": "target",
        # Otherwise a group is put up to 100 records behind its place.
        "offset.lag.max": 0,
        "new.offset.flush.interval.ms": 1000,
        **{f"{it}.interval.seconds": 1 for it in ("emit.checkpoints", "sync.group.offsets", "sync.topic.configs")},
    }
    file = cluster.processes.save_properties("mirror", settings)
    command = [*java("connect", "info"), "org.apache.kafka.connect.mirror.MirrorMaker", file]
    mirror = cluster.processes.start("mirror-maker", command)

    def has_copied(amount: int) -> bool:
        mirror.alive()
        return TOPIC in cluster.topics() and len(cluster.read(TOPIC)) >= amount

    def has_caught_up() -> bool:
        mirror.alive()
        groups = json.loads(cluster.highwater("groups", "describe", "--json"))
        return [it["lag"] for group in groups if group["group"] == GROUP for it in group["partitions"]] == [0, 0, 0]

    wait_until("the records are copied", lambda: has_copied(85))
    wait_until("the group's offsets are copied", has_caught_up)
    wait_until("the topic's setting is copied", lambda: cluster.describe(TOPIC)["settings"].get("retention.ms") == DAY)

    producer.feed(range(100, 200))
    wait_until("later records are copied", lambda: has_copied(185))
    expect("the copy", contents(cluster), contents(kafka))
    expect_exactly(read_as_group(cluster), range(100, 200))


def read_as_group(brokers: Brokers) -> Process:
    consumer = CLIENTS["java"].consume(brokers, TOPIC, GROUP, 100)
    consumer.wait()
    consumer.finish()
    return consumer


def contents(brokers: Brokers) -> list[tuple[object, ...]]:
    lines = brokers.highwater("consume", TOPIC, "--from-beginning", "--until-end", "--json").splitlines()
    records = sorted(map(json.loads, lines), key=lambda it: (it["partition"], it["offset"]))
    return [(it["partition"], it["timestamp"], it["key"], it["value"]) for it in records]
