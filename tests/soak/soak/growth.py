"""What "flat" means. The examples are tests, which `run` checks before every soak."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple


class Allowance(NamedTuple):
    """The noise between two medians: a share of the earlier one, and an amount."""

    share: float
    amount: float


ALLOWANCES = {
    "memory, MiB": Allowance(0, 3),
    "descriptors": Allowance(0, 8),
    "threads": Allowance(0, 4),
    "disk, MiB": Allowance(0.15, 2),
    "files": Allowance(0.15, 10),
    "bucket, MiB": Allowance(0.15, 2),
    "objects": Allowance(0.15, 10),
}


def medians(samples: Sequence[float]) -> tuple[float, float]:
    """Of the middle third and of the last. During the first third, caches fill and retention sets in."""
    third = len(samples) // 3
    return median(samples[third:-third]), median(samples[-third:])


def is_flat(gauge: str, samples: Sequence[float]) -> bool:
    """Whether the median of the last third is within the allowance above that of the middle third.

    A warm-up, a sawtooth and a spike are flat:

    >>> minutes = range(90)
    >>> is_flat("memory, MiB", [20 + min(it, 25) for it in minutes])
    True
    >>> is_flat("disk, MiB", [50 + 5 * (it % 7) for it in minutes])
    True
    >>> is_flat("descriptors", [900 if it == 80 else 100 for it in minutes])
    True

    A leak is not, even under a sawtooth, or if it begins late:

    >>> is_flat("memory, MiB", [50 + 0.2 * it + it % 5 for it in minutes])
    False
    >>> is_flat("descriptors", [100 + it // 3 for it in minutes])
    False
    >>> is_flat("threads", [30 + it // 6 for it in minutes])
    False
    >>> is_flat("disk, MiB", [50 + 3 * max(0, it - 65) for it in minutes])
    False
    """
    earlier, later = medians(samples)
    allowance = ALLOWANCES[gauge]
    return later <= earlier * (1 + allowance.share) + allowance.amount
