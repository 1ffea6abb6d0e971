"""Debezium follows a table of PostgreSQL's, in a distributed Kafka Connect worker."""

import json
import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from .checks import expect, expect_once, wait_until
from .cluster import Cluster, Port
from .connect import Worker
from .flow import Flow, kill_if, open_transactions
from .processes import Process, Processes
from .programs import CLIENTS, INSTALLED

TOPIC = "shop.public.orders"
POSTGRESQL = INSTALLED / "postgresql/conda/bin"
EARLIER_ROWS = range(-100, 0)
NOBODY = 65534

Change = tuple[int, str, str | None]
"""A row's id, Debezium's letter for the operation, and the row's new state."""


@contextmanager
def postgresql(processes: Processes) -> Iterator[Port]:
    port, data = Port(), processes.folder / "postgresql"
    data.mkdir()
    as_user = []
    if os.geteuid() == 0:
        # It does not run as root.
        as_user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        processes.folder.chmod(0o711)
        os.chown(data, NOBODY, NOBODY)
    flags = ["--username=postgres", "--auth=trust", "--no-locale", "--encoding=UTF8", "--no-sync"]
    processes.start("initdb", [*as_user, POSTGRESQL / "initdb", *flags, data]).finish()
    settings = [f"--port={port.number}", "--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]
    server = processes.start(
        "postgresql", [*as_user, POSTGRESQL / "postgres", "-D", data, *settings, "--wal_level=logical"]
    )
    try:
        wait_until("PostgreSQL is ready", lambda: "ready to accept connections" in server.alive().errors())
        yield port
    finally:
        # A kill would leave its children and its shared memory behind.
        server.signal(signal.SIGQUIT)
        server.wait()


def psql(processes: Processes, port: Port) -> Process:
    flags = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"]
    return processes.start("psql", [POSTGRESQL / "psql", *flags, f"postgresql://postgres@{port.address}/postgres"])


def statements(numbers: range) -> Iterator[str]:
    """One transaction. Each number places an order and pays the one before, and some cancel an older one."""
    yield "BEGIN;"
    for number in numbers:
        yield f"INSERT INTO orders VALUES ({number}, 'placed');"
        yield f"UPDATE orders SET state = 'paid' WHERE id = {number - 1};"
        if number % 3 == 0:
            yield f"DELETE FROM orders WHERE id = {number - 50};"
    yield "COMMIT;"


def changes_up_to(total: int) -> Iterator[Change]:
    yield from ((row, "r", "placed") for row in EARLIER_ROWS)
    for number in range(total):
        yield from ((number, "c", "placed"), (number - 1, "u", "paid"))
        if number % 3 == 0:
            yield from ((number - 50, "d", None), (number - 50, "tombstone", None))


def changes_in(cluster: Cluster) -> Iterator[Change]:
    for record in cluster.records(TOPIC):
        event: Any = json.loads(record["value"]) if record["value"] else {"op": "tombstone", "after": None}
        yield json.loads(record["key"])["id"], event["op"], event["after"] and event["after"]["state"]


def by_row(changes: Iterable[Change]) -> list[Change]:
    """Keeps each row's changes in their order."""
    return sorted(changes, key=lambda change: change[0])


def start_connector(cluster: Cluster, database: Port, *, exactly_once: bool) -> Worker:
    transactional = {"exactly.once.source.support": "enabled"} if exactly_once else {}
    worker = Worker(cluster, {"plugin.path": INSTALLED / "debezium", **transactional})
    settings = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": "127.0.0.1",
        "database.port": str(database.number),
        "database.user": "postgres",
        "database.dbname": "postgres",
        "plugin.name": "pgoutput",
        "topic.prefix": "shop",
        "poll.interval.ms": "20",
        "exactly.once.support": "required" if exactly_once else "requested",
    }
    for part in ("key", "value"):
        settings[f"{part}.converter"] = "org.apache.kafka.connect.json.JsonConverter"
        settings[f"{part}.converter.schemas.enable"] = "false"
    worker.add("orders", settings)
    return worker


def follow_through_kills(cluster: Cluster, *, exactly_once: bool) -> None:
    cluster.create(TOPIC, 3)
    reader = CLIENTS["java"].consume(cluster, TOPIC, "reader", 1_000_000, "isolation.level=read_committed")

    def has_placed(amount: int) -> bool:
        worker.process.alive()
        return f'"after":{{"id":{amount - 1},"state":"placed"}}' in reader.alive().output()

    def kill_the_worker() -> bool:
        flow.write_some()
        return kill_if(worker.process, lambda: not exactly_once or bool(open_transactions(cluster, TOPIC)))

    with postgresql(cluster.processes) as database:
        shop = psql(cluster.processes, database)
        shop.feed(["CREATE TABLE orders (id integer PRIMARY KEY, state text);"])
        shop.feed(f"INSERT INTO orders VALUES ({row}, 'placed');" for row in EARLIER_ROWS)
        shop.finish()
        worker = start_connector(cluster, database, exactly_once=exactly_once)
        wait_until("the snapshot arrives", lambda: has_placed(EARLIER_ROWS.stop))

        shop = psql(cluster.processes, database)
        flow = Flow(lambda numbers: shop.feed(statements(numbers)), has_placed)
        flow.advance()
        flow.through_failovers(cluster)
        # The next worker has only the topics to tell it where in PostgreSQL's log to go on.
        wait_until("the moment comes to kill the worker", kill_the_worker)
        worker.start()
        flow.advance()
        flow.through_failovers(cluster)

        shop.feed(["SELECT id, state FROM orders;"])
        table = {int(row): state for row, state in (line.split("|") for line in shop.finish().split())}
        flow.drain()
        wait_until("the task is reported to run", lambda: worker.states("orders") == ["RUNNING"])
        expected = list(changes_up_to(flow.written))
        wait_until("the last changes arrive", lambda: set(expected[-20:]) <= set(changes_in(cluster)))
        worker.process.terminate()

    arrived = list(changes_in(cluster))
    last_states = {row: state for row, _, state in arrived}
    if exactly_once:
        expect("the transactions that are open", open_transactions(cluster, TOPIC), set())
    else:
        # A new worker may repeat what came after the last offset that was stored.
        arrived = list(dict.fromkeys(arrived))
    expect_once("the changes", arrived, expected)
    expect(
        "the changes that are out of order",
        [a for a, b in zip(by_row(arrived), by_row(expected), strict=True) if a != b],
        [],
    )
    expect_once("the rows that the changes leave", [it for it in last_states.items() if it[1]], table.items())
