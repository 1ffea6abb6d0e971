"""Each fault lasts for the body of its `with`. None may lose a record, and none restarts the survivor."""

import random
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from cases.stores import Store
from driver.cluster import NODES

from .nodes import SURVIVOR, Nodes

MORTALS = [node for node in NODES if node != SURVIVOR]
Fault = Callable[[], AbstractContextManager[None]]


@contextmanager
def killed(cluster: Nodes, *nodes: int) -> Iterator[None]:
    for node in nodes:
        cluster.kill(node)
    yield
    for node in nodes:
        cluster.start(node)


@contextmanager
def stopped(cluster: Nodes, node: int) -> Iterator[None]:
    cluster.stop(node)
    yield
    cluster.start(node)


@contextmanager
def wiped(cluster: Nodes, node: int) -> Iterator[None]:
    with killed(cluster, node):
        shutil.rmtree(cluster.data(node))
        yield


@contextmanager
def frozen(cluster: Nodes, node: int) -> Iterator[None]:
    cluster.running[node].signal(signal.SIGSTOP)
    yield
    cluster.running[node].signal(signal.SIGCONT)


def faults_of(cluster: Nodes) -> dict[str, Fault]:
    first, second = MORTALS
    faults: dict[str, Fault] = {
        f"kill {first}": partial(killed, cluster, first),
        f"kill {second}": partial(killed, cluster, second),
        f"kill {first} and {second}": partial(killed, cluster, first, second),
        f"stop {first}": partial(stopped, cluster, first),
        f"wipe {second}": partial(wiped, cluster, second),
        f"freeze {first}": partial(frozen, cluster, first),
        f"freeze {SURVIVOR}": partial(frozen, cluster, SURVIVOR),
    }
    return {f"{cluster.name}: {name}": fault for name, fault in faults.items()}


def deal(clusters: list[Nodes], store: Store) -> Iterator[tuple[str, Fault]]:
    """Every fault once in each round, so that all parts of a run are alike."""
    faults: dict[str, Fault] = {"bucket: freeze": store.frozen, "bucket: kill": store.killed}
    for cluster in clusters:
        faults |= faults_of(cluster)
    while True:
        yield from random.sample(list(faults.items()), len(faults))
