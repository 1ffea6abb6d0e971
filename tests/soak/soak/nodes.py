"""A cluster of three nodes that speak only TLS, each in a memory cgroup of its own."""

import json
import re
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from driver.checks import PATIENCE, Failure, wait_until
from driver.cluster import NODES, Port
from driver.processes import APART, ENVIRONMENT, Process, Processes
from driver.security import openssl

from .cgroups import Cgroup

SURVIVOR = 1
"""This node is never restarted, so whatever it leaks adds up."""

# Everything that expires does so within minutes, so that a healthy node is in a steady state after five.
SETTINGS = {
    "num.worker.threads": 4,
    "listener.security.protocol.map": "SSL:SSL,CONTROLLER:SSL",
    # Six nodes share the machine with other work, and should not blame each other for that. But the survivor is frozen
    # again and again, so `await_health` must outlast its longest probation, which is 300 stall limits.
    "replica.stall.time.max.ms": "500ms",
    "broker.session.timeout.ms": "5s",
    "controller.quorum.election.timeout.ms": "1500ms",
    "log.segment.bytes": "1MiB",
    "log.roll.ms": "20s",
    "log.retention.ms": "4m",
    "log.retention.check.interval.ms": "5s",
    "log.cleaner.backoff.ms": "5s",
    "log.cleaner.delete.retention.ms": "2m",
    "log.deletion.grace.ms": "30s",
    "metadata.log.max.batches.between.snapshots": 200,
    # An abandoned fetch session stays until its slot is needed, and the default 1,000 slots would fill for hours.
    "max.incremental.fetch.session.cache.slots": 100,
    "producer.id.expiration.ms": "3m",
    "transactional.id.expiration.ms": "1m",
    "offsets.retention.minutes": 2,
    "offsets.retention.check.interval.ms": "5s",
    "group.initial.rebalance.delay.ms": 0,
    "offsets.topic.num.partitions": 3,
    "offsets.topic.segment.bytes": "1MiB",
    "transaction.state.log.num.partitions": 3,
    "transaction.state.log.segment.bytes": "1MiB",
    "share.coordinator.state.topic.num.partitions": 3,
    "share.coordinator.state.topic.segment.bytes": "1MiB",
}


def make_certificates(folder: Path) -> None:
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30"
    openssl(folder, f"{new} -subj /CN=authority -keyout ca.key -out ca.pem")
    signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    openssl(folder, f"{new} -subj /CN=node {signed} -keyout node.key -out node.crt")
    (folder / "node.pem").write_text((folder / "node.key").read_text() + (folder / "node.crt").read_text())


class Nodes:
    def __init__(
        self,
        name: str,
        binary: str,
        processes: Processes,
        cgroups: Mapping[int, Cgroup],
        settings: Mapping[str, object],
    ) -> None:
        self.name, self.cgroups = name, cgroups
        self._binary, self._processes = binary, processes
        self._clients, self._controllers, self._http = ({node: Port() for node in NODES} for _ in range(3))
        self.servers = ",".join(port.address for port in self._clients.values())
        trust = {"ssl.truststore.location": processes.folder / "ca.pem"}
        self._settings = {**SETTINGS, **settings, **trust, "ssl.keystore.location": processes.folder / "node.pem"}
        client = {"bootstrap.servers": self.servers, "security.protocol": "SSL", **trust}
        self.client_file = processes.save_properties(name, client)
        self.running: dict[int, Process] = {}
        for node in NODES:
            self.start(node)
        self.await_health()

    def data(self, node: int) -> Path:
        return self._processes.folder / f"{self.name}-data-{node}"

    def start(self, node: int) -> None:
        settings = self._settings | {
            "node.id": node,
            "broker.rack": node,
            "listeners": f"SSL://{self._clients[node].address},CONTROLLER://{self._controllers[node].address}",
            "controller.quorum.voters": ",".join(f"{it}@{self._controllers[it].address}" for it in NODES),
            "http.listener": self._http[node].address,
            "log.dirs": self.data(node),
        }
        flags = [f"--config={name}={value}" for name, value in settings.items()]
        command = [*self.cgroups[node].enter(), *APART, self._binary, "serve", *flags]
        self.running[node] = self._processes.start(f"{self.name}-{node}", command)

    def kill(self, node: int) -> None:
        self.running.pop(node).alive().kill()

    def stop(self, node: int) -> None:
        process = self.running.pop(node).alive()
        process.signal(signal.SIGTERM)
        process.wait()
        process.finish()

    def attempt(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [self._binary, *map(str, arguments), f"--command-config={self.client_file}"]
        return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, timeout=PATIENCE)

    def highwater(self, *arguments: object) -> str:
        result = self.attempt(*arguments)
        if result.returncode != 0:
            raise Failure(f"{self.name}: {arguments} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
        return result.stdout

    def shown(self, *arguments: object) -> Any:
        return json.loads(self.highwater(*arguments, "--json"))

    def compare_replicas(self, *topics: str) -> bool:
        """False if retention or compaction got in the way."""
        verdicts = json.loads(self.attempt("partitions", "verify", *topics, "--json").stdout)
        problems = [problem for it in verdicts for problem in it["problems"]]
        if any(not it.endswith("run this again") for it in problems):
            raise Failure(f"the {self.name}'s replicas differ: {problems}")
        return not problems

    def metric(self, node: int, name: str) -> float:
        found = re.search(rf"^{name} (\S+)$", self._get(node, "/metrics") or "", re.MULTILINE)
        return float(found[1]) if found else 0

    def await_health(self) -> None:
        """A loss receipt is never dismissed here, so it fails the run."""

        def is_healthy() -> bool:
            for process in self.running.values():
                process.alive()
            # Asking more often would cost more CPU than the load.
            time.sleep(0.5)
            return all(self._get(it, "/readyz") is not None for it in NODES) and not self.attempt("status").returncode

        try:
            wait_until(f"the {self.name} is healthy", is_healthy, 3 * PATIENCE)
        except Failure as failure:
            failure.add_note(self.attempt("status").stdout)
            raise

    def _get(self, node: int, route: str) -> str | None:
        connection = HTTPConnection(self._http[node].address, timeout=PATIENCE)
        with suppress(OSError, HTTPException), closing(connection):
            connection.request("GET", route)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
        return None
