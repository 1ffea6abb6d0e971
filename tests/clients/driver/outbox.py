"""The programs of examples/outbox, killed again and again while orders come in."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from .checks import expect, wait_until
from .cluster import NODES, Cluster
from .processes import Process
from .programs import PYTHON, ROOT

TOPIC = "orders"
SHOP, WAREHOUSE = "shop.db", "warehouse.db"


class Example:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._running: dict[str, Process] = {}
        self.ordered = 0

    def start(self, name: str) -> None:
        processes = self._cluster.processes
        database = processes.folder / (WAREHOUSE if name == "consumer" else SHOP)
        topic = [] if name == "shop" else [self._cluster.servers, TOPIC]
        self._running[name] = processes.start(name, [PYTHON, ROOT / f"examples/outbox/{name}.py", database, *topic])

    def kill(self, name: str) -> None:
        self._running.pop(name).alive().kill()

    def open(self, database: str) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self._cluster.processes.folder / database, timeout=60))

    def values(self, database: str, table: str) -> list[str]:
        for process in self._running.values():
            process.alive()
        # SQLite does not wait for a reader when it changes to a write-ahead log, so this stays away until then.
        if not (self._cluster.processes.folder / f"{database}-wal").exists():
            return []
        with self.open(database) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", [table]).fetchall():
                return []
            return [value for (value,) in connection.execute(f"SELECT value FROM {table}")]

    def received(self) -> list[int]:
        return sorted(json.loads(value)["order"] for value in self.values(WAREHOUSE, "received"))

    def stored(self) -> int:
        """How many records the topic has, committed or not."""
        return self._cluster.highwater("consume", TOPIC, "--from-beginning", "--until-end", "--uncommitted").count("\n")

    def log(self, name: str) -> str:
        return self._running[name].alive().errors()

    def order(self, amount: int) -> None:
        self._running["shop"].feed(["tea"] * amount)
        self.ordered += amount

    def flow(self) -> None:
        """Orders until new orders arrive. It leaves more on their way, for a kill to meet."""
        new = self.ordered + 1

        def order_some() -> bool:
            self.order(10)
            return new in self.received()

        wait_until("new orders arrive", order_some)

    def drain(self) -> None:
        wait_until("all orders have arrived", lambda: len(set(self.received())) == self.ordered)


def relay_through_kills(cluster: Cluster) -> None:
    cluster.create(TOPIC, 3)
    example = Example(cluster)
    example.start("shop")
    example.start("consumer")
    kill_after_a_commit(example)
    with stalled_before_a_commit(example, cluster):
        example.kill("relay")
    example.start("relay")
    expect_one_repeat_hidden(example)

    for node in NODES:
        example.flow()
        cluster.kill(node)
        for name in ("relay", "consumer"):
            example.flow()
            example.kill(name)
            example.start(name)
        cluster.start(node)

    example.flow()
    example.drain()
    expect("the orders received", example.received(), list(range(1, example.ordered + 1)))
    wait_until("the outbox is empty", lambda: not example.values(SHOP, "outbox"))


def relay_through_a_stall(cluster: Cluster) -> None:
    cluster.create(TOPIC, 3)
    example = Example(cluster)
    example.start("shop")
    example.start("consumer")
    example.order(1)
    wait_until("the outbox has the order", lambda: example.values(SHOP, "outbox"))
    example.start("relay")
    with stalled_before_a_commit(example, cluster):
        wait_until("the relay gives up", lambda: "Starting again" in example.log("relay"))
    expect_one_repeat_hidden(example)


def kill_after_a_commit(example: Example) -> None:
    """A lock on the database stops the relay when the rows are in the topic, and still in the table."""
    example.order(100)
    wait_until("the outbox has the orders", lambda: len(example.values(SHOP, "outbox")) == 100)
    with example.open(SHOP) as shop:
        shop.execute("BEGIN IMMEDIATE")
        example.start("relay")
        example.drain()
        example.kill("relay")
    example.start("relay")


@contextmanager
def stalled_before_a_commit(example: Example, cluster: Cluster) -> Iterator[None]:
    """Too few replicas of the offsets stop the relay when the rows are in the topic, and not committed."""

    def is_idle() -> bool:
        listed = json.loads(cluster.highwater("transactions", "list", "--json"))
        return [it["state"] for it in listed["transactions"]] == ["CompleteCommit"]

    example.order(1)
    example.drain()
    wait_until("the relay's last transaction is complete", is_idle)
    expect("the records in the topic", example.stored(), example.ordered)

    cluster.highwater("topics", "alter", "__consumer_offsets", "--config", "min.insync.replicas=3")
    cluster.kill(1)
    example.order(1)
    wait_until("the relay has written the row", lambda: example.stored() == example.ordered)
    yield
    cluster.start(1)
    cluster.highwater("topics", "alter", "__consumer_offsets", "--delete-config", "min.insync.replicas")


def expect_one_repeat_hidden(example: Example) -> None:
    example.drain()
    wait_until("the topic holds that row twice", lambda: example.stored() > example.ordered)
    expect("the orders received", example.received(), list(range(1, example.ordered + 1)))
