"""solve, inv and the determinants, from one LU factorisation of each matrix."""

import math
from collections.abc import Collection

import numpy as np

from ...core.dtypes import real_of
from ...core.plan.call import Call
from ..job import Job
from ..tuning import pack_nanoseconds
from .along_axes import taken
from .contractions import Factor, contract
from .elementwise import apply, instruction, where
from .routines import write_call
from .steps import Steps, Value, of_parts, parts_of

ROUTINES = ("solve", "inv", "det", "slogdet", "inv_slogdet")
_ALL = slice(None)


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
            x = apply(steps, "conj", self._inverse()) if conjugates else self._inverse()
            return [x.swapped() if transposes else x, info]
        zero = steps.constant(0, "int32")
        if routine == "inv_slogdet":
            is_regular, nan = apply(steps, "equal", info, zero), complex(math.nan, math.nan)
            sign, log = (
                where(
                    steps,
                    is_regular,
                    y,
                    steps.constant(nan if "x" in y.dtype else nan.real, y.dtype),
                )
                for y in self._slogdet
            )
            return [self._inverse(), sign, log, info]
        # For these, a singular matrix is no failure.
        is_finite = apply(steps, "less_equal", info, steps.constant(self._order, "int32"))
        results = [self._det] if routine == "det" else self._slogdet
        return [*results, where(steps, is_finite, zero, info)]

    def _inverse(self) -> Value:
        if self._known_inverse is None:
            steps, real = self._steps, real_of(self._dtype)
            columns = steps.constant(np.arange(self._order), real)
            is_one = apply(steps, "equal", self._origins.at(..., None), columns)
            zero = steps.constant(0, real)
            x = where(steps, is_one, steps.constant(1, real), zero)
            x = x if real == self._dtype else of_parts(x, zero, self._dtype)
            self._known_inverse = self._substitute(x, False, False)
        return self._known_inverse

    _known_inverse: Value | None = None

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
        for is_forward in (True, False):
            for i in range(n) if is_forward else reversed(range(n)):
                y, known = x.at(..., i), slice(i) if is_forward else slice(n - 1, i, -1)
                if i != (0 if is_forward else n - 1):
                    row = Factor(matrix.at(..., i, None, known), True, conjugates)
                    y = contract(steps, row, Factor(x.at(..., known)), y)
                if is_forward == transposes:
                    divisor = inverses.at(..., i, None), self._scales.at(..., i, None)
                    y = instruction(steps, "divide_prepared", b.dtype, b.dtype, y, *divisor)
                x.labels[..., i, :] = y.labels
        return x.swapped()
