"""What the clients are taken through."""

import itertools

from .checks import expect, expect_match, wait_until
from .cluster import Cluster
from .processes import Process
from .programs import CLIENTS, Client, tool

TOPIC = "numbers"
PARTITIONS = 3


def survive_a_kill(client: Client, cluster: Cluster) -> None:
    """One producer and one group run through a failover. Another group stops before it, and resumes after it."""
    before, after, last = range(100), range(100, 200), range(200, 300)
    cluster.create(TOPIC, PARTITIONS)
    producer = client.produce(cluster, TOPIC)

    def write_and_resume(group: str, numbers: range) -> None:
        producer.feed(numbers)
        consumer = client.consume(cluster, TOPIC, group, len(numbers))
        await_exit(consumer, producer)
        expect_exactly(consumer, numbers)

    running = client.consume(cluster, TOPIC, "running", len(before) + len(after))
    write_and_resume("stopped", before)
    wait_until("the running group has caught up", lambda: set(before) <= set(numbers_of(running.alive())))

    # No write is in flight, so even a producer that is not idempotent has no cause to repeat one.
    (coordinator,) = cluster.each_partition("__consumer_offsets", "leader")
    expect("the partitions that the coordinator leads", cluster.each_partition(TOPIC, "leader").count(coordinator), 1)
    cluster.kill(coordinator)

    write_and_resume("stopped", after)
    await_exit(running, producer)
    # Some clients join again when their coordinator moves, and repeat what they had not committed.
    expect("what the running group read", sorted(set(numbers_of(running))), [*before, *after])

    write_and_resume("running", last)
    producer.finish()
    expect("what the topic holds", sorted(cluster.read(TOPIC)), [*before, *after, *last])


def change_protocol(cluster: Cluster) -> None:
    """A classic group's members are replaced one at a time, under writes, and no record is missed or repeated."""
    cluster.create(TOPIC, PARTITIONS)
    written: list[int] = []

    def join(client: str) -> Process:
        return CLIENTS[client].consume(cluster, TOPIC, "changing", count=1_000_000)

    def write_until_shared(members: list[Process]) -> None:
        def one_round() -> bool:
            numbers = range(len(written), len(written) + 30)
            cluster.write(TOPIC, numbers)
            written.extend(numbers)
            wait_until("the group has read all", lambda: len(read_by(everyone)) >= len(written))
            return all(set(numbers_of(member.alive())) & set(numbers) for member in members)

        wait_until("every member has a partition", one_round)

    def expect_type(name: str) -> None:
        expect_match(tool(cluster, "kafka-consumer-groups", "--list", "--type"), rf"^changing +{name} *$")

    members = [join("java") for _ in range(PARTITIONS)]
    everyone = members.copy()
    write_until_shared(members)
    expect_type("Classic")

    for _ in range(PARTITIONS):
        members.pop(0).finish()
        members.append(join("java-848"))
        everyone.append(members[-1])
        write_until_shared(members)
    expect_type("Consumer")

    for member in members:
        member.finish()
    expect("what the group read", read_by(everyone), written)


def records_of(consumer: Process) -> list[tuple[int, int]]:
    """Each record's partition and number."""
    return [(int(partition), int(number)) for partition, number in map(str.split, consumer.output().splitlines())]


def numbers_of(consumer: Process) -> list[int]:
    return [number for _, number in records_of(consumer)]


def read_by(consumers: list[Process]) -> list[int]:
    return sorted(itertools.chain(*map(numbers_of, consumers)))


def await_exit(consumer: Process, producer: Process) -> None:
    """Gives up at once if the producer has died, since the consumer would wait for ever."""
    wait_until(f"{consumer.name} exits", lambda: producer.alive() and consumer.status() is not None)
    consumer.finish()


def expect_exactly(consumer: Process, numbers: range) -> None:
    """Each number once, some from every partition, and in order within a partition."""
    expect(f"what {consumer.name} read", sorted(numbers_of(consumer)), list(numbers))
    records = records_of(consumer)
    expect("the partitions that were written to", {partition for partition, _ in records}, set(range(PARTITIONS)))
    expect("the order within partitions", sorted(records, key=lambda record: record[0]), sorted(records))
