"""solve, inv and the determinants, from one LU factorisation of each matrix."""

import math
from collections.abc import Collection
from functools import cached_property

import numpy as np

from ...core.dtypes import real_of
from ...core.plan.call import Call
from ..job import Job
from ..tuning import pack_nanoseconds
from .along_axes import taken
from .contractions import Factor, contract
from .elementwise import apply, astype, instruction, where
from .routines import write_call
from .steps import Steps, Value, parts_of

ROUTINES = ("solve", "inv", "det", "slogdet", "inv_slogdet")
_ALL = slice(None)
_PANEL_ROWS, _LEAST_ORDER_IN_PANELS = 4, 12


class Factors:
    """What native/entries/factors.hpp gives for the `uses`: routines, and "transposed solve"."""

    def __init__(self, steps: Steps, a: Value, uses: Collection[str]) -> None:
        self._steps, self._dtype, self._order = steps, a.dtype, a.shape[-1]
        batch, n, parts, real = a.shape[:-2], self._order, parts_of(a.dtype), real_of(a.dtype)
        job = Job(
            routine=b"prepared_factors",
            rows=n,
            columns=n,
            panels=1,
            nrhs=any(use not in ("det", "slogdet") for use in uses),
            adjoint="transposed solve" in uses,
            with_det="det" in uses,
            with_slogdet="slogdet" in uses or "inv_slogdet" in uses,
        )
        job.operands[0].row_stride, job.operands[0].column_stride = n, 1
        self._matrix = steps.new(a.shape, a.dtype)
        rows = steps.new((*batch, n, parts + 3), real)
        numbers = steps.new((*batch, 2 * parts + 1), real)
        time = pack_nanoseconds(Call("det", a.dtype, (), {"n": n}, 0, 1, 1, 0), 0) / 2
        self._info = write_call(steps, job, batch, [a], [self._matrix, rows, numbers], time)
        self._inverses = Value(rows.labels[..., :parts, 0], a.dtype)
        self._scales, self._origins, self._positions = (rows.at(..., k) for k in (-3, -2, -1))
        self._det = Value(numbers.labels[..., :parts, 0], a.dtype)
        self._slogdet = Value(numbers.labels[..., parts:-1, 0], a.dtype), numbers.at(..., -1)

    def run(self, routine: str, b: Value | None, transposes: bool, conjugates: bool) -> list[Value]:
        """Return a routine's results and codes. Only solve and inv may transpose or conjugate."""
        steps, info = self._steps, self._info
        if b is not None:
            return [self._solve(b, transposes, conjugates), info]
        if routine == "inv":
            x = apply(steps, "conj", self._inverse) if conjugates else self._inverse
            return [x.swapped() if transposes else x, info]
        zero = steps.constant(0, "int32")
        if routine == "inv_slogdet":
            is_regular, (sign, log) = apply(steps, "equal", info, zero), self._slogdet
            nan = steps.constant(math.nan, log.dtype)
            all_nan = Value(nan.labels.repeat(parts_of(sign.dtype)), sign.dtype)
            sign = where(steps, is_regular, sign, all_nan)
            return [self._inverse, sign, where(steps, is_regular, log, nan), info]
        # For these, a singular matrix is no failure.
        is_finite = apply(steps, "less_equal", info, steps.constant(self._order, "int32"))
        results = [self._det] if routine == "det" else self._slogdet
        return [*results, where(steps, is_finite, zero, info)]

    @cached_property
    def _inverse(self) -> Value:
        steps, real = self._steps, real_of(self._dtype)
        columns = steps.constant(np.arange(self._order), real)
        ones = instruction(steps, "indicator", real, real, self._origins.at(..., None), columns)
        x = astype(steps, ones, self._dtype)
        return self._substitute(x, False, False)

    def _solve(self, b: Value, transposes: bool, conjugates: bool) -> Value:
        def permuted(x: Value, places: Value) -> Value:
            return taken(self._steps, x.swapped(), places.at(..., None, _ALL)).swapped()

        if transposes:
            return permuted(self._substitute(b, True, conjugates), self._positions)
        return self._substitute(permuted(b, self._origins), False, conjugates)

    def _substitute(self, b: Value, transposes: bool, conjugates: bool) -> Value:
        """Solve with L and then with U, or with their transposes in the other order."""
        steps, n = self._steps, self._order
        matrix = self._matrix.swapped() if transposes else self._matrix
        inverses = apply(steps, "conj", self._inverses) if conjugates else self._inverses
        shape = (*np.broadcast_shapes(matrix.shape[:-2], b.shape[:-2]), *b.shape[-2:])
        x = Value(b.broadcast(shape).swapped().labels.copy(), b.dtype)  # by columns

        def subtract_known(rows: list[int], known: list[int]) -> None:
            if known:
                entries = matrix.at(..., None, rows, _ALL).at(..., known)
                solved = x.at(..., None, _ALL).at(..., known)
                factors = Factor(entries, True, conjugates), Factor(solved)
                x.labels[..., rows, :] = contract(steps, *factors, x.at(..., rows)).labels

        # Several rows at once share the loads of the unknowns, and hide the latency of their sums.
        is_large = n >= _LEAST_ORDER_IN_PANELS and parts_of(b.dtype) == 1
        height = _PANEL_ROWS if is_large else 1
        for is_forward in (True, False):
            order = [*range(n)][:: 1 if is_forward else -1]
            for place, i in enumerate(order):
                first = place - place % height
                if place == first:
                    subtract_known(order[first : first + height], order[:first])
                subtract_known([i], order[first:place])
                if is_forward == transposes:
                    divisor = inverses.at(..., i, None), self._scales.at(..., i, None)
                    y = instruction(
                        steps, "divide_prepared", b.dtype, b.dtype, x.at(..., i), *divisor
                    )
                    x.labels[..., i, :] = y.labels
        return x.swapped()
