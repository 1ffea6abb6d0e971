"""A distributed Kafka Connect worker, which keeps its connectors and their offsets in compacted topics."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from http.client import HTTPConnection

from .checks import PATIENCE, Failure, expect, wait_until
from .cluster import NODES, Cluster, Port
from .programs import java

TOPIC = "lines"


class Worker:
    def __init__(self, cluster: Cluster, settings: Mapping[str, object]) -> None:
        self._processes = cluster.processes
        self._port = Port()
        common = {
            "bootstrap.servers": cluster.servers,
            "group.id": "workers",
            "listeners": f"http://{self._port.address}",
            "plugin.discovery": "service_load",
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.storage.StringConverter",
            "offset.flush.interval.ms": 500,
            "scheduled.rebalance.max.delay.ms": 0,
            **{f"{kind}.storage.topic": f"connect-{kind}" for kind in ("config", "offset", "status")},
        }
        self._file = self._processes.save_properties("worker", {**common, **settings})
        self.start()

    def start(self) -> None:
        command = [*java("connect", "info"), "org.apache.kafka.connect.cli.ConnectDistributed", self._file]
        self.process = self._processes.start("worker", command)
        wait_until("the worker is healthy", lambda: self._request("GET", "/health")[0] == HTTPStatus.OK)

    def add(self, name: str, settings: Mapping[str, str]) -> None:
        def is_added() -> bool:
            status, answer = self._request("PUT", f"/connectors/{name}/config", json.dumps(settings))
            # A conflict is a rebalance.
            if status not in (HTTPStatus.CREATED, HTTPStatus.CONFLICT):
                raise Failure(f"the worker answered {status} to {name}: {answer}")
            return status == HTTPStatus.CREATED

        wait_until(f"{name} is added", is_added)

    def states(self, name: str) -> list[str]:
        status = json.loads(self._request("GET", f"/connectors/{name}/status")[1])
        return [task["state"] for task in status.get("tasks", [])]

    def _request(self, method: str, path: str, body: str | None = None) -> tuple[int | None, str]:
        self.process.alive()
        connection = HTTPConnection(self._port.address, timeout=PATIENCE)
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode()
        except ConnectionError as error:
            return None, str(error)
        finally:
            connection.close()


def copy_a_file(cluster: Cluster, *, exactly_once: bool) -> None:
    """One connector reads a file into a topic, and another writes the topic to a second file."""
    source, sink = (cluster.processes.save(name, "") for name in ("source.txt", "sink.txt"))
    cluster.create(TOPIC, 1)
    transactional = {"exactly.once.source.support": "enabled", "consumer.isolation.level": "read_committed"}
    worker = Worker(cluster, transactional if exactly_once else {})
    worker.add("source", {"connector.class": "FileStreamSource", "file": str(source), "topic": TOPIC})
    worker.add("sink", {"connector.class": "FileStreamSink", "file": str(sink), "topics": TOPIC})

    def copy_more() -> None:
        first = len(source.read_text().split())
        with source.open("a") as file:
            file.writelines(f"{it}\n" for it in range(first, first + 100))
        wait_until("the lines arrive", lambda: worker.process.alive() and f"\n{first + 99}\n" in sink.read_text())

    copy_more()
    for node in NODES:
        cluster.kill(node)
        copy_more()
        cluster.start(node)

    # The new process has only the topics to tell it of the connectors, and of how far each has come.
    worker.process.terminate()
    worker.start()
    copy_more()
    wait_until("both are reported to run", lambda: all(worker.states(it) == ["RUNNING"] for it in ("source", "sink")))
    expect("the copy", sink.read_text().split(), source.read_text().split())
