"""`xla-linalg bench --sweep`: where a call costs more through us than through its own library."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import product, takewhile
from typing import Any, NamedTuple

from ... import errstate
from .._libraries import Library
from .._timing import alternated_seconds
from ._cases import Case
from ._grid import BatchAndSize
from ._results import cause
from ._sweep_cases import SWEEP_CASES
from ._table import machine

_ORDERS = (2, 4, 16, 32, 100, 300, 1000, 2000)
_BATCHES = (1, 4, 32, 1000, 30_000)
_LONGEST_SINGLE, _LONGEST_BATCH = 1.0, 0.1  # seconds that a call may be expected to take
_MOST_ENTRIES = 2**22
_WORST_ROWS = 30

_LEGEND = (
    "For each order, the batch from which ours is the faster. -: not at the largest batch timed."
)


class Timing(NamedTuple):
    label: str
    batch: int
    n: int
    ours: float
    theirs: float

    @property
    def excess(self) -> float:
        """Our time over the allowance."""
        return self.ours / (1.1 * self.theirs + 10e-6)


def report(
    functions: Sequence[str],
    dtypes: Sequence[str],
    shapes: Sequence[BatchAndSize],
    libraries: Sequence[Library],
) -> int:
    """Print both tables, and return how many of our own functions raised."""
    orders = sorted({n for _, n in shapes}) or _ORDERS
    heading = _label("function", "dtype", "through", "against")
    print(f"{machine(libraries)}\n{_LEGEND}\n\n{_line(heading, *orders)}")
    timings: list[Timing] = []
    failures = 0
    for name, dtype, library in product(_names(functions), dtypes or ["float32"], libraries):
        case = SWEEP_CASES[name]
        if peer := _peer(case, library, libraries):
            label = _label(name, dtype, library.name, peer.name)
            series = _Series(label, case, dtype, library, case.peers[peer.name](peer.module))
            with errstate("nan"), warnings.catch_warnings(action="ignore"):
                series.run(shapes)
            wins = (winning_batch([x for x in series.timings if x.n == n]) for n in orders)
            print(_line(label, *wins) + series.failure, flush=True)
            timings += series.timings
            failures += series.ours_failed
            library.release_memory()
    print("\n".join(_worst(heading, timings)))
    return failures


def winning_batch(timings: Sequence[Timing]) -> str:
    """Return the least batch from which ours is the faster at every batch that was timed."""
    falling = sorted(timings, key=lambda x: -x.batch)
    won = [*takewhile(lambda x: x.ours < x.theirs, falling)]
    return str(won[-1].batch) if won else "-" * bool(timings)


def _names(functions: Sequence[str]) -> list[str]:
    return [x for x in SWEEP_CASES if not functions or {x, x.removesuffix("+grad")} & {*functions}]


def _peer(case: Case, library: Library, libraries: Sequence[Library]) -> Library | None:
    """Return the library itself, or SciPy for a function that NumPy lacks."""
    if not library.is_backend or (case.differentiated and not library.differentiates):
        return None
    names = ("numpy", "scipy") if library.name == "numpy" else (library.name,)
    return next((x for x in libraries if x.name in names and x.name in case.peers), None)


class _Series:
    """One function in one dtype on one library's arrays, at each shape until a call raises."""

    def __init__(
        self, label: str, case: Case, dtype: str, library: Library, theirs: Callable[..., Any]
    ) -> None:
        self._label, self._case, self._dtype, self._library = label, case, dtype, library
        self._functions = [case.function, theirs]
        if places := case.differentiated:
            self._functions = [library.with_gradients(f, places) for f in self._functions]
        self.timings: list[Timing] = []
        self.failure, self.ours_failed = "", False

    def run(self, shapes: Sequence[BatchAndSize]) -> None:
        for batch, n in shapes or self._affordable_shapes():
            operands = [*map(self._library.put, self._case.inputs(batch, n, self._dtype))]
            ours, theirs = (self._library.blocking(f, *operands) for f in self._functions)
            for who, warm_up in (("ours", ours), ("theirs", theirs)):
                try:
                    warm_up()
                except Exception as error:  # Each library has its own, and the run must go on.
                    self.failure = f"  ! {who} at {batch}x{n}x{n}: {cause(error)}"
                    self.ours_failed = warm_up is ours
                    return
            self.timings.append(Timing(self._label, batch, n, *alternated_seconds(ours, theirs)))

    def _affordable_shapes(self) -> Iterator[BatchAndSize]:
        """Each timing says whether the next batch, or the next order, would take too long."""
        single = None
        for n in _ORDERS:
            if single and single.n >= 100 and _expected(single, 1, n) > _LONGEST_SINGLE:
                return
            yield 1, n
            single = self.timings[-1]
            for batch in _BATCHES[1:]:
                too_long = _expected(self.timings[-1], batch, n) > _LONGEST_BATCH
                if too_long or batch * n * n > _MOST_ENTRIES:
                    break
                yield batch, n


def _expected(timing: Timing, batch: int, n: int) -> float:
    return max(timing.ours, timing.theirs) * batch / timing.batch * (n / timing.n) ** 3


def _worst(heading: str, timings: Sequence[Timing]) -> Iterator[str]:
    over = sum(x.excess > 1 for x in timings)
    yield f"\n{over} of {len(timings)} rows exceed the allowance of 1.1 x theirs + 10 us."
    yield "The worst row of each line above, the worst first. Times are in microseconds.\n"
    yield _line(heading, "batch", "order", "ours", "theirs", "excess")
    worst = {x.label: x for x in sorted(timings, key=lambda x: x.excess)}
    for x in sorted(worst.values(), key=lambda x: -x.excess)[:_WORST_ROWS]:
        times = f"{x.ours * 1e6:.0f}", f"{x.theirs * 1e6:.0f}"
        yield _line(x.label, x.batch, x.n, *times, f"{x.excess:.2f}")


def _label(function: str, dtype: str, library: str, peer: str) -> str:
    return f"{function:<25} {dtype:<10} {library:<7} {peer:<7}"


def _line(label: str, *cells: object) -> str:
    return (label + "".join(f" {cell:>7}" for cell in cells)).rstrip()
