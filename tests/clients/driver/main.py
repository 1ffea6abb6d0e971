"""The list of cases, and the loop that gives each a cluster of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import (
    against_kafka,
    apache,
    connect,
    debezium,
    flink,
    mirrors,
    outbox,
    queues,
    scenarios,
    security,
    streams,
    tools,
)
from .cluster import Cluster
from .processes import Processes
from .programs import CLIENTS, HERE, INSTALLED, ROOT


@dataclass(frozen=True)
class Case:
    needs: str
    """What `install` must provide, with spaces between."""
    run: Callable[[Cluster], None]
    settings: Callable[[Path], dict[str, object]] = lambda _: {}
    """For the nodes. It may put files in the folder that it is given."""


CASES = {
    **{name: Case(it.needs, partial(scenarios.survive_a_kill, it)) for name, it in CLIENTS.items()},
    "java-protocol-change": Case("java", scenarios.change_protocol),
    "java-share": Case("java", queues.work_through_kills, queues.settings),
    **{name: Case("java", run) for name, run in tools.CASES.items()},
    "kafka-share-groups": Case("java", queues.manage_with_kafkas_tool, queues.settings),
    "java-security": Case("java", partial(security.log_in_every_way, "java"), security.settings),
    "librdkafka-security": Case("python", partial(security.log_in_every_way, "confluent-kafka"), security.settings),
    "kafka-acls": Case("java", security.manage_with_kafkas_tools, security.settings),
    "streams": Case("java", streams.count_through_kills),
    "connect": Case("connect", partial(connect.copy_a_file, exactly_once=False)),
    "connect-exactly-once": Case("connect", partial(connect.copy_a_file, exactly_once=True)),
    "debezium": Case("java connect debezium postgresql", partial(debezium.follow_through_kills, exactly_once=False)),
    "debezium-exactly-once": Case(
        "java connect debezium postgresql", partial(debezium.follow_through_kills, exactly_once=True)
    ),
    "flink": Case("java flink", partial(flink.count_through_kills, naming="INCREMENTING")),
    "flink-pooling": Case("java flink", partial(flink.count_through_kills, naming="POOLING")),
    "against-kafka": Case("java kafka", against_kafka.manage, apache.settings),
    "mirror-consumers": Case("java kafka", mirrors.move_consumers, apache.settings),
    "mirror-streams": Case("java kafka", mirrors.move_streams, apache.settings),
    "mirror-flink": Case("java kafka flink", partial(mirrors.move_flink, busy=False), apache.settings),
    "mirror-flink-busy": Case("java kafka flink", partial(mirrors.move_flink, busy=True), apache.settings),
    "mirror-maker": Case("java kafka connect", mirrors.move_back, apache.settings),
    "outbox": Case("python", outbox.relay_through_kills),
    "outbox-stall": Case("python", outbox.relay_through_a_stall),
}
QUICK = [
    *("java", "java-848", "confluent-kafka", "confluent-kafka-848", "franz-go"),
    *("sarama", "kafka-go", "kafka-python", "aiokafka", "outbox", "librdkafka-security"),
]


def main(arguments: list[str]) -> int:
    names = QUICK if arguments == ["--quick"] else arguments
    if unknown := [name for name in names if name not in CASES]:
        print(
            f"There is no case named {unknown[0]}. Give --quick, nothing, or some of:",
            *CASES,
            sep="\n  ",
            file=sys.stderr,
        )
        return 2
    names = names or list(CASES)
    unwind_on_signals()

    subprocess.run(
        [HERE / "install", *sorted({kind for name in names for kind in CASES[name].needs.split()})], check=True
    )
    binary = os.environ.get("HIGHWATER") or build()
    passed = sum(passes(name, partial(run_case, CASES[name], binary)) for name in names)
    print(f"{passed} passed, {len(names) - passed} failed")
    return 0 if passed == len(names) else 1


def unwind_on_signals() -> None:
    """So that a run that is told to end still kills what it has started."""

    def unwind(number: int, _: object) -> None:
        # In a callback of librdkafka's, sys.exit would turn into a SystemError, which only fails the case.
        raise SystemExit(128 + number)

    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, unwind)


def build() -> str:
    # `cargo build` would choose other features for the dependencies, and so compile them all again.
    command = ["cargo", "test", "--locked", "--no-run", "--test=cluster", "--message-format=json-render-diagnostics"]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    (binary,) = (it["executable"] for it in map(json.loads, lines) if it.get("target", {}).get("kind") == ["bin"])
    return str(binary)


def run_case(case: Case, binary: str, processes: Processes) -> None:
    cluster = Cluster(binary, processes, case.settings(processes.folder))
    case.run(cluster)
    cluster.check_nodes()


def passes(name: str, run: Callable[[Processes], None]) -> bool:
    print(f"{name} ... ", end="", flush=True)
    began = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix=f"run-{name}-", dir=INSTALLED))
    processes = Processes(folder)
    try:
        run(processes)
    except Exception:
        print("FAILED", traceback.format_exc(), processes.last_words(), f"Logs and data are in {folder}\n", sep="\n")
        return False
    finally:
        processes.kill_all()
    shutil.rmtree(folder)
    print(f"ok, {time.monotonic() - began:.1f} s")
    return True
