"""Records go to the bucket, are read from it, and are deleted there."""

import random
import shutil

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from driver.checks import PATIENCE, expect, expect_match, wait_until
from driver.cluster import NODES

from .clients import (
    EARLIEST,
    EARLIEST_LOCAL,
    EARLIEST_PENDING,
    GREATEST_TIMESTAMP,
    LATEST_TIERED,
    VALUE_BYTES,
    YESTERDAY,
    Record,
    Writer,
    await_markers,
    expect_records,
    list_offsets,
    read,
    read_from,
    read_with_kafka_python,
    settings_for,
    transactional,
    write_new,
    write_old,
)
from .site import AFTER_AN_HOUR, AT_ONCE, TIERED, Site

TOPIC = "orders"


def read_old_records(site: Site) -> None:
    cluster, partitions, count = site.start_tiered(), 6, 2500
    cluster.add_topic(TOPIC, partitions, *TIERED, AFTER_AN_HOUR)

    def expect_offset(timestamp: int, offset: int) -> None:
        found = list_offsets(cluster.servers, TOPIC, partitions, timestamp)
        expect(f"the offsets for the timestamp {timestamp}", found, [offset] * partitions)

    # The times are not in order, and the greatest lies in the second of three segments.
    times = [YESTERDAY + 10 * number + 25 * (number % 3) for number in range(count)]
    peak = 1777
    times[peak] = YESTERDAY + 1_000_000
    written = Writer(cluster.servers).fill(TOPIC, partitions, times)
    cluster.await_empty_disks(TOPIC)
    expect("the bucket holds them", site.bucket.record_bytes() >= len(written) * VALUE_BYTES, True)

    for timestamp in (0, times[1], times[500] + 1, times[1234], times[-1], times[peak]):
        expect_offset(timestamp, next(offset for offset, it in enumerate(times) if it >= timestamp))
    expect_offset(times[peak] + 1, -1)
    expect_offset(GREATEST_TIMESTAMP, peak)
    expect_offset(EARLIEST, 0)
    expect_offset(EARLIEST_LOCAL, count)
    expect_offset(LATEST_TIERED, count - 1)
    expect_offset(EARLIEST_PENDING, count)
    expect_records("the old records", read(cluster.servers, TOPIC, partitions), written)
    downloaded, uploaded = (cluster.metric(f"highwater_tiering_{it}loaded_bytes_total") for it in ("down", "up"))
    for totals in (downloaded, uploaded):
        expect(f"{totals} count them", sum(totals.values()) >= len(written) * VALUE_BYTES, True)

    now = YESTERDAY + 86_400_000
    written += Writer(cluster.servers).fill(TOPIC, partitions, range(now, now + 100))
    expect_offset(EARLIEST_LOCAL, count)
    expect_offset(times[peak] + 1, count)
    expect_offset(GREATEST_TIMESTAMP, count + 99)
    expect_records("old and new", read_with_kafka_python(cluster.servers, TOPIC, partitions), written)

    # The new leaders have uploaded nothing, and cached nothing.
    cluster.kill(NODES[0])
    starts = [1 + 500 * partition for partition in range(partitions)]
    later = [it for it in written if it.offset >= starts[it.partition]]
    expect_records("after a failover", read_from(cluster.servers, TOPIC, starts), later)


def read_old_transactions(site: Site) -> None:
    cluster, partitions = site.start_tiered(), 2
    cluster.add_topic(TOPIC, partitions, *TIERED, AFTER_AN_HOUR)
    servers, choices = cluster.servers, random.Random(23)
    writers = [transactional(servers, f"writer-{number}") for number in range(4)]
    pending: dict[Writer, list[Record]] = {}
    committed: list[Record] = []
    aborted: list[Record] = []

    def add(writer: Writer) -> None:
        if writer not in pending:
            writer.producer.begin_transaction()
        pending.setdefault(writer, []).extend(writer.fill(TOPIC, partitions, [0] * 50))

    def end(writer: Writer, *, commits: bool) -> None:
        (writer.producer.commit_transaction if commits else writer.producer.abort_transaction)(PATIENCE)
        (committed if commits else aborted).extend(pending.pop(writer))

    # One aborted transaction spans every object, and the same producer then commits.
    lasting, *others = writers
    for step in range(60):
        if step % 20 == 0:
            add(lasting)
        writer = choices.choice(others)
        add(writer)
        if choices.random() < 0.5:
            end(writer, commits=choices.random() < 0.5)
    end(lasting, commits=False)
    add(lasting)
    for writer in list(pending):
        end(writer, commits=True)

    await_markers(servers, TOPIC, partitions)
    cluster.alter(TOPIC, AT_ONCE)
    cluster.await_empty_disks(TOPIC)

    expect_records("librdkafka's", read(servers, TOPIC, partitions), committed)
    expect_records("kafka-python's", read_with_kafka_python(servers, TOPIC, partitions), committed)
    everything = read(servers, TOPIC, partitions, {"isolation.level": "read_uncommitted"})
    expect_records("the uncommitted", everything, committed + aborted)
    # With small fetches, most answers begin inside some transaction too.
    small = {"max.partition.fetch.bytes": 100_000}
    for record in (*sorted(aborted)[25::700], *sorted(committed)[25::900]):
        later = [it for it in committed if it.offset >= record.offset]
        expect_records(f"from {record.offset}", read_from(servers, TOPIC, [record.offset] * partitions, small), later)


def empty_the_bucket(site: Site) -> None:
    cluster, count, mib = site.start_tiered(), 4000, 1 << 20
    cluster.add_topic(TOPIC, 1, *TIERED, AFTER_AN_HOUR)
    admin = AdminClient(settings_for(cluster.servers))

    def write() -> list[Record]:
        written = write_old(cluster.servers, TOPIC, 1, count)
        cluster.await_empty_disks(TOPIC)
        return written

    def delete_below(offset: int) -> None:
        (answer,) = admin.delete_records([TopicPartition(TOPIC, 0, offset)], request_timeout=PATIENCE).values()
        expect("the start after DeleteRecords", answer.result().low_watermark, offset)

    def await_at_most(size: int) -> None:
        wait_until(f"the bucket has at most {size} bytes of records", lambda: site.bucket.record_bytes() <= size)

    written = write()
    delete_below(3001)
    # No object is larger than a segment, and one holds the new start.
    await_at_most(2 * mib + mib // 10)
    expect_records("what DeleteRecords left", read(cluster.servers, TOPIC, 1), written[3001:])
    delete_below(count)
    await_at_most(0)

    written = write()
    cluster.alter(TOPIC, f"retention.bytes={mib}")
    await_at_most(2 * mib + mib // 10)
    kept = read(cluster.servers, TOPIC, 1)
    expect_records("what retention.bytes left", kept, written[-len(kept) :])
    expect(f"{len(kept)} records fill retention.bytes", len(kept) * VALUE_BYTES > mib * 0.95, True)
    cluster.alter(TOPIC, "retention.ms=3600000")
    await_at_most(0)
    expect("the start", list_offsets(cluster.servers, TOPIC, 1, EARLIEST), [2 * count])


def replace_a_disk(site: Site) -> None:
    cluster, partitions, count = site.start_tiered(), 3, 1500
    cluster.add_topic(TOPIC, partitions, *TIERED, AFTER_AN_HOUR)
    written = write_old(cluster.servers, TOPIC, partitions, count)
    cluster.await_empty_disks(TOPIC)
    written += write_new(cluster.servers, TOPIC, partitions, 100)

    wiped, other, _ = NODES
    cluster.kill(wiped)
    shutil.rmtree(cluster.data(wiped))
    cluster.start(wiped)
    local_bytes = cluster.disk_bytes(TOPIC)[other]
    expect(f"{local_bytes} bytes are only the new records", local_bytes // (partitions * 100 * VALUE_BYTES), 1)
    wait_until("it has what the others have", lambda: cluster.disk_bytes(TOPIC)[wiped] == local_bytes)
    wait_until("it is in sync", lambda: all(wiped in isr for isr in cluster.each_partition(TOPIC, "isr")))
    expect("what it has downloaded", cluster.metric("highwater_tiering_downloaded_bytes_total")[wiped] < 100_000, True)

    cluster.highwater("partitions", "elect", TOPIC)
    wait_until("it leads", lambda: wiped in cluster.each_partition(TOPIC, "leader"))
    expect_records("old and new", read(cluster.servers, TOPIC, partitions), written)
    expect("its size", cluster.disk_bytes(TOPIC)[wiped], local_bytes)


def turn_off(site: Site) -> None:
    # A restore point holds on to the objects.
    brief = {"remote.storage.restore.point.retention.ms": 1, "remote.storage.upload.interval.ms": 300}
    cluster = site.start_tiered(brief)
    cluster.add_topic(TOPIC, 1, *TIERED, AFTER_AN_HOUR)
    old = write_old(cluster.servers, TOPIC, 1, 500)
    cluster.await_empty_disks(TOPIC)
    new = write_new(cluster.servers, TOPIC, 1, 100)

    for change in ("--config=remote.storage.enable=false", "--delete-config=remote.storage.enable"):
        expect_match(cluster.refusal("topics", "alter", TOPIC, "--yes", change), "remote.log.delete.on.disable=true")
    expect_records("after the refusals", read(cluster.servers, TOPIC, 1), old + new)

    cluster.alter(TOPIC, "remote.storage.enable=false", "remote.log.delete.on.disable=true")
    wait_until("the bucket is empty", lambda: not site.bucket.listing("objects/"))
    expect_records("what was local", read(cluster.servers, TOPIC, 1), new)
