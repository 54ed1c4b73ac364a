"""`xla-linalg bench --steps`: fused steps beside the plain ones and the compilers' versions."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xla_linalg_backends.core.types import Array

from ... import errstate, fuse, namespace
from .._libraries import Library
from .._timing import median_seconds
from ._results import Cell, cause
from ._steps import STEPS, Draw, Step
from ._table import machine

_LEGEND = (
    "Times are in microseconds. peak MiB: the most that a call holds at once.\n"
    "speedup: the time of the fastest of the libraries' own ways over this one."
)
_TOLERANCE = 1e-3  # of the median difference from the plain step, relative to the median entry
_PEERS = ("jax.jit", "torch.compile", "torch.linalg")
_REPLAYED = "fused.graph"
_SHARE_ON_A_CPU = 5  # It takes a fifth of each batch.


def report(names: Sequence[str], libraries: Sequence[Library]) -> int:
    """Print a table, and return how many of our own calls failed."""
    print(f"{machine(libraries)}\n{_LEGEND}\n")
    print(_line("step", "batch", "way", "through", "time", "speedup", "peak MiB"), flush=True)
    failures = 0
    for name in names or STEPS:
        step = STEPS[name]
        if libraries[0].device == "cpu":
            step = step._replace(batch=step.batch // _SHARE_ON_A_CPU)
        for with_gradients in (False, True):
            timings = measure(step, with_gradients, libraries)
            label = name + "+grad" * with_gradients
            for line in _lines(label, step.batch, timings):
                print(line, flush=True)
            failures += sum(bool(x.failure) for x in timings if x.role == "ours")
    return failures


def measure(step: Step, with_gradients: bool, libraries: Sequence[Library]) -> list[Cell]:
    """Each way is checked against the first that runs, which is the plain step."""
    inputs = step.inputs(Draw(), step.batch)
    symmetrises = with_gradients and step.reads_triangles
    timings: list[Cell] = []
    expected: list[NDArray[Any]] = []
    for library in libraries:
        if with_gradients and not library.differentiates:
            continue
        for way, make in _ways(step, library):
            cell = Cell("peer" if way in _PEERS else "ours", library.name, route=way)
            try:
                function = library.trainer(make(), step.trained) if with_gradients else make()
                function = library.replayer(function) if way == _REPLAYED else function
                with errstate("nan"), warnings.catch_warnings(action="ignore"):
                    operands = [*map(library.put, inputs)]
                    seconds, peak = _timed(library, function, operands, expected, symmetrises)
                timings.append(replace(cell, seconds=seconds, peak_bytes=peak))
            except Exception as error:  # Each library has its own, and one must not end a long run.
                timings.append(replace(cell, failure=cause(error)))
        library.release_memory()
    return timings


def _ways(step: Step, library: Library) -> Iterator[tuple[str, Callable[[], Callable[..., Any]]]]:
    """Yield a name, and what makes the function. That too may fail."""

    def plain(*arrays: Array) -> tuple[Array, ...]:
        return step.function(namespace(*arrays), *arrays)

    def by_torch() -> Any:
        return partial(step.function, import_module("array_api_compat.torch"))

    def compiled() -> Any:
        library.module.compiler.reset()  # Or it would count the steps as one function's versions.
        return library.module.compile(by_torch(), dynamic=False)

    if library.is_backend:
        yield "plain", lambda: plain
        yield "fused", lambda: fuse(plain)
    if library.name == "torch":
        yield "torch.linalg", by_torch
    if library.name == "torch" and library.device == "cuda":
        yield _REPLAYED, lambda: fuse(plain)
        yield "torch.compile", compiled  # For a CPU it would need a C++ compiler.
    if library.name == "jax":  # Its `blocking` compiles.
        yield "jax.jit", lambda: partial(step.function, library.module.numpy)


def _timed(
    library: Library,
    function: Callable[..., Any],
    operands: Sequence[Array],
    expected: list[NDArray[Any]],
    symmetrises: bool,
) -> tuple[float, int | None]:
    call = library.blocking(function, *operands)
    results = [y + y.mT.conj() if symmetrises else y for y in map(library.get, call())]
    expected += [] if expected else results
    for y, reference in zip(results, expected, strict=True):
        error = np.median(abs(y - reference))
        if not error <= _TOLERANCE * np.median(abs(reference)) + 1e-6 * np.mean(abs(reference)):
            raise ArithmeticError(f"a result differs from the plain step's by {error:.2g}")
    peak = library.peak_bytes(call) or library.planned_bytes(function, *operands)
    return median_seconds(call), peak


def _lines(label: str, batch: int, timings: Sequence[Cell]) -> Iterator[str]:
    best = min((x.seconds for x in timings if x.role == "peer" and x.seconds), default=None)
    labels = label, str(batch)
    for x in timings:
        if x.seconds is None:
            yield f"{_line(*labels, x.route, x.library)}  ! {x.failure}"
        else:
            speedup = "" if best is None else f"{best / x.seconds:.2f}"
            peak = "" if x.peak_bytes is None else f"{x.peak_bytes / 2**20:.1f}"
            yield _line(*labels, x.route, x.library, f"{x.seconds * 1e6:.1f}", speedup, peak)
        labels = "", ""


def _line(step: str, batch: str, way: str, library: str, *numbers: str) -> str:
    columns = "".join(f" {number:>10}" for number in numbers)
    return f"{step:<24} {batch:>8} {way:<13} {library:<7}{columns}".rstrip()
