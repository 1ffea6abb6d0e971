"""Kafka Streams with `exactly_once_v2`, which needs transactions, groups, compaction and DeleteRecords at once."""

from .checks import expect, wait_until
from .cluster import Cluster
from .flow import Flow
from .processes import Process
from .programs import CLIENTS, java
from .scenarios import numbers_of


def count_through_kills(cluster: Cluster) -> None:
    for topic in ("numbers", "counts"):
        cluster.create(topic, 3)
    producer = CLIENTS["java"].produce(cluster, "numbers")
    reader = CLIENTS["java"].consume(cluster, "counts", "reader", 1_000_000, "isolation.level=read_committed")

    def start(state: str) -> Process:
        arguments = (cluster.servers, "numbers", "counts", cluster.processes.folder / state)
        return cluster.processes.start("streams", [*java("java", "info"), "Counts", *arguments])

    def has_counted(amount: int) -> bool:
        application.alive()
        return len(numbers_of(reader.alive())) >= amount

    application, flow = start("state"), Flow(producer.feed, has_counted)
    flow.advance()
    # The last start has only the changelog to go by.
    for state in ("state", "blank-state"):
        flow.through_failovers(cluster)
        application.kill()
        application = start(state)
        flow.advance()

    producer.finish()
    flow.drain()
    wait_until("repartitioned records are deleted", lambda: was_purged(cluster, flow.written))
    application.finish()
    reader.finish()
    for digit in range(10):
        counts = [number // 10 for number in numbers_of(reader) if number % 10 == digit]
        expect(f"the counts of {digit}", counts, list(range(1, flow.written // 10 + 1)))


def was_purged(cluster: Cluster, written: int) -> bool:
    (topic,) = (name for name in cluster.topics() if name.endswith("-repartition"))
    return len(cluster.read(topic)) < written
