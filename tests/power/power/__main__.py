"""Cuts the power under default settings, which must lose nothing, and with write caching, which must lose some."""

import argparse
import math
import sys
from functools import partial
from pathlib import Path

from driver.checks import Failure, wait_until
from driver.main import passes, unwind_on_signals
from driver.processes import Processes

from .guests import make_network
from .records import PARTITIONS, TRANSFERS, Record
from .site import Site, expect_kept, read_back


def with_defaults(boot_files: Path, cuts: int, processes: Processes) -> None:
    site = Site(boot_files, processes, {})
    everything: list[Record] = []
    for cut in range(1, cuts + 1):
        acknowledged = site.cut_under_load()
        expect_kept(acknowledged)
        everything += acknowledged
        print(f"\n  cut {cut}: {len(acknowledged)} acknowledged, none lost", end="", flush=True)
    # A later cut may have damaged an earlier record, or a replica that served no read.
    expect_kept(everything)
    site.brokers.highwater("partitions", "verify")
    wait_until("the cluster is healthy, with no loss receipt", lambda: site.brokers.command("status").wait() == 0)
    report(site)


def with_write_caching(boot_files: Path, cuts: int, processes: Processes) -> None:
    site = Site(boot_files, processes, {"log.write.caching": "true"})
    for cut in range(1, cuts + 1):
        acknowledged = site.cut_under_load()
        # A transaction whose marker was lost would hold the reader back.
        for partition in PARTITIONS:
            site.brokers.highwater("transactions", "abort", "--hanging", f"{TRANSFERS}:{partition}", "--yes")
        lost = len(set(acknowledged) - set(read_back(acknowledged)))
        site.counts["records lost"] += lost
        print(f"\n  cut {cut}: {len(acknowledged)} acknowledged, {lost} lost", end="", flush=True)
    report(site)
    if not site.counts["records lost"]:
        raise Failure("write caching lost nothing, so these cuts do not lose what was not synced, and prove nothing")


def report(site: Site) -> None:
    print("", *(f"{count:10}  {name}" for name, count in site.counts.items()), sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/power/run", usage="%(prog)s [CUTS]")
    parser.add_argument("boot_files", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("cuts", type=int, nargs="?", default=50)
    arguments = parser.parse_args()
    if arguments.cuts < 1:
        parser.error("give at least 1 cut")
    unwind_on_signals()
    make_network()
    results = [
        passes("defaults", partial(with_defaults, arguments.boot_files, arguments.cuts)),
        passes("caching", partial(with_write_caching, arguments.boot_files, max(2, math.ceil(arguments.cuts / 10)))),
    ]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


sys.exit(main())
