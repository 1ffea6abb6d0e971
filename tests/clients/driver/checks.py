"""Ways to check a result, each of which says what it saw when it fails."""

import re
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

PATIENCE = 120
"""Seconds that anything may take. Only a failure waits this long."""


class Failure(Exception):
    pass


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise Failure(f"{what}: expected {expected!r}, but got {actual!r}")


def expect_once(what: str, actual: Iterable[Hashable], expected: Iterable[Hashable]) -> None:
    """In any order. A failure names only a few, since there may be thousands."""
    seen, wanted = Counter(actual), Counter(expected)
    missing, surplus = list((wanted - seen).elements()), list((seen - wanted).elements())
    if missing or surplus:
        raise Failure(f"{what}: {len(missing)} are missing {missing[:5]}, and {len(surplus)} are extra {surplus[:5]}")


def expect_match(text: str, pattern: str) -> None:
    if not re.search(pattern, text, re.MULTILINE):
        raise Failure(f"nothing matches {pattern!r} in:\n{text}")


def wait_until(what: str, condition: Callable[[], object], patience: int = PATIENCE) -> None:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {patience} s in vain until {what}")
        time.sleep(0.05)
