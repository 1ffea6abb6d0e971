"""The list of cases, and the lanes that run them side by side, each lane with an S3 server of its own."""

import io
import multiprocessing
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from driver.main import build, passes, unwind_on_signals
from driver.processes import Processes
from driver.programs import INSTALLED

from . import contract, faults, restores, tiering
from .site import Site
from .stores import STORES, Bucket, Store

# Most cases mostly wait, some for the 10 s after which a fault counts. So the lanes need no core each.
LANES: list[dict[str, Callable[[Site], None]]] = [
    {
        "frozen-store": partial(faults.outlast, outage=Store.frozen),
        "old-records": tiering.read_old_records,
        "transactions": tiering.read_old_transactions,
        "deletion": tiering.empty_the_bucket,
        "no-keys": faults.refuse_to_start,
        "read-replica": restores.follow_the_bucket,
    },
    {
        "killed-store": partial(faults.outlast, outage=Store.killed),
        "wiped-node": tiering.replace_a_disk,
        "turning-off": tiering.turn_off,
        "second-cluster": faults.refuse_a_second_cluster,
        "backups": restores.list_backups,
        "damaged-object": faults.withhold_damage,
    },
    {
        "restore": restores.restore_after_a_disaster,
        "restore-until": restores.restore_earlier_points,
        "restore-deleted-topic": restores.restore_a_deleted_topic,
        "contract": contract.check,
    },
]


def run_case(name: str, case: Callable[[Site], None], binary: str, store: Store, processes: Processes) -> None:
    site = Site(binary, processes, Bucket(store, name))
    case(site)
    for cluster in site.clusters:
        cluster.check_nodes()


def run_lane(cases: dict[str, Callable[[Site], None]], binary: str, kind: str) -> None:
    """Exits with 1 if a case fails."""
    processes = Processes(Path(tempfile.mkdtemp(prefix=f"run-{kind}-", dir=INSTALLED)))
    has_passed = []
    try:
        store = STORES[kind](processes)
        for name, case in cases.items():
            # In one piece, or the lanes' lines would mix.
            with redirect_stdout(io.StringIO()) as report:
                has_passed.append(passes(name, partial(run_case, name, case, binary, store)))
            print(report.getvalue(), end="", flush=True)
    finally:
        processes.kill_all()
    if not all(has_passed):
        sys.exit(f"The logs of {kind} are in {processes.folder}")
    shutil.rmtree(processes.folder)


def main(kind: str, *names: str) -> int:
    known = [name for lane in LANES for name in lane]
    if unknown := [name for name in names if name not in known]:
        print(f"There is no case named {unknown[0]}. Give nothing, or some of:", *known, sep="\n  ", file=sys.stderr)
        return 2
    unwind_on_signals()
    binary = os.environ.get("HIGHWATER") or build()
    chosen = [{name: case for name, case in lane.items() if name in (names or known)} for lane in LANES]
    # A daemon gets SIGTERM when this process exits.
    context = multiprocessing.get_context("fork")
    lanes = [context.Process(target=run_lane, args=(cases, binary, kind), daemon=True) for cases in chosen if cases]
    for lane in lanes:
        lane.start()
    for lane in lanes:
        lane.join()
    has_failed = any(lane.exitcode for lane in lanes)
    print(f"Some cases FAILED on {kind}" if has_failed else f"{sum(map(len, chosen))} passed on {kind}")
    return int(has_failed)


sys.exit(main(*sys.argv[1:]))
