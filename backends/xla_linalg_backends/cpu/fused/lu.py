"""solve, inv and the determinants, from one LU factorisation of each matrix."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property, partial

import numpy as np

from ...core.dtypes import real_of
from ...core.plan.call import Call
from .. import tuning
from ..job import Job
from .along_axes import permuted_rows, reduced
from .alternatives import Way, either
from .contractions import Factor
from .elementwise import apply, instruction, where
from .routines import write_call
from .steps import Steps, Value, chosen, parts_of
from .substitution import substituted

ROUTINES = ("solve", "inv", "det", "slogdet", "inv_slogdet")
_ALL = slice(None)


class Factors:
    """The factors, and what else the `uses` need. Those are routines, or "transposed solve".

    If the matrix is a sum, it comes with its `terms`.
    """

    def __init__(
        self, steps: Steps, a: Value, uses: Collection[str], terms: Sequence[Value] = ()
    ) -> None:
        self._steps, self._a, self._order = steps, a, a.shape[-1]
        self._job = job = Job(
            routine=b"prepared_factors",
            rows=self._order,
            columns=self._order,
            panels=1,
            nrhs=any(use not in ("det", "slogdet") for use in uses),
            adjoint=any(use in ("transposed solve", "inv", "inv_slogdet") for use in uses),
            with_det="det" in uses,
            with_slogdet="slogdet" in uses or "inv_slogdet" in uses,
        )
        self._is_definite: Value | None = None
        if self._order >= tuning.LEAST_ORDER_TRIED_AS_DEFINITE:
            self._is_definite, *results = either(steps, *self._both_ways(terms))
        else:
            results = self._with_pivoting(a)
        self._matrix, self._rows, numbers, self._info = results
        parts = parts_of(a.dtype)
        self._inverses = Value(self._rows.labels[..., :parts, 0], a.dtype)
        self._det = Value(numbers.labels[..., :parts, 0], a.dtype)
        if job.with_slogdet:
            sign = Value(numbers.labels[..., -parts - 1 : -1, 0], a.dtype)
            self._slogdet = sign, numbers.at(..., -1)

    def _both_ways(self, terms: Sequence[Value]) -> tuple[Way, Way]:
        """Of a sum with a symmetric term, as of a kernel and some noise, one triangle may do.

        The other term is tested in its place, which is done only once if the batch shares it.
        """
        steps, a = self._steps, self._a
        others = [x for x in terms if (x.labels != x.swapped().labels).any()]
        if len(others) != 1 or parts_of(a.dtype) == 2:
            return partial(self._as_definite, a), partial(self._with_pivoting, a)
        (x,), (rows, columns) = others, np.tril_indices(self._order, -1)
        differ = apply(steps, "not_equal", x.at(..., rows, columns), x.at(..., columns, rows))
        is_symmetric = apply(steps, "logical_not", reduced(steps, "any", differ))

        def definite() -> list[Value]:
            lower = chosen(np.tri(self._order, dtype=bool), a, a.swapped())
            marks, *results = self._as_definite(lower)
            return [apply(steps, "logical_and", marks, is_symmetric), *results]

        return definite, lambda: self._with_pivoting(apply(steps, "add", *terms))

    def _with_pivoting(self, a: Value) -> list[Value]:
        """Return the results of native/entries/factors.hpp, and the codes."""
        steps, job, n = self._steps, self._job, self._order
        batch, parts, real = a.shape[:-2], parts_of(a.dtype), real_of(a.dtype)
        results = [
            steps.new((*batch, n * job.nrhs, n), a.dtype),
            steps.new((*batch, n * job.nrhs, parts + 2 + job.adjoint), real),
            steps.new((*batch, parts * job.with_det + (parts + 1) * job.with_slogdet), real),
        ]
        time = tuning.pack_nanoseconds(Call("det", a.dtype, (), {"n": n}, 0, 1, 1, 0), 0) / 2
        return [*results, write_call(steps, job, batch, [a], results, time)]

    def _as_definite(self, a: Value) -> list[Value]:
        """Return the marks of native/fused/definite.hpp, and then the same as `_with_pivoting`."""
        steps, job, n = self._steps, self._job, self._order
        batch, real, is_complex = a.shape[:-2], real_of(a.dtype), parts_of(a.dtype) == 2
        matrix, inverses, det = (steps.new(batch + x, a.dtype) for x in ((n, n), (n,), ()))
        one, log, marks = steps.constant(1, real), steps.new(batch, real), steps.new(batch, "bool")
        sign = steps.new(batch, a.dtype) if is_complex else one
        results = [matrix, inverses, det, *[sign] * is_complex, log, marks]
        arguments = n, job.with_det or job.with_slogdet
        steps.write("factor_definite", a.dtype, math.prod(batch), results, [a], arguments=arguments)

        def stacked(shape: tuple[int, ...], columns: list[Value]) -> Value:
            """Each part of a complex number is a column."""
            empty = np.empty((*shape, 0), np.int32)
            labels = np.concatenate([empty, *(x.broadcast(shape).labels for x in columns)], -1)
            return Value(labels[..., None], real)

        places = [steps.constant(np.arange(n), real)] * (1 + job.adjoint)
        matrices = matrix, stacked(inverses.shape, [inverses, one, *places])
        return [
            marks,
            *(x.at(..., slice(n * job.nrhs), _ALL) for x in matrices),
            stacked(batch, [det] * job.with_det + [sign, log] * job.with_slogdet),
            steps.constant(0, "int32"),
        ]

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
        steps, marks, a = self._steps, self._is_definite, self._a

        def general() -> list[Value]:
            x = self._substitute(steps.constant(np.eye(self._order), a.dtype), False, False)
            return [permuted_rows(steps, x.swapped(), self._rows.at(..., -1)).swapped()]

        def definite(marks: Value) -> list[Value]:
            x, factors = steps.new(a.shape, a.dtype), [self._matrix, self._inverses]
            steps.write(
                "invert_definite",
                a.dtype,
                marks.labels.size,
                [x],
                factors,
                arguments=(self._order,),
            )
            return [marks, x]

        if marks is None or parts_of(a.dtype) == 2:
            return general()[0]
        return either(steps, partial(definite, marks), general)[1]

    def _solve(self, b: Value, transposes: bool, conjugates: bool) -> Value:
        def permuted(x: Value, column: int) -> Value:
            return permuted_rows(self._steps, x, self._rows.at(..., column))

        if transposes:
            return permuted(self._substitute(b, True, conjugates), -1)
        return self._substitute(permuted(b, parts_of(b.dtype) + 1), False, conjugates)

    def _substitute(self, b: Value, transposes: bool, conjugates: bool) -> Value:
        """Solve with L and then with U, or with their transposes in the other order."""
        steps, scales = self._steps, self._rows.at(..., parts_of(b.dtype))
        matrix = Factor(self._matrix.swapped() if transposes else self._matrix, False, conjugates)
        inverses = apply(steps, "conj", self._inverses) if conjugates else self._inverses

        def divide(x: Value, i: int) -> Value:
            divisor = inverses.at(..., i, None), scales.at(..., i, None)
            return instruction(steps, "divide_prepared", b.dtype, b.dtype, x, *divisor)

        for is_forward in (True, False):
            b = substituted(
                steps, matrix, b, is_forward, divide if is_forward == transposes else None
            )
        return b
