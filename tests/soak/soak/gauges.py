"""What the survivors and the bucket hold, and what the survivors have led."""

import os
import re
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from cases.stores import Bucket

from .nodes import SURVIVOR, Nodes

MIB = 1 << 20


class Gauges:
    def __init__(self, file: Path) -> None:
        self._file, self._began = file, time.monotonic()
        self.samples: dict[tuple[str, str], list[float]] = defaultdict(list)

    def sample_survivor(self, cluster: Nodes) -> None:
        process = Path(f"/proc/{cluster.cgroups[SURVIVOR].pid()}")
        status = dict(re.findall(r"^(\w+):\s+(\d+)", (process / "status").read_text(), re.MULTILINE))
        sizes = []
        for folder, _, names in os.walk(cluster.data(SURVIVOR)):
            for name in names:
                with suppress(FileNotFoundError):
                    sizes.append(Path(folder, name).stat().st_size)
        self._note(cluster.name, "memory, MiB", int(status["RssAnon"]) / 1024)
        self._note(cluster.name, "descriptors", len(os.listdir(process / "fd")))
        self._note(cluster.name, "threads", int(status["Threads"]))
        self._note(cluster.name, "disk, MiB", sum(sizes) / MIB)
        self._note(cluster.name, "files", len(sizes))

    def sample_bucket(self, bucket: Bucket) -> None:
        sizes = [size for size, _, _ in bucket.listing().values()]
        self._note("source", "bucket, MiB", sum(sizes) / MIB)
        self._note("source", "objects", len(sizes))

    def _note(self, owner: str, gauge: str, value: float) -> None:
        self.samples[owner, gauge].append(value)
        with self._file.open("a") as file:
            print(f"{time.monotonic() - self._began:.0f}", owner, gauge, f"{value:.1f}", sep="\t", file=file)


class Visits:
    """Counts how often a role has come to a survivor: leading a partition of each topic, or the quorum."""

    def __init__(self, cluster: Nodes, topics: list[str]) -> None:
        self._cluster, self._topics = cluster, topics
        self.counts = Counter(dict.fromkeys([*topics, "the quorum"], 0))
        self._held: set[tuple[str, int]] | None = None

    def look(self) -> None:
        held = {
            (topic["name"], index)
            for topic in self._cluster.shown("topics", "describe", *self._topics)
            for index, partition in enumerate(topic["partitions"])
            if partition["leader"] == SURVIVOR
        }
        if self._cluster.metric(SURVIVOR, "kafka_controller_kafkacontroller_activecontrollercount"):
            held.add(("the quorum", 0))
        if self._held is not None:
            self.counts.update(role for role, _ in held - self._held)
        self._held = held
