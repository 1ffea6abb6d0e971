"""Child processes. Their output goes to files, so that none blocks and a failure leaves a record."""

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from .checks import PATIENCE, Failure

# A node would take these as settings.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("KAFKA_", "CLUSTER_ID"))}
APART = ("setsid", "setpriv", "--pdeathsig=KILL")
"""Goes before a command that must stay responsive. Linux divides busy CPUs among sessions first."""


class Process:
    def __init__(self, stem: Path, command: Sequence[object]) -> None:
        self.name = stem.name
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self._child = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.PIPE, stdout=out, stderr=err, env=ENVIRONMENT, text=True
            )
        assert self._child.stdin
        self._input = self._child.stdin

    def feed(self, lines: Iterable[object]) -> None:
        self._input.writelines(f"{line}\n" for line in lines)
        self._input.flush()

    def output(self) -> str:
        """The whole lines that it has printed so far."""
        text = self._out.read_text()
        return text[: text.rfind("\n") + 1]

    def errors(self) -> str:
        return self._err.read_text(errors="replace")

    def status(self) -> int | None:
        return self._child.poll()

    def alive(self) -> Self:
        if self.status() is not None:
            raise Failure(f"{self.name} exited early, with {self.status()}")
        return self

    def wait(self) -> int:
        return self._child.wait(PATIENCE)

    def finish(self, status: int = 0) -> str:
        """Ends its input, and returns its output once it has exited with this status."""
        self._input.close()
        if self.wait() != status:
            raise Failure(f"{self.name} exited with {self.status()}, not {status}, and printed:\n{self.output()}")
        return self.output()

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def terminate(self) -> None:
        self._child.terminate()
        self.wait()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
        with suppress(BrokenPipeError):
            self._input.close()


class Processes:
    """All that one case has started."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._started: list[Process] = []

    def start(self, name: str, command: Sequence[object]) -> Process:
        self._started.append(Process(self.folder / f"{len(self._started):03}-{name}", command))
        return self._started[-1]

    def save(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text)
        return path

    def save_properties(self, name: str, settings: Mapping[str, object]) -> Path:
        return self.save(f"{name}.properties", "".join(f"{name}={value}\n" for name, value in settings.items()))

    def last_words(self) -> str:
        """The end of the log of each that has not succeeded."""
        return "\n".join(
            "\n    ".join([f"{it.name}, exit status {it.status()}:", *it.errors().splitlines()[-20:]])
            for it in self._started
            if it.status() != 0
        )

    def kill_all(self) -> None:
        for process in reversed(self._started):
            process.kill()
