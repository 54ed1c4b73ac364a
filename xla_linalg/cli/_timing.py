"""The wall time of a call."""

from collections.abc import Callable
from statistics import median
from time import perf_counter


def seconds_of(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def median_seconds(call: Callable[[], object], budget: float = 0.03) -> float:
    """Time a warm call until `budget` seconds are spent: thrice, unless that costs far more."""
    times: list[float] = []
    spent = 0.0
    while spent < budget or (len(times) < 3 and spent < 3 * budget):
        times.append(seconds_of(call))
        spent += times[-1]
    return median(times)


def alternated_seconds(
    first: Callable[[], object], second: Callable[[], object]
) -> tuple[float, float]:
    """Time two warm calls in turn, so that a change in the machine's speed meets both alike."""
    pairs: list[tuple[float, float]] = []
    median_seconds(lambda: pairs.append((seconds_of(first), seconds_of(second))))
    return median(x for x, _ in pairs), median(y for _, y in pairs)
