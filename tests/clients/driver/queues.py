"""Share groups: Java's share consumer and `kafka-share-groups`, each through failovers."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .checks import Failure, expect, expect_match, wait_until
from .cluster import NODES, Cluster
from .processes import Process
from .programs import CLIENTS, JAVA, tool

TOPIC, GROUP = "jobs", "workers"
PARTITIONS = 3
FINAL = {"accept", "reject"}


class Answer(NamedTuple):
    number: int
    kind: str
    is_confirmed: bool


def settings(_: Path) -> dict[str, object]:
    """One coordinator for all states, which is easy to find and to kill."""
    return {"share.coordinator.state.topic.num.partitions": 1}


def work_through_kills(cluster: Cluster) -> None:
    """One member keeps records unfinished, so a new leader cannot go by the start offset alone."""
    prepare(cluster)
    producer = CLIENTS["java"].produce(cluster, TOPIC)
    holder, written = join(cluster, "hold"), 10
    producer.feed(range(written))
    wait_until("a member renews its locks", lambda: any(it.is_confirmed for it in answers_of(holder.alive())))
    worker = join(cluster, "work")

    def flow() -> None:
        """Writes until new records have had every kind of answer. It leaves more on their way, for a kill to meet."""
        first = written

        def write_some() -> bool:
            nonlocal written
            producer.feed(range(written, written + 10))
            written += 10
            kinds = {it.kind for it in answers_of(worker.alive()) if it.is_confirmed and it.number >= first}
            return kinds == {*FINAL, "release", "renew"}

        wait_until("every kind of answer is confirmed", write_some)

    flow()
    # This meets every partition's leader, and both coordinators.
    for node in NODES:
        cluster.kill(node)
        flow()
        cluster.start(node)
        flow()

    producer.finish()
    holder.finish()
    # A commit that failed may still have been stored, so not every record can be confirmed.
    wait_until("no record is left out", lambda: finished_by(worker.alive()) == set(range(written)))
    wait_until("the group has no lag", lambda: offsets(cluster) == [(end, 0) for end in ends(cluster)])
    worker.finish()
    expect_no_return(answers_of(worker))


def manage_with_kafkas_tool(cluster: Cluster) -> None:
    def run(*arguments: object) -> str:
        return tool(cluster, "kafka-share-groups", "--group", GROUP, *arguments)

    def groups() -> list[str]:
        return tool(cluster, "kafka-share-groups", "--list").split()

    prepare(cluster)
    cluster.write(TOPIC, range(30))
    worker, sizes = join(cluster, "work"), ends(cluster)
    wait_until("all is finished", lambda: len(finished_by(worker.alive())) == 30)

    (killed,) = cluster.each_partition("__consumer_offsets", "leader")
    cluster.kill(killed)
    expect("the groups", groups(), [GROUP])
    state = run("--describe", "--state")
    (coordinator,) = cluster.each_partition("__consumer_offsets", "leader")
    expect_match(state, rf"^{GROUP} +127.0.0.1:\d+ +\({coordinator}\) +Stable +1 *$")
    expect_match(run("--describe", "--members"), rf"^{GROUP} +\S+ +/127.0.0.1 +work +3 +{TOPIC}:0,1,2 *$")
    expect("start offsets and lags", offsets(cluster), [(size, 0) for size in sizes])
    worker.finish()
    cluster.start(killed)

    expect_match(run("--reset-offsets", "--topic", TOPIC, "--to-earliest", "--execute"), rf"^{GROUP} +{TOPIC} +0 +0 *$")
    cluster.kill(*cluster.each_partition("__share_group_state", "leader"))
    expect("start offsets and lags after the reset", offsets(cluster), [(0, size) for size in sizes])
    worker = join(cluster, "work")
    wait_until("all is finished again", lambda: len(finished_by(worker.alive())) == 30)
    worker.finish()

    expect_match(run("--delete-offsets", "--topic", TOPIC), rf"^{TOPIC} +Successful *$")
    expect("start offsets and lags after their deletion", offsets(cluster), [])
    expect_match(run("--delete"), "was successful")
    expect("the groups after the deletion", groups(), [])


def prepare(cluster: Cluster) -> None:
    cluster.create(TOPIC, PARTITIONS)
    tool(cluster, "kafka-configs", "--alter", "--group", GROUP, "--add-config", "share.auto.offset.reset=earliest")


def join(cluster: Cluster, mode: str) -> Process:
    return cluster.processes.start(mode, [*JAVA, "Worker", cluster.servers, TOPIC, GROUP, mode])


def answers_of(worker: Process) -> list[Answer]:
    lines = map(str.split, worker.output().splitlines())
    return [Answer(int(number), kind, outcome == "confirmed") for number, kind, outcome in lines]


def finished_by(worker: Process) -> set[int]:
    return {it.number for it in answers_of(worker) if it.kind in FINAL}


def expect_no_return(answers: Iterable[Answer]) -> None:
    finished: set[int] = set()
    for it in answers:
        if it.number in finished:
            raise Failure(f"record {it.number} came back after the commit that finished it had succeeded")
        if it.is_confirmed and it.kind in FINAL:
            finished.add(it.number)


def ends(cluster: Cluster) -> list[int]:
    return cluster.each_partition(TOPIC, "high_watermark")


def offsets(cluster: Cluster) -> list[tuple[int, int]]:
    """Each partition's start offset and lag."""
    described = tool(cluster, "kafka-share-groups", "--describe", "--offsets", "--group", GROUP)
    rows = sorted(line.split() for line in described.splitlines() if TOPIC in line)
    return [(int(start), int(lag)) for *_, start, lag in rows]
