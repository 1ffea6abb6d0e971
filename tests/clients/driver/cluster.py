"""Three `highwater` nodes on loopback, each a broker and a controller, as its own command line sees them."""

import json
import random
import re
import socket
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .checks import PATIENCE, Failure, wait_until
from .processes import Process, Processes

NODES = (1, 2, 3)
SETTINGS = {
    # One coordinator for all groups, which is easy to find and to kill.
    "offsets.topic.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.heartbeat.interval.ms": 500,
    # Only a case moves a leader.
    "auto.leader.rebalance.enable": "false",
    "broker.session.timeout.ms": 9000,
    # A small machine would get one, and no test would see workers race.
    "num.worker.threads": 2,
}


class Port:
    """A free port below those that the kernel lends out. As in `highwater dev`, its UDP twin is held as a lock."""

    def __init__(self) -> None:
        for number in random.sample(range(10240, 20000), 1000):
            with suppress(OSError), socket.socket() as probe:
                probe.bind(("127.0.0.1", number))
                self._lock = socket.socket(type=socket.SOCK_DGRAM)
                self._lock.bind(("127.0.0.1", number))
                self.number = number
                self.address = f"127.0.0.1:{number}"
                return
        raise Failure("no port on 127.0.0.1 is free")


class Brokers:
    """Any cluster, as `highwater` sees it."""

    def __init__(self, binary: str, processes: Processes, servers: str) -> None:
        self.binary = binary
        self.processes = processes
        self.servers = servers

    def command(self, *arguments: object) -> Process:
        return self.processes.start("highwater", [self.binary, *arguments, "--bootstrap-server", self.servers])

    def highwater(self, *arguments: object, lines: Iterable[str] = ()) -> str:
        process = self.command(*arguments)
        process.feed(lines)
        return process.finish()

    def status(self) -> Any:
        return json.loads(self.highwater("status", "--json"))

    def create(self, topic: str, partitions: int, replicas: int = 3) -> None:
        self.highwater("topics", "create", topic, "--partitions", partitions, "--replication-factor", replicas)

    def topics(self) -> list[str]:
        return [topic["name"] for topic in json.loads(self.highwater("topics", "list", "--json"))]

    def describe(self, topic: str) -> Any:
        return json.loads(self.highwater("topics", "describe", topic, "--json"))[0]

    def each_partition(self, topic: str, field: str) -> list[Any]:
        return [partition[field] for partition in self.describe(topic)["partitions"]]

    def write(self, topic: str, numbers: Iterable[int]) -> None:
        """Each number is its own key, which spreads them over the partitions."""
        self.highwater("produce", topic, "--key-separator", ":", lines=(f"{it}:{it}" for it in numbers))

    def read(self, topic: str, *flags: str) -> list[int]:
        return list(map(int, self.highwater("consume", topic, "--from-beginning", "--until-end", *flags).split()))

    def records(self, topic: str, *flags: str) -> list[Any]:
        lines = self.highwater("consume", topic, "--from-beginning", "--until-end", "--json", *flags).splitlines()
        return sorted(map(json.loads, lines), key=lambda it: (it["partition"], it["offset"]))


class Cluster(Brokers):
    def __init__(self, binary: str, processes: Processes, settings: Mapping[str, object], prefix: str = "") -> None:
        """`prefix` begins the names of its files, which sets them apart from another cluster's."""
        self._settings, self._prefix = {**SETTINGS, **settings}, prefix
        protocols = str(settings.get("listener.security.protocol.map", ""))
        self._secured = {name: {node: Port() for node in NODES} for name in re.findall(r"(\w+):", protocols)}
        self._settings["listener.security.protocol.map"] = f"{protocols},CONTROLLER:PLAINTEXT"
        self._ports = {node: (Port(), Port()) for node in NODES}
        self._running: dict[int, Process] = {}
        super().__init__(binary, processes, ",".join(client.address for client, _ in self._ports.values()))
        self.start(*NODES)

    def servers_at(self, listener: str) -> str:
        """Each name in the protocol map is a listener, beside the plain one."""
        return ",".join(port.address for port in self._secured[listener].values())

    def logs(self) -> str:
        return "".join(process.errors() for process in self._running.values())

    def data(self, node: int) -> Path:
        return self.processes.folder / f"{self._prefix}data-{node}"

    def settings_of(self, node: int) -> dict[str, object]:
        client, controller = self._ports[node]
        secured = "".join(f",{name}://{ports[node].address}" for name, ports in self._secured.items())
        return self._settings | {
            "node.id": node,
            "listeners": f"PLAINTEXT://{client.address},CONTROLLER://{controller.address}{secured}",
            "controller.quorum.voters": ",".join(f"{it}@{self._ports[it][1].address}" for it in NODES),
            "log.dirs": self.data(node),
        }

    def start(self, *nodes: int) -> None:
        for node in nodes:
            flags = [f"--config={name}={value}" for name, value in self.settings_of(node).items()]
            command = [self.binary, "serve", "--stop-with-parent", *flags]
            self._running[node] = self.processes.start(f"{self._prefix}node-{node}", command)
        wait_until("the cluster is healthy", self._is_healthy)

    def kill(self, node: int) -> None:
        self._running.pop(node).kill()

    def check_nodes(self) -> None:
        for process in self._running.values():
            process.alive()

    def _is_healthy(self) -> bool:
        """Asks every node, since each learns of the others in its own time."""
        self.check_nodes()
        for client, _ in self._ports.values():
            command = [self.binary, "status", "--json", "--bootstrap-server", client.address]
            status = subprocess.run(command, capture_output=True, timeout=PATIENCE)
            if status.returncode != 0 or len(json.loads(status.stdout)["brokers"]) < len(NODES):
                return False
        return True
