"""`xla-linalg bench --foreach`: an optimiser's list of matrices, beside a loop over each peer."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat

import numpy as np

from xla_linalg_backends.core.fallback.routines import results_of
from xla_linalg_backends.core.types import Array

from ... import errstate, foreach
from .._libraries import Library
from .._timing import median_seconds
from ._cases import CASES, Case
from ._inputs import Matrices, positive_definite
from ._measure import check, guarded
from ._results import Cell
from ._table import machine

FUNCTIONS = ("eigh", "powmh", "cholesky", "inv")

# ViT-S has 12 layers, with these weights each. Shampoo divides a side above 1024 evenly, and keeps
# a matrix for both sides of each block.
_LAYERS, _WEIGHTS, _LONGEST_SIDE = 12, ((1152, 384), (384, 384), (1536, 384), (384, 1536)), 1024
_SHARE_ON_A_CPU = 8  # It takes an eighth of each order.
_LEGEND = (
    "Times are in milliseconds. A loop's is added up from one call for each order.\n"
    "speedup: the time of the fastest loop over this one."
)


def preconditioners() -> Counter[int]:
    """Return the number of matrices of each order."""
    counts: Counter[int] = Counter()
    for shape in _WEIGHTS:
        parts = [-(-side // _LONGEST_SIDE) for side in shape]
        for side, count in zip(shape, parts, strict=True):
            counts[side // count] += _LAYERS * parts[0] * parts[1]
    return counts


def report(functions: Sequence[str], libraries: Sequence[Library]) -> int:
    """Print a table, and return how many of our own calls failed."""
    share = _SHARE_ON_A_CPU if libraries[0].device == "cpu" else 1
    counts = {n // share: count for n, count in sorted(preconditioners().items())}
    listed = ", ".join(f"{count} of {n}x{n}" for n, count in counts.items())
    print(f"{machine(libraries)}\nThe list, in float32: {listed}\n{_LEGEND}\n")
    print(_line("function", "way", "through", "time", "speedup"), flush=True)
    failures = 0
    for name in functions or FUNCTIONS[:1]:
        cells = _measure(CASES[name], counts, libraries)
        best = min((x.seconds for x in cells if x.role == "peer" and x.seconds), default=None)
        for x in cells:
            labels = name, "foreach" if x.role == "ours" else "loop", x.library
            if x.seconds is None:
                print(f"{_line(*labels)}  ! {x.failure}", flush=True)
            else:
                speedup = "" if best is None else f"{best / x.seconds:.2f}"
                print(_line(*labels, f"{x.seconds * 1e3:.1f}", speedup), flush=True)
        failures += sum(bool(x.failure) for x in cells if x.role == "ours")
    return failures


def _measure(case: Case, counts: Mapping[int, int], libraries: Sequence[Library]) -> list[Cell]:
    samples = {n: positive_definite(1, n, "float32")[0] for n in counts}
    cells = []
    with errstate("nan"), warnings.catch_warnings(action="ignore"):
        for library in libraries:
            given = case, library, samples, counts
            if library.is_backend:
                cells.append(guarded(partial(_foreach, *given), Cell("ours", library.name)))
            if library.name in case.peers:
                cells.append(guarded(partial(_loop, *given), Cell("peer", library.name)))
            library.release_memory()
    return cells


def _foreach(
    case: Case,
    library: Library,
    samples: Mapping[int, Matrices],
    counts: Mapping[int, int],
    cell: Cell,
) -> Cell:
    def function(*items: Array) -> list[Array]:
        results = foreach(case.ours, items, *map(repeat, case.options.values()))
        return [y for result in results for y in results_of(result)]

    orders = [n for n, count in counts.items() for _ in range(count)]
    call = library.blocking(function, *(library.put(samples[n][0].copy()) for n in orders))
    outputs = call()
    each = len(outputs) // len(orders)
    for n, place in {n: place for place, n in enumerate(orders)}.items():
        own = outputs[each * place : each * (place + 1)]
        check(case, [samples[n]], [library.get(y)[None] for y in own], np.arange(1), "float32")
    return replace(cell, seconds=median_seconds(call))


def _loop(
    case: Case,
    library: Library,
    samples: Mapping[int, Matrices],
    counts: Mapping[int, int],
    cell: Cell,
) -> Cell:
    function: Callable[..., Array] = case.peers[library.name](library.module)
    seconds = 0.0
    for n, x in samples.items():
        call = library.blocking(function, library.put(x))
        call()
        seconds += counts[n] * median_seconds(call)
    return replace(cell, seconds=seconds)


def _line(function: str, way: str, library: str, *numbers: str) -> str:
    return f"{function:<9} {way:<8} {library:<7}{''.join(f' {x:>9}' for x in numbers)}".rstrip()
