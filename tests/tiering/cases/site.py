"""The clusters of one case, as an operator sees them."""

import json
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection
from typing import Any

from driver.checks import PATIENCE, expect, wait_until
from driver.cluster import NODES, Cluster, Port
from driver.processes import Processes

from .stores import Bucket

QUICK = {"remote.log.manager.task.interval.ms": 200, "remote.storage.upload.interval.ms": 1000}
SETTINGS = {"log.retention.check.interval.ms": 200, "transaction.state.log.num.partitions": 3}
TIERED = ("remote.storage.enable=true", "retention.ms=-1", f"segment.bytes={1 << 20}")
AT_ONCE = "local.retention.ms=1"
"""Every record leaves the disks as soon as the bucket has it."""
AFTER_AN_HOUR = "local.retention.ms=3600000"
"""Records with yesterday's timestamps leave the disks, and today's stay."""


def tiering_to(bucket: Bucket) -> dict[str, object]:
    return {"remote.log.storage.system.enable": "true", "remote.storage.url": bucket.url, **bucket.login, **QUICK}


class Nodes(Cluster):
    """A cluster that also serves its metrics."""

    def __init__(self, binary: str, processes: Processes, settings: Mapping[str, object], prefix: str) -> None:
        self._http = {node: Port() for node in NODES}
        super().__init__(binary, processes, settings, prefix)

    def settings_of(self, node: int) -> dict[str, object]:
        return super().settings_of(node) | {"http.listener": self._http[node].address}

    def kill_all(self) -> None:
        for node in NODES:
            self.kill(node)

    def shown(self, *arguments: object) -> Any:
        return json.loads(self.highwater(*arguments, "--json"))

    def refusal(self, *arguments: object) -> str:
        """All that a command prints which must exit with 1."""
        process = self.command(*arguments)
        return process.finish(status=1) + process.errors()

    def add_topic(self, topic: str, partitions: int, *settings: str) -> None:
        flags = [f"--config={setting}" for setting in settings]
        self.highwater("topics", "create", topic, "--partitions", partitions, "--replication-factor", 3, *flags)
        wait_until(f"{topic} takes writes", lambda: all(self.each_partition(topic, "writable")))

    def alter(self, topic: str, *settings: str) -> None:
        self.highwater("topics", "alter", topic, "--yes", *(f"--config={setting}" for setting in settings))

    def back_up(self, *topics: str) -> str:
        """Returns the time of a new restore point with `topics`. A point omits a topic during its first upload."""
        report: dict[str, Any] = {}

        def is_covered() -> bool:
            report.update(self.shown("backups", "create"))
            return set(topics) <= {it["name"] for it in report["topics"]}

        wait_until("a restore point covers the topics", is_covered)
        return str(report["points"][0]["time"])

    def metric(self, name: str) -> dict[int, float]:
        """By node, for those that have it."""
        values = {}
        for node, port in self._http.items():
            with closing(HTTPConnection(port.address, timeout=PATIENCE)) as connection:
                connection.request("GET", "/metrics")
                if found := re.search(rf"^{name} (\S+)$", connection.getresponse().read().decode(), re.MULTILINE):
                    values[node] = float(found[1])
        return values

    def stuck(self) -> str:
        """The problems that `check` reports as `tiering-stuck`."""
        process = self.command("check", "--json")
        status, findings = process.wait(), json.loads(process.output())["findings"]
        expect("the exit status of check", status, 1 if findings else 0)
        return "\n".join(it["problem"] for it in findings if it["code"] == "tiering-stuck")

    def disk_bytes(self, topic: str) -> dict[int, int]:
        """The size of each node's segments."""
        sizes = dict.fromkeys(NODES, 0)
        for node in NODES:
            for segment in self.data(node).glob(f"{topic}-*/*.log"):
                with suppress(FileNotFoundError):
                    sizes[node] += segment.stat().st_size
        return sizes

    def await_empty_disks(self, topic: str) -> None:
        def has_left() -> bool:
            partitions = self.describe(topic)["partitions"]
            is_tiered = all(it["local_start"] == it["high_watermark"] is not None for it in partitions)
            return is_tiered and not any(self.disk_bytes(topic).values())

        wait_until(f"{topic} has left every disk", has_left)


class Site:
    def __init__(self, binary: str, processes: Processes, bucket: Bucket) -> None:
        self.binary, self.processes, self.bucket = binary, processes, bucket
        self.clusters: list[Nodes] = []

    def start(self, settings: Mapping[str, object]) -> Nodes:
        self.clusters.append(Nodes(self.binary, self.processes, {**SETTINGS, **settings}, f"{len(self.clusters)}-"))
        return self.clusters[-1]

    def start_tiered(self, settings: Mapping[str, object] | None = None) -> Nodes:
        return self.start({**tiering_to(self.bucket), **(settings or {})})
