"""Restore points, and the mirrors that read them."""

import json
import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    ConfigSource,
    ResourceType,
)
from driver.checks import PATIENCE, Failure, expect, expect_match, wait_until

from .clients import (
    EARLIEST,
    Reader,
    Record,
    Writer,
    await_markers,
    expect_records,
    read,
    settings_for,
    transactional,
    write_new,
    write_old,
)
from .site import AFTER_AN_HOUR, AT_ONCE, TIERED, Nodes, Site, tiering_to
from .stores import SECRET, Bucket
from .teller import BALANCES, ORDERS, PARTITIONS, PAYMENTS

MIRROR, PASSWORD = "restore", "pencil"
SECURED = {
    "listener.security.protocol.map": "SASL:SASL_PLAINTEXT",
    "sasl.enabled.mechanisms": "SCRAM-SHA-512",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}
CLEANING = {"log.cleaner.backoff.ms": 200}
BANKS_TOPICS = {
    ORDERS: (AT_ONCE,),
    PAYMENTS: ("max.message.bytes=777777",),
    BALANCES: ("cleanup.policy=compact", "min.cleanable.dirty.ratio=0.01"),
}


def source_flags(site: Site) -> tuple[object, ...]:
    login = site.processes.save_properties("bucket", site.bucket.login)
    return ("--source-bucket", site.bucket.url, "--source-config", login)


def restore(cluster: Nodes, name: str, *flags: object) -> None:
    cluster.highwater("mirrors", "create", name, *flags)
    cluster.highwater("mirrors", "promote", name, "--yes", "--timeout", f"{PATIENCE}s")


def own_settings(cluster: Nodes, topic: str) -> dict[str, str]:
    admin = AdminClient(settings_for(cluster.servers))
    (answer,) = admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]).values()
    entries = answer.result(PATIENCE).values()
    return {it.name: it.value for it in entries if ConfigSource(it.source) == ConfigSource.DYNAMIC_TOPIC_CONFIG}


def group_offset(cluster: Nodes, group: str) -> int:
    with closing(Consumer({**settings_for(cluster.servers), "group.id": group})) as consumer:
        return int(consumer.committed([TopicPartition(ORDERS, 0)], PATIENCE)[0].offset)


class Bank:
    """A cluster in which tellers run transactions without a pause."""

    def __init__(self, cluster: Nodes) -> None:
        self.cluster = cluster
        for topic, settings in BANKS_TOPICS.items():
            cluster.add_topic(topic, PARTITIONS[topic], *TIERED, *settings)
        command = [sys.executable, "-B", "-m", "cases.teller", cluster.servers]
        self._tellers = {name: cluster.processes.start(name, [*command, name]) for name in ("ann", "bob", "cy")}
        self.advance()
        self.age()

    def age(self) -> None:
        """Returns once a transaction of now has left the disks in one topic, and is compacted away in the other."""
        cluster, recent = self.cluster, self._transactions("ann")[-2]
        orders = [it.offset for it in recent if it.topic == ORDERS]

        def has_left() -> bool:
            return all(
                start > it for start, it in zip(cluster.each_partition(ORDERS, "local_start"), orders, strict=True)
            )

        # Neither happens to a segment that is being written. If they rolled all the time, a slow machine's uploads
        # would never catch up.
        for topic in (ORDERS, BALANCES):
            cluster.alter(topic, "segment.ms=1000")
        wait_until("the orders have left the disks", has_left)
        cluster.alter(ORDERS, "segment.ms=3600000")
        wait_until(
            "the balances are compacted",
            lambda: set(recent).isdisjoint(read(cluster.servers, BALANCES, PARTITIONS[BALANCES])),
        )
        cluster.alter(BALANCES, "segment.ms=3600000")

    def _transactions(self, name: str) -> list[list[Record]]:
        """All are committed, but perhaps the last."""
        return [[Record(*it) for it in json.loads(line)] for line in self._tellers[name].output().splitlines()]

    def progress(self) -> dict[str, int]:
        """How many transactions each teller has certainly committed."""
        return {name: max(teller.output().count("\n") - 1, 0) for name, teller in self._tellers.items()}

    def advance(self) -> None:
        for name, count in self.progress().items():
            wait_until(f"{name} goes on", partial(self._has_passed, name, count + 3))

    def _has_passed(self, name: str, count: int) -> bool:
        self._tellers[name].alive()
        return self.progress()[name] > count

    def back_up(self) -> tuple[str, dict[str, range]]:
        """A restore point's time, and how many of each teller's transactions it may have."""
        before, time, after = self.progress(), self.cluster.back_up(*PARTITIONS), self.progress()
        return time, {name: range(before[name], after[name] + 2) for name in before}

    def destroy(self) -> None:
        for teller in self._tellers.values():
            teller.alive()
        self.cluster.kill_all()
        for teller in self._tellers.values():
            teller.kill()

    def expect_whole(self, copy: Nodes, topics: Iterable[str], counts: dict[str, range]) -> None:
        """The copy has each teller's first transactions, with all their records and offsets, and nothing else."""
        found = {}
        for topic in topics:
            await_markers(copy.servers, topic, PARTITIONS[topic])
            found[topic] = read(copy.servers, topic, PARTITIONS[topic])
        expected: list[Record] = []
        for name, allowed in counts.items():
            count = sum(it.key == name and it.partition == 0 for it in found[ORDERS])
            expect(f"{name}'s {count} transactions are in {allowed}", count in allowed, True)
            transactions = self._transactions(name)[:count]
            expected += (record for records in transactions for record in records)
            (last,) = (it for it in transactions[-1] if (it.topic, it.partition) == (ORDERS, 0))
            expect(f"{name}'s offset", group_offset(copy, name), last.offset + 1)
        for topic, records in found.items():
            wanted = [it for it in expected if it.topic == topic]
            if topic == BALANCES:
                # Compaction may have taken any record but the last of its key.
                needed = {*records, *{(it.partition, it.key): it for it in wanted}.values()}
                wanted = [it for it in wanted if it in needed]
            expect_records(topic, records, wanted)


def restore_after_a_disaster(site: Site) -> None:
    source = site.start_tiered(SECURED | CLEANING)
    source.highwater("users", "set", "app", lines=[PASSWORD])
    source.highwater("users", "quota", "app", "--producer-byte-rate", 7_000_000)
    rights = (f"--topic={PAYMENTS}", "--group=reader", "--operation=Read")
    source.highwater("acls", "add", "--allow-principal", "User:app", *rights)
    source.add_topic("scratch", 1)
    bank = Bank(source)
    access = [source.shown(it, "list") for it in ("users", "acls")]
    settings = {topic: own_settings(source, topic) for topic in PARTITIONS}

    # This one stays open, so every later commit lies beyond the last stable offset.
    undecided = transactional(source.servers, "undecided")
    undecided.producer.begin_transaction()
    for topic, partitions in PARTITIONS.items():
        undecided.fill(topic, partitions, [0])
    bank.advance()
    _, counts = bank.back_up()
    bank.advance()
    bank.destroy()

    copy = site.start({**tiering_to(Bucket(site.bucket.store, f"{site.bucket.prefix}-copy")), **SECURED})
    # Not sooner, since the store may still have been at work on the source's last calls.
    before = site.bucket.listing()
    restore(copy, MIRROR, *source_flags(site))
    expect("the topics", sorted(copy.topics()), sorted(PARTITIONS))
    bank.expect_whole(copy, PARTITIONS, {name: range(it.start, sys.maxsize) for name, it in counts.items()})
    expect("the settings", {topic: own_settings(copy, topic) for topic in PARTITIONS}, settings)
    expect("the users, quotas and ACLs", [copy.shown(it, "list") for it in ("users", "acls")], access)

    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-512"}
    login |= {"sasl.username": "app", "sasl.password": PASSWORD}
    payments = read(copy.servers, PAYMENTS, 2) + write_new(copy.servers, PAYMENTS, 2, 10)
    expect_records("what the user reads", read(copy.servers_at("SASL"), PAYMENTS, 2, login), payments)
    writer = Writer(copy.servers_at("SASL"), {**login, "enable.idempotence": False})
    expect_error(KafkaError.TOPIC_AUTHORIZATION_FAILED, lambda: writer.fill(PAYMENTS, 1, [0]))

    # The copy tiers to a prefix of its own.
    copy.back_up(*PARTITIONS)
    copy.await_empty_disks(ORDERS)
    expect("the source's bucket", site.bucket.listing(), before)
    expect("the secret key shows", SECRET in copy.logs() + copy.highwater("events", "--json"), False)


def restore_earlier_points(site: Site) -> None:
    bank, points = Bank(site.start_tiered(CLEANING)), []
    for _ in range(3):
        points.append(bank.back_up())
        bank.advance()
    # The points must keep what the source no longer has.
    bank.age()
    bank.back_up()
    bank.destroy()

    copy = site.start({})
    before = site.bucket.listing()
    too_early = copy.refusal("mirrors", "create", MIRROR, *source_flags(site), "--until", "2001-01-01T00:00:00")
    expect_match(too_early, "every restore point is later than --until")
    selections = [[ORDERS, PAYMENTS, BALANCES], [ORDERS, BALANCES], [ORDERS, PAYMENTS]]
    for number, ((time, counts), topics) in enumerate(zip(points, selections, strict=True)):
        restore(copy, f"{MIRROR}-{number}", *source_flags(site), "--until", time, "--topics", "|".join(topics))
        expect("the topics", sorted(copy.topics()), sorted(topics))
        bank.expect_whole(copy, topics, counts)
        for topic in topics:
            copy.highwater("topics", "delete", topic, "--yes")
    expect("the bucket", site.bucket.listing(), before)


def restore_a_deleted_topic(site: Site) -> None:
    cluster = site.start_tiered({"remote.storage.upload.interval.ms": 300})
    cluster.add_topic(ORDERS, 2, *TIERED, AFTER_AN_HOUR)
    cluster.add_topic(PAYMENTS, 1, *TIERED)
    orders = write_old(cluster.servers, ORDERS, 2, 1200)
    cluster.await_empty_disks(ORDERS)
    orders += write_new(cluster.servers, ORDERS, 2, 50)
    time = cluster.back_up(ORDERS, PAYMENTS)
    # The folder's name ends in the partition's number, and only this topic has a partition 1.
    stray = next(name for name in site.bucket.listing("objects/") if "-1/" in name).replace("-1/", "-99/")
    cluster.highwater("topics", "delete", ORDERS, "--purge", "--yes")
    payments = write_new(cluster.servers, PAYMENTS, 1, 50)
    wait_until("the newest point lacks it", lambda: covered(cluster.shown("backups", "list")) == [PAYMENTS])
    # Two sweeps would delete the topic's objects, but for the restore points. Each shows by taking an orphan.
    for _ in range(2):
        site.bucket.put(stray, b"orphan")
        wait_until("the orphan is collected", lambda: not site.bucket.get(stray))

    # Without a file, the brokers lend the mirror their own endpoint and keys.
    restore(cluster, MIRROR, "--source-bucket", site.bucket.url, "--until", time, "--topics", ORDERS)
    orders += write_new(cluster.servers, ORDERS, 2, 50)
    expect_records("the deleted topic", read(cluster.servers, ORDERS, 2), orders)
    expect_records("the other topic", read(cluster.servers, PAYMENTS, 1), payments)
    cluster.alter(ORDERS, AT_ONCE)
    cluster.await_empty_disks(ORDERS)
    expect_records("once it is tiered again", read(cluster.servers, ORDERS, 2), orders)


def follow_the_bucket(site: Site) -> None:
    source, replica = site.start_tiered(), site.start({})
    source.add_topic(ORDERS, 2, *TIERED, AT_ONCE)
    written = write_new(source.servers, ORDERS, 2, 500)
    source.back_up(ORDERS)
    replica.highwater("mirrors", "create", MIRROR, *source_flags(site))
    replica.highwater("mirrors", "wait", MIRROR)

    with closing(Reader(replica.servers, ORDERS, [EARLIEST] * 2)) as reader:
        # From here on, only the timed restore points carry the records over.
        writer = transactional(source.servers, "writer")
        for commits in (False, True):
            writer.producer.begin_transaction()
            records = writer.fill(ORDERS, 2, [0] * 100)
            (writer.producer.commit_transaction if commits else writer.producer.abort_transaction)(PATIENCE)
        written += records
        source.add_topic(PAYMENTS, 1, *TIERED)
        payments = write_new(source.servers, PAYMENTS, 1, 10)
        reader.read_until("the replica has followed", lambda: len(reader.records) >= len(written))
        expect_records("the replica's", reader.records, written)

    wait_until("the new topic is there", lambda: PAYMENTS in replica.topics())
    replica.highwater("mirrors", "wait", MIRROR)
    wait_until("it is copied", lambda: replica.each_partition(PAYMENTS, "high_watermark") == [len(payments)])
    expect_records("the new topic", read(replica.servers, PAYMENTS, 1), payments)
    expect_error(KafkaError.POLICY_VIOLATION, lambda: write_new(replica.servers, ORDERS, 1, 1))


def list_backups(site: Site) -> None:
    # No timed point comes between those of the test.
    cluster = site.start_tiered({"remote.storage.upload.interval.ms": 3_600_000})
    cluster.add_topic("scratch", 1)
    expect_match(cluster.refusal("what-if", "--cluster"), "no restore point, so every topic is LOST")
    cluster.add_topic(ORDERS, 2, *TIERED)
    written = write_new(cluster.servers, ORDERS, 2, 100)
    times = [cluster.back_up(ORDERS) for _ in range(2)]

    report = cluster.shown("backups", "list")
    expect("the last manual points", [it["time"] for it in report["points"] if it["is_manual"]][-2:], times)
    expect("what is covered", covered(report), [ORDERS])
    expect("it has the tail", report["topics"][0]["bytes"] > sum(len(it.value) for it in written), True)
    expect("what is not", report["not_covered"], [{"name": "scratch", "why": "it lacks remote.storage.enable"}])
    expect_match(cluster.highwater("backups", "list", *source_flags(site)), f"^{times[1]} +manual$")

    prediction = json.loads(cluster.command("what-if", "--cluster", "--json").finish(status=1))["restore"]
    expect("the topics' fates", (prediction["restored_topics"], prediction["lost_topics"]), ([ORDERS], ["scratch"]))
    expect_match(
        cluster.refusal("what-if", "--cluster"), r"restores 1 topic, without the last \d+ second.*LOST: scratch"
    )
    expect("the brokers that tell the age", len(cluster.metric("highwater_restore_point_age_seconds")), 1)


def covered(report: Any) -> list[str]:
    return [it["name"] for it in report["topics"]]


def expect_error(code: int, action: Callable[[], object]) -> None:
    try:
        action()
    except KafkaException as error:
        expect(f"the code of {error}", error.args[0].code(), code)
    else:
        raise Failure(f"expected error {code}, but it succeeded")
