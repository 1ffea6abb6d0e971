"""Memory cgroups below the one that this process is in. No other cgroup is changed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from driver.checks import Failure

MOUNT = Path("/sys/fs/cgroup")
IS_V2 = (MOUNT / "cgroup.controllers").exists()


def _own() -> Path:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers == ("" if IS_V2 else "memory"):
            return MOUNT / controllers / path.lstrip("/")
    raise Failure("this process is in no memory cgroup: boot with the memory controller enabled")


def parent() -> Path:
    own = _own()
    if IS_V2:
        # A cgroup whose children have limits may hold no process. Systemd removes it all with the scope.
        (own / "driver").mkdir()
        (own / "driver/cgroup.procs").write_text(str(os.getpid()))
        (own / "cgroup.subtree_control").write_text("+memory")
    return own


class Cgroup:
    def __init__(self, path: Path) -> None:
        self._path = path

    def enter(self) -> list[object]:
        """Goes before a command that is to run in this cgroup."""
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', self._path / "cgroup.procs"]

    def pid(self) -> int:
        return int((self._path / "cgroup.procs").read_text())


@contextmanager
def limited(path: Path, limit: int) -> Iterator[Cgroup]:
    """The limit includes the page cache, and there is no swap."""
    path.mkdir()
    try:
        (path / ("memory.max" if IS_V2 else "memory.limit_in_bytes")).write_text(str(limit))
        (path / ("memory.swap.max" if IS_V2 else "memory.swappiness")).write_text("0")
        yield Cgroup(path)
    finally:
        path.rmdir()
