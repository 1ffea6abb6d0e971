"""A steady flow of work through an application, and the failures that strike it."""

import json
import signal
from collections.abc import Callable

from .checks import wait_until
from .cluster import NODES, Cluster
from .processes import Process


class Flow:
    def __init__(self, write: Callable[[range], None], has_come_out: Callable[[int], bool]) -> None:
        """`write` gives the application some numbers. `has_come_out` tells whether it has dealt with so many."""
        self._write, self._has_come_out = write, has_come_out
        self.written = 0

    def write_some(self) -> None:
        self._write(range(self.written, self.written + 10))
        self.written += 10

    def advance(self) -> None:
        """Writes until new numbers come out. It leaves more on their way, for a kill to meet."""
        goal = self.written + 100

        def has_advanced() -> bool:
            self.write_some()
            return self._has_come_out(goal)

        wait_until("new numbers come out", has_advanced)

    def through_failovers(self, cluster: Cluster) -> None:
        """This meets every leader and every coordinator."""
        for node in NODES:
            cluster.kill(node)
            self.advance()
            cluster.start(node)
            self.advance()

    def drain(self) -> None:
        wait_until("all numbers come out", lambda: self._has_come_out(self.written))


def open_transactions(cluster: Cluster, topic: str) -> set[str]:
    """The ids of those that have written to the topic, and have no marker there yet."""
    listed = json.loads(cluster.highwater("transactions", "list", "--json"))
    return {it["transactional_id"] for it in listed["open"] if it["topic"] == topic}


def kill_if(application: Process, is_the_moment: Callable[[], bool]) -> bool:
    """Freezes the application while it looks, so that the moment does not pass."""
    application.alive().signal(signal.SIGSTOP)
    if is_the_moment():
        application.kill()
        return True
    application.signal(signal.SIGCONT)
    return False
