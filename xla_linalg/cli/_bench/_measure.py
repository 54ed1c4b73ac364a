"""Checks and times every contender on one row."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xla_linalg_backends.core.types import Array

from ... import errstate, explain
from .._libraries import Library
from .._timing import median_seconds
from ._cases import CASES, Case
from ._grid import Row
from ._inputs import Matrices
from ._results import Cell, Result, Role, cause
from ._scaling import slow_trial

_TOLERANCE = 100  # epsilons. Above LAPACK's 30, so that a peer is not dropped for a near miss.
_SAMPLED_ENTRIES = 2**16
_TRIAL_SECONDS = 0.002


class _WrongResultError(Exception):
    pass


def measure(row: Row, libraries: Sequence[Library]) -> Result:
    inputs = CASES[row.function].inputs(row.batch, row.n, row.dtype)
    # A Gaussian matrix may round to a singular one, which the peers on a GPU also pass over.
    with errstate("nan"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*ill-conditioned")
        cells = []
        for library in libraries:
            cells += _Contest(row, library, inputs).cells()
            library.release_memory()
    return Result(row, cells)


class _Contest:
    """One row on one library's arrays."""

    def __init__(self, row: Row, library: Library, inputs: Sequence[Matrices]) -> None:
        self._row, self._library, self._inputs = row, library, inputs
        self._case = CASES[row.function]
        self._quick = self._case.quick_on_gpu and library.device == "cuda"
        self._operands: dict[int, list[Array]] = {}

    def cells(self) -> list[Cell]:
        runs: dict[Role, Callable[[Cell], Cell]] = {}
        able = self._library.differentiates or not self._case.differentiated
        if self._library.is_backend and able:
            runs |= {"copy": self._copy, "ours": self._ours}
        if self._library.name in self._case.peers:
            runs["peer"] = self._peer
        return [guarded(run, Cell(role, self._library.name)) for role, run in runs.items()]

    def _copy(self, cell: Cell) -> Cell:
        x = self._first(self._row.batch)[0]
        call = self._library.blocking(self._library.copier(x), x)
        call()
        return replace(cell, seconds=median_seconds(call))

    def _ours(self, cell: Cell) -> Cell:
        case = self._case
        route = explain(case.ours, *self._first(self._row.batch), **case.options).route
        return self._timed(replace(cell, route=route), case.function, self._quick)

    def _peer(self, cell: Cell) -> Cell:
        function = self._case.peers[cell.library](self._library.module)
        return self._timed(cell, function, self._quick and cell.library == "jax")

    def _timed(self, cell: Cell, function: Callable[..., Any], quick: bool) -> Cell:
        def trial_seconds(count: int) -> float:
            return median_seconds(self._checked_call(function, count), _TRIAL_SECONDS)

        if self._case.differentiated:
            function = self._library.with_gradients(function, self._case.differentiated)
        batch = self._row.batch
        if not quick and (trial := slow_trial(trial_seconds, batch)):
            count, seconds = trial
            return replace(cell, seconds=seconds * batch / count, scaled_from=count)
        call = self._checked_call(function, batch)
        peak = self._library.peak_bytes(call)
        return replace(cell, seconds=median_seconds(call), peak_bytes=peak)

    def _checked_call(self, function: Callable[..., Any], count: int) -> Callable[[], Any]:
        """Return the call on the first `count` matrices, warmed up by a run that is checked."""
        call = self._library.blocking(function, *self._first(count))
        result = call()
        outputs = map(self._library.get, result if isinstance(result, tuple | list) else [result])
        samples = min(count, 64, max(2, _SAMPLED_ENTRIES // self._row.n**2))
        sample = np.linspace(0, count - 1, samples).round().astype(int)
        check(self._case, self._inputs, [*outputs], sample, self._row.dtype)
        return call

    def _first(self, count: int) -> list[Array]:
        if count not in self._operands:
            self._operands[count] = [self._library.put(x[:count]) for x in self._inputs]
        return self._operands[count]


def check(
    case: Case, inputs: Sequence[Matrices], outputs: Sequence[Matrices], sample: Any, dtype: str
) -> None:
    """Raise if the result for one of the matrices at these places is wrong."""
    with np.errstate(all="ignore"):
        # torch's lstsq leaves empty the results that it does not compute.
        given = [x for x in (*inputs, *outputs) if len(x)]
        errors = case.check(*(_double(x[sample]) for x in given)) / np.finfo(dtype).eps
    worst = errors.argmax()  # NaN counts as the largest.
    if not errors[worst] < _TOLERANCE:
        raise _WrongResultError(f"matrix {sample[worst]} is off by {errors[worst]:.3g} eps")


def guarded(run: Callable[[Cell], Cell], cell: Cell) -> Cell:
    try:
        return run(cell)
    except _WrongResultError as error:
        return replace(cell, failure=f"wrong: {error}")
    except Exception as error:  # Each library has its own, and one must not end a long run.
        return replace(cell, failure=f"error: {cause(error)}")


def _double(x: Matrices) -> Matrices:
    return x if x.dtype.kind in "iu" else x.astype(np.result_type(x, np.float64))
