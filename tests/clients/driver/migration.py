"""Runs the steps of docs/migration.md as they are written: from Apache Kafka to Highwater, and back."""

import json
import os
import re
import shlex
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from .checks import expect, wait_until
from .cluster import Brokers, Cluster, Port
from .programs import CLIENTS, JAVA, ROOT, java, tool
from .scenarios import expect_exactly

TOPIC, GROUP, DAY = "orders", "billing", "86400000"
MODULES = "org.apache.kafka.common.security"
# The test itself uses the plain listener.
SECURITY = {
    "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
    "listener.name.sasl.plain.sasl.jaas.config": f'{MODULES}.plain.PlainLoginModule required user_admin="chalk";',
    "listener.name.sasl.scram-sha-512.sasl.jaas.config": f"{MODULES}.scram.ScramLoginModule required;",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS;User:admin",
}


def settings(_: Path) -> dict[str, object]:
    return SECURITY | {"listener.security.protocol.map": "SASL:SASL_PLAINTEXT"}


def login(servers: str, mechanism: str, user: str, password: str) -> dict[str, object]:
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    return {
        "bootstrap.servers": servers,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": mechanism,
        "sasl.jaas.config": f'{MODULES}.{module} required username="{user}" password="{password}";',
    }


class ApacheKafka(Brokers):
    """One node."""

    def __init__(self, beside: Cluster) -> None:
        self._ports = plain, self._sasl, controller = Port(), Port(), Port()
        super().__init__(beside.binary, beside.processes, plain.address)
        settings = SECURITY | {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{plain.address},SASL://{self._sasl.address},CONTROLLER://{controller.address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller.address}",
            "log.dirs": self.processes.folder / "kafka-data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
        }
        file = self.processes.save_properties("kafka", settings)
        command = [*java("kafka"), "kafka.tools.StorageTool", "format", "--cluster-id", "old", "--config", file]
        self.processes.start("kafka-storage", command).finish()
        node = self.processes.start("kafka", [*java("kafka"), "kafka.Kafka", file])
        wait_until("Kafka listens", lambda: node.alive() and accepts(plain))

    def servers_at(self, _: str) -> str:
        return self._sasl.address


def accepts(port: Port) -> bool:
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port.number)):
        return True
    return False


class Guide:
    """One shell, which is given the page's blocks in turn."""

    def __init__(self, cluster: Cluster) -> None:
        self.blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/migration.md").read_text(), re.DOTALL)
        # The mirror's own topics need as many brokers as they have replicas, and this Kafka has one.
        internal = ("offset.storage", "config.storage", "status.storage")
        internal += ("checkpoints.topic", "heartbeats.topic", "offset-syncs.topic")
        mirror_maker = (*java("connect", "info"), "org.apache.kafka.connect.mirror.MirrorMaker")
        programs = {
            "highwater": f'exec {shlex.quote(os.path.abspath(cluster.binary))} "$@"',
            "kafka-get-offsets.sh": f'exec {shlex.join(JAVA)} org.apache.kafka.tools.GetOffsetShell "$@"',
            "kafka-topics.sh": f'exec {shlex.join(JAVA)} org.apache.kafka.tools.TopicCommand "$@"',
            "kafka-transactions.sh": f'exec {shlex.join(JAVA)} org.apache.kafka.tools.TransactionsCommand "$@"',
            "connect-mirror-maker.sh": f"printf '%s.replication.factor=1\\n' {shlex.join(internal)} >> \"$1\"\n"
            f'exec setpriv --pdeathsig KILL {shlex.join(mirror_maker)} "$@"',
        }
        for name, script in programs.items():
            cluster.processes.save(name, f"#!/bin/sh\n{script}\n").chmod(0o755)
        self._shell = cluster.processes.start("guide", ["bash", "-eu"])
        self._shell.feed([f"cd {shlex.quote(str(cluster.processes.folder))}", "PATH=$PWD:$PATH"])

    def run(self, mentioning: str) -> str:
        """Runs the next block, and returns what it printed."""
        block, seen = self.blocks.pop(0), len(self._shell.output())
        expect(f"whether this block has {mentioning!r}: {block}", mentioning in block, True)
        self._shell.feed([f"{{ {block}}} </dev/null", "echo 'end of block'"])
        wait_until(f"this has run: {block}", lambda: self._shell.alive().output()[seen:].endswith("end of block\n"))
        return self._shell.output()[seen:]


def as_shop(brokers: Cluster | ApacheKafka) -> list[str]:
    return [f"{name}={it}" for name, it in login(brokers.servers_at("SASL"), "SCRAM-SHA-512", "shop", "pencil").items()]


def write(brokers: Cluster | ApacheKafka, numbers: range) -> None:
    producer = CLIENTS["java"].produce(brokers, TOPIC, *as_shop(brokers))
    producer.feed(numbers)
    producer.finish()


def expect_group_to_read(brokers: Cluster | ApacheKafka, numbers: range) -> None:
    consumer = CLIENTS["java"].consume(brokers, TOPIC, GROUP, len(numbers), *as_shop(brokers))
    consumer.wait()
    consumer.finish()
    expect_exactly(consumer, numbers)


def shown(brokers: Brokers, *command: str) -> Any:
    return json.loads(brokers.highwater(*command, "--json"))


def lag(brokers: Brokers) -> int | None:
    groups = shown(brokers, "groups", "describe")
    lags = [it["lag"] for group in groups if group["group"] == GROUP for it in group["partitions"]]
    return sum(lags) if len(lags) == 3 else None


def contents(brokers: Brokers) -> list[tuple[object, ...]]:
    lines = brokers.highwater("consume", TOPIC, "--from-beginning", "--until-end", "--json").splitlines()
    records = sorted(map(json.loads, lines), key=lambda it: (it["partition"], it["offset"]))
    return [(it["partition"], it["timestamp"], it["key"], it["value"]) for it in records]


def fill(kafka: ApacheKafka) -> None:
    tool(kafka, "kafka-topics", "--create", "--topic", TOPIC, "--partitions", 3, "--config", f"retention.ms={DAY}")
    kafka.create("payments", 2, replicas=1)
    user = ("kafka-configs", "--entity-type", "users", "--entity-name", "shop", "--alter", "--add-config")
    tool(kafka, *user, "SCRAM-SHA-512=[password=pencil]")
    rule = ("--allow-principal", "User:shop", "--producer", "--consumer", "--topic", "ord", "--group", GROUP)
    tool(kafka, "kafka-acls", "--add", *rule, "--resource-pattern-type", "prefixed")
    write(kafka, range(100))
    expect_group_to_read(kafka, range(100))
    # With these gone, a record's offset differs between the clusters.
    plan = {"version": 1, "partitions": [{"topic": TOPIC, "partition": it, "offset": 5} for it in range(3)]}
    tool(kafka, "kafka-delete-records", "--offset-json-file", kafka.processes.save("plan.json", json.dumps(plan)))


def move_from_kafka_and_back(cluster: Cluster) -> None:
    kafka, guide = ApacheKafka(cluster), Guide(cluster)
    fill(kafka)
    for name, brokers in (("old", kafka), ("new", cluster)):
        cluster.processes.save_properties(name, login(brokers.servers_at("SASL"), "PLAIN", "admin", "chalk"))
    cluster.processes.save("shop.password", "pencil\n")

    guide.run("TOPICS=")
    expect("whether Kafka's user is listed", "SCRAM-SHA-512" in guide.run("acls import").splitlines()[1], True)
    expect("the ACLs", shown(cluster, "acls", "list"), shown(kafka, "acls", "list"))
    guide.run("mirror old new")
    wait_until("the group's offsets are copied", lambda: lag(cluster) == 0)
    wait_until("the topic's setting is copied", lambda: cluster.describe(TOPIC)["settings"].get("retention.ms") == DAY)

    # Until it times out, this transaction hides the later records from the mirror. The group has yet to read those.
    stuck = CLIENTS["java"].produce(kafka, TOPIC, "transactional.id=stuck", "transaction.timeout.ms=20000")
    stuck.feed([-1])
    wait_until("the transaction is open", lambda: -1 in kafka.read(TOPIC, "--uncommitted"))
    stuck.kill()
    write(kafka, range(100, 200))
    guide.run("has_copied old new")
    guide.run("cutover.txt")
    expect("the copy", contents(cluster), contents(kafka))
    write(cluster, range(200, 300))
    expect_group_to_read(cluster, range(100, 300))

    guide.run("mirror new old")
    write(cluster, range(300, 400))
    expect_group_to_read(cluster, range(300, 400))
    guide.run("has_copied new old")
    wait_until("the group's offsets are back", lambda: lag(kafka) == 0)
    guide.run("kill")
    expect("the blocks that were not run", guide.blocks, [])
    expect("the copy", contents(kafka), contents(cluster))
    write(kafka, range(400, 500))
    expect_group_to_read(kafka, range(400, 500))
