"""Applications move from a secured Apache Kafka to Highwater through a mirror, and back with MirrorMaker 2."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .apache import ApacheKafka, login
from .checks import expect, expect_match, wait_until
from .cluster import NODES, Brokers, Cluster
from .flink import checkpoints, transactions_in
from .processes import Process
from .programs import CLIENTS, java, tool
from .scenarios import PARTITIONS, TOPIC, expect_exactly, numbers_of

MIRROR, OUTPUT, GROUP = "move", "counts", "billing"
MIRRORS_PASSWORD, APPS_PASSWORD = "looking-glass", "pencil"


class Move:
    """Kafka, with a topic whose offsets neither begin at 0 nor are dense, and a user for the mirror and for an app."""

    def __init__(self, cluster: Cluster, *prefixes: str) -> None:
        """The app may use the topics, groups and transactional ids whose names begin with `prefixes`."""
        self.cluster, self.kafka = cluster, ApacheKafka(cluster)
        self._add_user("mirror", MIRRORS_PASSWORD)
        self._allow("mirror", "--topic=*", "--operation=Read", "--operation=DescribeConfigs")
        self._allow("mirror", "--group=*", "--operation=Describe")
        self._allow("mirror", "--cluster", "--operation=Describe", "--operation=DescribeConfigs")
        self._add_user("app", APPS_PASSWORD)
        names = [f"--{kind}={it}" for kind in ("topic", "group", "transactional-id") for it in (TOPIC, *prefixes)]
        self._allow("app", *names, "--resource-pattern-type=prefixed", "--operation=All")

        self.kafka.create(TOPIC, PARTITIONS, replicas=1)
        self.kafka.write(TOPIC, range(-100, 0))
        ends = [{"topic": TOPIC, "partition": it, "offset": -1} for it in range(PARTITIONS)]
        plan = cluster.processes.save("plan.json", json.dumps({"version": 1, "partitions": ends}))
        tool(self.kafka, "kafka-delete-records", "--offset-json-file", plan)

    def _add_user(self, name: str, password: str) -> None:
        user = ("--entity-type", "users", "--entity-name", name)
        tool(self.kafka, "kafka-configs", *user, "--alter", "--add-config", f"SCRAM-SHA-512=[password={password}]")

    def _allow(self, user: str, *rule: str) -> None:
        self.kafka.highwater("acls", "add", "--allow-principal", f"User:{user}", *rule)

    def start_mirror(self) -> None:
        file = self.cluster.processes.save_properties("source", login(self.kafka, "mirror", MIRRORS_PASSWORD))
        self.cluster.highwater("mirrors", "create", MIRROR, "--source-config", file)
        self.cluster.highwater("users", "set", "app", lines=[APPS_PASSWORD])

    def promote(self) -> None:
        self.cluster.highwater("mirrors", "wait", MIRROR)
        self.cluster.highwater("mirrors", "verify", MIRROR)
        self.cluster.highwater("mirrors", "promote", MIRROR, "--yes")
        for topic in self.kafka.topics():
            expect(f"the copy of {topic}", contents(self.cluster, topic), contents(self.kafka, topic))


def as_app(brokers: Cluster | ApacheKafka) -> list[str]:
    return [f"{name}={value}" for name, value in login(brokers, "app", APPS_PASSWORD).items()]


def write(brokers: Cluster | ApacheKafka, numbers: range) -> None:
    """One transaction writes some negative numbers. The next aborts it, and commits `numbers`."""

    def begin(numbers: range) -> Process:
        producer = CLIENTS["java"].produce(brokers, TOPIC, f"transactional.id={TOPIC}", *as_app(brokers))
        producer.feed(numbers)
        return producer

    aborted = range(-1 - numbers.start, -31 - numbers.start, -1)
    doomed = begin(aborted)
    wait_until("it has written", lambda: doomed.alive() and set(aborted) <= set(brokers.read(TOPIC, "--uncommitted")))
    doomed.kill()
    begin(numbers).finish()
    wait_until("the commit shows", lambda: set(numbers) <= set(brokers.read(TOPIC)))


def shown(brokers: Brokers, *command: str) -> Any:
    return json.loads(brokers.highwater(*command, "--json"))


def contents(brokers: Brokers, topic: str, *, with_offsets: bool = True) -> list[list[object]]:
    fields = ["partition", "timestamp", "key", "value", *(["offset"] if with_offsets else [])]
    return [[record[field] for field in fields] for record in brokers.records(topic)]


def has_read_all(brokers: Brokers, group: str) -> bool:
    """Its lag would also count the transactions' markers."""
    groups = [it for it in shown(brokers, "groups", "describe") if it["group"] == group]
    committed = {it["partition"]: it["offset"] or 0 for found in groups for it in found["partitions"]}
    return all(it["offset"] < committed.get(it["partition"], 0) for it in brokers.records(TOPIC))


def move_streams(cluster: Cluster) -> None:
    move = Move(cluster, OUTPUT)
    move.kafka.create(OUTPUT, PARTITIONS, replicas=1)

    def count_up_to(total: int, brokers: Cluster | ApacheKafka, state: str) -> None:
        arguments = (brokers.servers_at("SASL"), TOPIC, OUTPUT, cluster.processes.folder / state, *as_app(brokers))
        application = cluster.processes.start("streams", [*java("java", "info"), "Counts", *arguments])
        wait_until("all is counted", lambda: application.alive() and len(brokers.read(OUTPUT)) >= total)
        application.finish()
        written = brokers.read(OUTPUT)
        for digit in range(10):
            counts = [number // 10 for number in written if number % 10 == digit]
            expect(f"the counts of {digit}", counts, list(range(1, total // 10 + 1)))

    write(move.kafka, range(200))
    move.start_mirror()
    count_up_to(200, move.kafka, "state")
    write(move.kafka, range(200, 400))
    move.promote()
    move.kafka.stop()

    # The local state knows the changelog by Kafka's offsets. The last start has only the changelog to go by.
    write(cluster, range(400, 600))
    count_up_to(600, cluster, "state")
    write(cluster, range(600, 800))
    count_up_to(800, cluster, "blank-state")


def move_flink(cluster: Cluster, *, busy: bool) -> None:
    """The checkpoint of a busy job names a transaction of Kafka's, which the job commits again when it resumes."""
    move, folder = Move(cluster, OUTPUT, "tally"), cluster.processes.folder / "checkpoints"
    move.kafka.create(OUTPUT, 1, replicas=1)

    def start(brokers: Cluster | ApacheKafka, *checkpoint: Path) -> Process:
        arguments = (TOPIC, OUTPUT, folder, *checkpoint, *as_app(brokers))
        return cluster.processes.start("flink", [*java("flink", "info"), "Tally", *arguments])

    def expect_counts(job: Process, brokers: Brokers, total: int) -> None:
        def written() -> list[tuple[int, ...]]:
            job.alive()
            return [tuple(map(int, record["value"].split())) for record in brokers.records(OUTPUT)]

        wait_until("all is counted", lambda: len(written()) >= total)
        expect("the numbers that were counted", sorted(number for number, _ in written()), list(range(total)))
        for digit in range(10):
            counts = [count for number, count in written() if number % 10 == digit]
            expect(f"the counts of {digit}", counts, list(range(1, total // 10 + 1)))

    write(move.kafka, range(200))
    job = start(move.kafka)
    expect_counts(job, move.kafka, 200)
    wait_until("the idle job takes a checkpoint", lambda: job.alive() and not transactions_in(checkpoints(folder)[-1]))
    job.kill()
    checkpoint = [it for it in checkpoints(folder) if bool(transactions_in(it)) == busy][-1]
    write(move.kafka, range(200, 400))
    move.start_mirror()
    move.promote()
    move.kafka.stop()

    write(cluster, range(400, 600))
    expect_counts(start(cluster, checkpoint), cluster, 600)


def join(brokers: Cluster | ApacheKafka, group: str, count: int, *settings: str) -> Process:
    return CLIENTS["java"].consume(
        brokers, TOPIC, group, count, "isolation.level=read_committed", *as_app(brokers), *settings
    )


def expect_to_read(consumer: Process, numbers: range) -> None:
    consumer.wait()
    consumer.finish()
    expect_exactly(consumer, numbers)


def move_consumers(cluster: Cluster) -> None:
    """One group stops on Kafka and resumes on Highwater. Another's consumer runs on, and finds Highwater by itself."""
    move = Move(cluster, GROUP)
    kafka = move.kafka
    kafka.highwater("users", "quota", "app", "--producer-byte-rate", 7_000_000)
    kafka.stop()
    kafka.start()
    write(kafka, range(100))
    expect_to_read(join(kafka, GROUP, 100), range(100))
    # The restart has raised the leader epochs, so the group's offsets carry some above 0.
    described = tool(kafka, "kafka-consumer-groups", "--describe", "--group", GROUP, "--verbose")
    for index in range(PARTITIONS):
        expect_match(described, rf"^{GROUP} +{TOPIC} +{index} +[1-9]")

    # The consumer must choose Kafka at first, so its other address is dead for now.
    cluster.kill(NODES[0])
    both = f"{kafka.servers_at('SASL')},{cluster.servers_at('SASL').split(',')[0]}"
    running = join(kafka, f"{GROUP}-running", 300, f"bootstrap.servers={both}")
    write(kafka, range(100, 200))
    wait_until("the running group has caught up", lambda: len(numbers_of(running.alive())) >= 200)
    cluster.start(NODES[0])

    move.start_mirror()
    cluster.highwater("mirrors", "wait", MIRROR)
    wait_until("the ACLs arrive", lambda: shown(cluster, "acls", "list") == shown(kafka, "acls", "list"))
    wait_until("the quota arrives", lambda: "7000000" in cluster.highwater("users", "list"))
    expect_writes_to_fail(cluster)
    told = cluster.highwater("mirrors", "describe", MIRROR) + cluster.highwater("mirrors", "describe", MIRROR, "--json")
    expect_match(told, kafka.servers_at("SASL"))
    move.promote()
    told += cluster.highwater("events") + cluster.highwater("events", "--json") + cluster.logs()
    expect("the secrets that show", [it for it in (MIRRORS_PASSWORD, "hushed") if it in told], [])
    kafka.stop()

    write(cluster, range(200, 300))
    expect_to_read(join(cluster, GROUP, 200), range(100, 300))
    expect_to_read(running, range(300))


def expect_writes_to_fail(cluster: Cluster) -> None:
    producer = CLIENTS["java"].produce(cluster, TOPIC, *as_app(cluster))
    producer.feed([0])
    producer.finish(status=1)
    expect_match(producer.errors(), "PolicyViolationException: .*mirror.*promote")


def move_back(cluster: Cluster) -> None:
    """MirrorMaker 2 gives Kafka what was written after the promotion, and the group's position in that."""
    move = Move(cluster, GROUP)
    kafka = move.kafka
    write(kafka, range(100))
    move.start_mirror()
    move.promote()
    ends = cluster.each_partition(TOPIC, "high_watermark")
    write(cluster, range(100, 200))

    # Kafka has the earlier records, so MirrorMaker is told that it has copied them.
    places = "mm2-offsets.new.internal"
    tool(kafka, "kafka-topics", "--create", "--topic", places, "--partitions", 1, "--config", "cleanup.policy=compact")
    lines = (
        f'["MirrorSourceConnector",{{"cluster":"new","partition":{index},"topic":"{TOPIC}"}}] {{"offset":{end - 1}}}'
        for index, end in enumerate(ends)
    )
    kafka.highwater("produce", places, "--key-separator", " ", lines=lines)
    file = cluster.processes.save_properties("mirror-maker", mirror_maker_settings(cluster, kafka))
    maker = cluster.processes.start(
        "mirror-maker", [*java("connect", "info"), "org.apache.kafka.connect.mirror.MirrorMaker", file]
    )

    # A transaction's marker comes last, and MirrorMaker can only place a group that is just behind a record.
    cluster.write(TOPIC, range(200, 300))
    expect_to_read(join(cluster, GROUP, 300), range(300))
    wait_until("all is back", lambda: maker.alive() and len(kafka.read(TOPIC)) >= 300 and has_read_all(kafka, GROUP))
    maker.terminate()
    expect("the copy", contents(kafka, TOPIC, with_offsets=False), contents(cluster, TOPIC, with_offsets=False))
    write(kafka, range(300, 400))
    expect_to_read(join(kafka, GROUP, 100), range(300, 400))


def mirror_maker_settings(cluster: Cluster, kafka: ApacheKafka) -> Mapping[str, object]:
    # Its own topics need as many brokers as they have replicas, and this Kafka has one.
    own = ["offset.storage", "config.storage", "status.storage"]
    own += ["checkpoints.topic", "heartbeats.topic", "offset-syncs.topic"]
    return {f"{it}.replication.factor": 1 for it in own} | {
        "clusters": "old,new",
        "old.bootstrap.servers": kafka.servers,
        "new.bootstrap.servers": cluster.servers,
        "new->old.enabled": "true",
        "old->new.emit.heartbeats.enabled": "false",
        "topics": TOPIC,
        "replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
        "new.consumer.isolation.level": "read_committed",
        "old.offset.flush.interval.ms": 1000,
        "sync.topic.acls.enabled": "false",
        "sync.group.offsets.enabled": "true",
        "sync.group.offsets.interval.seconds": 2,
        "emit.checkpoints.interval.seconds": 2,
        "refresh.groups.interval.seconds": 5,
        "offset-syncs.topic.location": "target",
        "offset.lag.max": 0,
    }
