"""One cluster, and the account of what it has acknowledged."""

import json
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from driver.checks import PATIENCE, expect, wait_until
from driver.cluster import NODES, Brokers
from driver.processes import Processes

from . import records
from .guests import SERVERS, SLOWDOWN, Guests
from .records import EVENTS, PARTITIONS, TRANSFERS, Partition, Record

LONGEST_LOAD = 6 * SLOWDOWN
"""A node writes checkpoints and drains its redo file every 5 s, so cuts fall before, during and after those."""


class Site:
    def __init__(self, boot_files: Path, processes: Processes, settings: Mapping[str, object]) -> None:
        self.guests = Guests(boot_files, processes, settings)
        self.brokers = Brokers(os.environ["HIGHWATER"], processes, SERVERS)
        self.counts: Counter[str] = Counter()
        self._recover()
        for topic in (EVENTS, TRANSFERS):
            self.brokers.create(topic, len(PARTITIONS))
        # These create the internal topics, which is slow under load.
        records.transactional_producer()
        records.committed_transfers()

    def cut_under_load(self) -> list[Record]:
        """Returns what was acknowledged, once the cluster is back."""
        self.counts["cuts under load"] += 1
        number = self.counts["cuts under load"]
        new_topic = f"new-{number}"
        self.brokers.create(new_topic, 1)
        load = self.brokers.processes.start("load", [sys.executable, "-B", "-m", "power.load", new_topic])

        def acknowledged() -> list[Record]:
            return [Record(*json.loads(line)) for line in load.output().splitlines()]

        wait_until("every topic takes writes", lambda: load.alive() and len({it.topic for it in acknowledged()}) == 3)
        time.sleep(random.uniform(0, LONGEST_LOAD))
        earlier = load.output()
        wait_until("the load goes on", lambda: load.alive().output() != earlier)
        self.guests.cut_power()
        load.kill()
        if number % 5 == 0:
            self.guests.power_on()
            time.sleep(random.uniform(0, 3))
            self.guests.cut_power()
            self.counts["cuts during recovery"] += 1
        self._recover()
        records.transactional_producer()

        result = acknowledged()
        self.counts["records acknowledged"] += len(result)
        self.counts["transactions acknowledged"] += len({it.key for it in result if it.topic == TRANSFERS})
        return result

    def is_whole(self) -> bool:
        """Emulated brokers may count as slow, and that is no fault here."""
        self.guests.alive()
        # Asking more often would slow the recovery down.
        time.sleep(1)
        asked = self.brokers.command("status", "--json")
        if asked.wait() > 1 or not asked.output():
            return False
        status = json.loads(asked.output())
        are_up = [it["state"] for it in status["brokers"]] == ["up"] * len(NODES)
        return are_up and status["active_controller"] is not None and not status["troubled"]

    def _recover(self) -> None:
        self.guests.power_on()
        wait_until("every replica is in sync", self.is_whole, PATIENCE * SLOWDOWN)


def read_back(acknowledged: list[Record]) -> list[Record]:
    """All that their partitions hold, from the first of these records on."""
    starts: dict[Partition, int] = {}
    for record in acknowledged:
        starts.setdefault((record.topic, record.partition), record.offset)
    return records.read(starts)


def expect_kept(acknowledged: list[Record]) -> None:
    found = read_back(acknowledged)
    lost = sorted(set(acknowledged) - set(found))
    expect(f"lost records, the first of which are {lost[:5]}", len(lost), 0)
    expect("repeated records", len(found) - len({(it.topic, it.partition, it.key) for it in found}), 0)
    # The transaction that the cut interrupted is there with all its records and its offset, or with none.
    last = {it.partition: it.key for it in found if it.topic == TRANSFERS}
    expect("each partition's last transaction", last, dict.fromkeys(PARTITIONS, records.committed_transfers()))
