"""Sets up a tiered cluster and its standby, deals out faults while the load runs, and judges the result."""

import argparse
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

from cases.stores import Bucket, SeaweedFs
from driver.checks import Failure, wait_until
from driver.cluster import NODES
from driver.main import passes, unwind_on_signals
from driver.processes import APART, Process, Processes
from driver.programs import ROOT

from . import cgroups, faults, growth
from .cgroups import Cgroup
from .gauges import MIB, Gauges, Visits
from .nodes import SURVIVOR, Nodes, make_certificates

MEMORY_LIMIT = 192 * MIB
KEPT_PARTITION_EVENTS = 10_000
LEAST_MINUTES = 15
"""In a shorter run, the first third ends before the steady state begins."""
TOPICS = {
    "events": ["remote.storage.enable=true", "local.retention.ms=20s"],
    "relayed": ["remote.storage.enable=true", "local.retention.ms=20s"],
    "keys": ["remote.storage.enable=true", "cleanup.policy=compact", "max.compaction.lag.ms=20s"],
    "jobs": [],
}
COORDINATORS = ["__consumer_offsets", "__transaction_state", "__share_group_state"]
TIERING = {
    "remote.log.storage.system.enable": "true",
    "remote.log.manager.task.interval.ms": "2s",
    "remote.storage.upload.interval.ms": "10s",
    "remote.storage.restore.point.retention.ms": "2m",
    "remote.storage.cache.bytes": "16MiB",
}


def fill_history(cluster: Nodes) -> None:
    """The faults alone would take hours to fill the list of events, and until then it would look like a leak."""
    cluster.highwater("topics", "create", "filler", "--partitions=500")
    while len(cluster.highwater("events", "--json").splitlines()) < KEPT_PARTITION_EVENTS:
        cluster.await_health()
        with faults.stopped(cluster, faults.MORTALS[0]):
            pass
    cluster.highwater("topics", "delete", "filler", "--purge", "--yes")
    cluster.await_health()


def prepare(source: Nodes, standby: Nodes) -> None:
    def flags(*settings: str) -> list[str]:
        return [f"--config={it}" for it in settings]

    for topic, settings in TOPICS.items():
        source.highwater("topics", "create", topic, "--partitions=3", *flags(*settings))
    source.highwater("topics", "create", "dlq.jobs", *flags("errors.deadletterqueue.group.enable=true"))
    group = flags(
        "share.auto.offset.reset=earliest",
        "errors.deadletterqueue.topic.name=dlq.jobs",
        "errors.deadletterqueue.copy.record.enable=true",
    )
    source.highwater("settings", "set", "--group=workers", *group)
    mirrored = [f"--topics={'|'.join(TOPICS)}", "--groups=relay|workers"]
    standby.highwater("mirrors", "create", "source", f"--source-config={source.client_file}", *mirrored)
    standby.highwater("mirrors", "wait", "source")


def start_load(processes: Processes, source: Nodes, standby: Nodes) -> Process:
    command = [*APART, ROOT / "target/soak/load", source.servers, standby.servers, processes.folder / "ca.pem"]
    load = processes.start("load", command)

    def has_coordinators() -> bool:
        load.alive()
        return not source.attempt("topics", "describe", *COORDINATORS).returncode

    wait_until("the load has found its coordinators", has_coordinators)
    return load


def soak(binary: str, minutes: float, limits: Mapping[str, Mapping[int, Cgroup]], processes: Processes) -> None:
    samples = ROOT / "target/soak" / time.strftime("samples-%Y%m%d-%H%M%S.tsv", time.gmtime())
    print(f"logs in {processes.folder}, and samples in {samples}", flush=True)
    make_certificates(processes.folder)
    bucket = Bucket(SeaweedFs(processes), "source")
    tiering = {**TIERING, **bucket.login, "remote.storage.url": bucket.url}
    source = Nodes("source", binary, processes, limits["source"], tiering)
    standby = Nodes("standby", binary, processes, limits["standby"], {})
    clusters = [source, standby]
    for cluster in clusters:
        fill_history(cluster)
    prepare(source, standby)
    load = start_load(processes, source, standby)

    gauges = Gauges(samples)
    visits = {source: Visits(source, [*TOPICS, *COORDINATORS]), standby: Visits(standby, list(TOPICS))}
    dealt: Counter[str] = Counter()
    deck = faults.deal(clusters, bucket.store)
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < minutes * 60:
        name, fault = next(deck)
        print(f"{time.strftime('%T', time.gmtime())} UTC, minute {elapsed / 60:4.1f}: {name}", flush=True)
        with fault():
            time.sleep(random.uniform(0.2, 10))
        dealt[name] += 1
        for cluster in clusters:
            cluster.await_health()
            visits[cluster].look()
            if random.random() < 0.3:
                # It may be refused, if a replica has just fallen behind.
                cluster.attempt("partitions", "elect")
        for _ in range(3):
            time.sleep(2)
            load.alive()
            for cluster in clusters:
                gauges.sample_survivor(cluster)
            gauges.sample_bucket(bucket)

    print(load.finish(), end="")
    standby.highwater("mirrors", "wait", "source")
    standby.highwater("mirrors", "verify", "source")
    for cluster in clusters:
        cluster.await_health()
        wait_until("the replicas are compared", partial(cluster.compare_replicas, *TOPICS))

    counts = {f"faults, {name}": count for name, count in sorted(dealt.items())}
    for cluster in clusters:
        for role, count in visits[cluster].counts.items():
            counts[f"times that the {cluster.name}'s survivor came to lead {role}"] = count
    downloaded = source.metric(SURVIVOR, "highwater_tiering_downloaded_bytes_total")
    counts["MiB that the source's survivor read from the bucket"] = int(downloaded / MIB)
    problems = report(counts, gauges)
    for cluster in clusters:
        for node in NODES:
            cluster.stop(node)
    if minutes < LEAST_MINUTES:
        print(f"Nothing was lost. Growth and the counts are judged only in a run of {LEAST_MINUTES} minutes or more.")
    elif problems:
        raise Failure("\n".join(problems))


def report(counts: Mapping[str, int], gauges: Gauges) -> list[str]:
    """Prints the figures, and returns what is wrong with them."""
    problems = [f"there were no {name}" for name, count in counts.items() if not count]
    for name, count in counts.items():
        print(f"{count:10}  {name}")
    print(f"{'':24}{'middle third':>14}{'last third':>14}{'most':>14}")
    for (owner, gauge), samples in gauges.samples.items():
        print(f"{f'{owner}: {gauge}':24}", *(f"{it:13.1f}" for it in (*growth.medians(samples), max(samples))))
        if not growth.is_flat(gauge, samples):
            problems.append(f"{owner}: {gauge} is not flat")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/soak/run")
    parser.add_argument("minutes", type=float, nargs="?", default=90)
    minutes = parser.parse_args().minutes
    if minutes < 2:
        parser.error("give at least 2 minutes")
    unwind_on_signals()
    parent = cgroups.parent()
    with ExitStack() as stack:
        limits = {
            name: {
                node: stack.enter_context(cgroups.limited(parent / f"soak-{os.getpid()}-{name}-{node}", MEMORY_LIMIT))
                for node in NODES
            }
            for name in ("source", "standby")
        }
        return 0 if passes("soak", partial(soak, os.environ["HIGHWATER"], minutes, limits)) else 1


sys.exit(main())
