"""Tries an iteration on each matrix, and leaves to the Schur form only those that it declines."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...arrays import device_of, overwrite_marked
from ...backend import Backend
from ...operation import Composite, Decomposition, Output, Primitive
from ...plan.call import SAME_BITS_UP_TO
from ...shapes import Cores, Problem
from ...types import Array, Layout, Outcome, Route, Select
from ..lu.factors import LARGEST_FUSED

_LEAST_ORDER = 3  # Below it, the Schur form needs no sweeps.


def with_iteration(
    careful: Composite, routine: str, dtype: Callable[[str], str] = str
) -> Composite:
    """Return a composite that starts with a routine of kernels/eig/iterations.hpp where it can."""
    output = Output(careful.cores[-1], dtype)
    return replace(careful, shortcut=_IterationFirst(careful, routine, output), outputs=(output,))


def _decline_all(backend: Backend, *operands: Array) -> Outcome:
    """No library has these iterations."""
    xp, last = backend.xp, operands[-1]
    batch = tuple(xp.broadcast_shapes(*(x.shape[:-2] for x in operands)))
    codes = xp.ones(batch, dtype=xp.int32, device=device_of(last))
    return (xp.broadcast_to(last, (*batch, *last.shape[-2:])),), codes


def _may_pay(problem: Problem, layouts: Sequence[Layout]) -> bool:
    """One Schur form of a large matrix that the batch shares is cheaper than many iterations."""
    largest = max(layouts[:-1] or layouts, key=lambda x: x.shape[-1])
    if largest.shape[-1] < _LEAST_ORDER or any(0 in x.shape for x in layouts):
        return False
    is_shared = math.prod(largest.distinct_shape(2)[:-2]) < math.prod(problem.batch)
    return not is_shared or largest.shape[-1] <= SAME_BITS_UP_TO


class _IterationFirst:
    """A `Shortcut`."""

    def __init__(self, careful: Composite, routine: str, output: Output) -> None:
        self._careful, self._output, cores = careful, output, careful.cores
        self._iteration = Primitive(
            routine, Cores(cores), _decline_all, promoted_operands=3, outputs=(Output(output.core),)
        )
        # As a generated kernel, it skips the Schur form where no matrix in lockstep has a code.
        self._where_declined = Composite(
            f"{careful.name}_where_declined",
            Cores((output.core, *cores, "")),
            self._chosen,
            promoted_operands=1 + len(cores),
        )

    def traced(self, problem: Problem, layouts: Sequence[Layout]) -> Decomposition | None:
        fits = max(problem.sizes.values()) <= LARGEST_FUSED
        return self._run if fits and _may_pay(problem, layouts) else None

    def planned(
        self, backend: Backend, problem: Problem, layouts: Sequence[Layout]
    ) -> Decomposition | None:
        first, rest = layouts[0], self._where_declined
        kernels = backend.kernels(first.device)
        if isinstance(kernels, str) or not _may_pay(problem, layouts):
            return None
        if not isinstance(kernels.route(backend, self._iteration, problem, layouts, ()), Route):
            return None
        if first.device == "cpu" and not backend.is_lazy:
            return self._run
        x = first.as_dense(problem.shape(self._output.core), first.dtype)
        layouts = x, *layouts, first.as_dense(problem.batch, "int32")
        problem = rest.shapes([y.shape for y in layouts], ())
        return self._run if backend.planner.whole(rest, problem, layouts, ()) else None

    def _run(self, backend: Backend, *operands: Array) -> Outcome:
        xp, ((x,), codes) = backend.xp, backend.run(self._iteration, *operands)
        if codes is not None and not backend.can_read(x):
            return backend.run(self._where_declined, x, *operands, codes)
        if codes is not None and xp.all(codes != 0):  # What the batch shares then stays shared.
            return backend.run(self._careful, *operands)

        def again(select: Select) -> Sequence[Array]:
            whole = (xp.broadcast_to(y, (*x.shape[:-2], *y.shape[-2:])) for y in operands)
            (y,), failures = backend.run(self._careful, *map(select, whole))
            return y, 0 if failures is None else failures

        x = backend.convert(x, self._output.dtype(backend.dtype_name(x.dtype)))
        if codes is not None:
            overwrite_marked(xp, codes != 0, (x, codes), again)
        return (x,), codes

    def _chosen(self, backend: Backend, x: Array, *others: Array) -> Outcome:
        xp, operands, declined = backend.xp, others[:-1], others[-1] != 0
        (y,), codes = backend.run(self._careful, *operands)
        y = xp.where(declined[..., None, None], y, xp.astype(x, y.dtype))
        return (y,), None if codes is None else xp.where(declined, codes, 0)
