"""The wall time of a call."""

from collections.abc import Callable
from statistics import median
from time import perf_counter


def median_seconds(call: Callable[[], object], budget: float = 0.03) -> float:
    """Time a warm call until `budget` seconds are spent: thrice, unless that costs far more."""
    times: list[float] = []
    spent = 0.0
    while spent < budget or (len(times) < 3 and spent < 3 * budget):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
        spent += times[-1]
    return median(times)


def alternated_seconds(
    first: Callable[[], object], second: Callable[[], object]
) -> tuple[float, float]:
    """Time two warm calls in turn, so that a change in the machine's speed meets both alike."""
    firsts: list[float] = []
    seconds: list[float] = []

    def both() -> None:
        for call, times in ((first, firsts), (second, seconds)):
            start = perf_counter()
            call()
            times.append(perf_counter() - start)

    median_seconds(both)
    return median(firsts), median(seconds)
