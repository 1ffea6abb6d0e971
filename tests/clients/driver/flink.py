"""Flink's exactly-once sink, which keeps a transaction open until a checkpoint names it, and commits it from there."""

import re
import time
from pathlib import Path

from .checks import expect, expect_once, wait_until
from .cluster import NODES, Cluster
from .flow import Flow, kill_if, open_transactions
from .processes import Process
from .programs import CLIENTS, java

INPUT, OUTPUT = "numbers", "counts"


def checkpoints(folder: Path) -> list[Path]:
    """Those that are complete, the oldest first."""
    return sorted(folder.glob("*/chk-*/_metadata"), key=lambda it: int(it.parent.name.removeprefix("chk-")))


def transactions_in(checkpoint: Path) -> set[str]:
    return set(re.findall(r"tally-\d+-\d+", checkpoint.read_text("latin-1")))


def count_through_kills(cluster: Cluster, *, naming: str) -> None:
    """`naming` is how the sink names its transactions. The job does not restart, so any error fails the case."""
    folder = cluster.processes.folder / "checkpoints"
    for topic in (INPUT, OUTPUT):
        cluster.create(topic, 3)
    producer = CLIENTS["java"].produce(cluster, INPUT)
    reader = CLIENTS["java"].consume(cluster, OUTPUT, "reader", 1_000_000, "isolation.level=read_committed")

    def start() -> Process:
        arguments = (INPUT, OUTPUT, folder, *checkpoints(folder)[-1:], f"bootstrap.servers={cluster.servers}")
        return cluster.processes.start("flink", [*java("flink", "info"), f"-Dnaming={naming}", "Tally", *arguments])

    def has_counted(amount: int) -> bool:
        job.alive()
        return reader.alive().output().count("\n") >= amount

    def owes_a_commit() -> bool:
        return bool(open_transactions(cluster, OUTPUT) & transactions_in(checkpoints(folder)[-1]))

    def is_between_checkpoints() -> bool:
        unfinished, named = open_transactions(cluster, OUTPUT), transactions_in(checkpoints(folder)[-1])
        return bool(unfinished and named and not unfinished & named)

    def kill_before_a_commit() -> bool:
        flow.write_some()
        # The commit follows its checkpoint within milliseconds, which wait_until would miss.
        last = checkpoints(folder)[-1].parent
        coming = last.with_name(f"chk-{int(last.name.removeprefix('chk-')) + 1}") / "_metadata"
        deadline = time.monotonic() + 2
        while not coming.exists() and time.monotonic() < deadline:
            time.sleep(0.0005)
        return kill_if(job, owes_a_commit)

    def kill_between_checkpoints() -> bool:
        flow.write_some()
        return kill_if(job, is_between_checkpoints)

    job, flow = start(), Flow(producer.feed, has_counted)
    flow.advance()
    flow.through_failovers(cluster)
    # After the first kill, the next job must commit a transaction that another began. After the second, it commits
    # one again, and must abort one. Either way it finds new coordinators and leaders, which have only their logs.
    for kill in (kill_before_a_commit, kill_between_checkpoints):
        wait_until("the moment comes to kill the job", kill)
        for node in NODES:
            cluster.kill(node)
            cluster.start(node)
        job = start()
        flow.advance()
    flow.through_failovers(cluster)

    producer.finish()
    flow.drain()
    wait_until("no transaction is open", lambda: job.alive() and not open_transactions(cluster, OUTPUT))
    reader.finish()
    expect_tally([line.split(maxsplit=1)[1] for line in reader.output().splitlines()], flow.written)
    expect_tally([record["value"] for record in cluster.records(OUTPUT)], flow.written)
    expect("that records were aborted", len(cluster.records(OUTPUT, "--uncommitted")) > flow.written, True)


def expect_tally(values: list[str], total: int) -> None:
    pairs = [tuple(map(int, value.split())) for value in values]
    expect_once("the numbers that were counted", [number for number, _ in pairs], range(total))
    for digit in range(10):
        counts = [count for number, count in pairs if number % 10 == digit]
        expect_once(f"the counts of {digit}", counts, range(1, total // 10 + 1))
