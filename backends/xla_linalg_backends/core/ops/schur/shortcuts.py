"""Tries a quick method on each matrix, and leaves those that it declines to the careful one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...arrays import device_of, overwrite_marked
from ...backend import Backend
from ...operation import Composite, Decomposition, Operation, Output, Primitive
from ...plan.call import SAME_BITS_UP_TO
from ...shapes import Cores, Problem
from ...types import Array, Layout, Outcome, Route, Select
from ..lu.factors import LARGEST_FUSED
from .form import SCHUR

_LEAST_ORDER = 3  # Below it, the Schur form needs no sweeps.
# For so few matrices LAPACK is as quick as a pack, and an iteration that declines is a net loss.
_FEW = 2
# The batch times n^3. Up to this, the Python between two calls would cost more than either.
_BRIEF = 2**15
# Two forms in one kernel leave room for few warps. On an H200, Sylvester equations that need them
# take 3865 us so for 20000x16x16, and 24071 for 10000x32x32. By parts they take 1902 and 7238.
_LARGEST_WITH_TWO_FORMS = 12
_LARGEST_WITH_ONE_FORM = 16  # logm takes 1540 us to 1697 by parts there, and 6195 to 5029 at 32.


def with_iteration(
    careful: Composite, routine: str, dtype: Callable[[str], str] = str, takes_marks: bool = False
) -> Composite:
    """Return a composite that starts with a routine of kernels/eig/iterations.hpp where it can.

    If it `takes_marks` as a last argument, the careful decomposition skips the other problems.
    """
    output = Output(careful.cores[-1], dtype)
    shortcut = _IterationFirst(careful, output, routine, takes_marks)
    return replace(careful, shortcut=shortcut, outputs=(output,))


def with_lapack(careful: Composite, routine: str, dtype: Callable[[str], str] = str) -> Composite:
    """The same for one of cpu/native/lapack/schur_functions.hpp."""
    output = Output(careful.cores[-1], dtype)
    return replace(careful, shortcut=_ByLapack(careful, output, routine))


def where_marked(operation: Operation) -> Composite:
    """Return a composite with a mark for each problem as its last operand. The others get zeros."""
    count = len(operation.cores)

    def portable(backend: Backend, *arguments: Array) -> Outcome:
        xp, marks = backend.xp, arguments[count]
        outputs, codes = backend.run(operation, *arguments[:count], options=arguments[count + 1 :])
        outputs = [xp.where(marks[..., None, None], y, 0) for y in outputs]
        return outputs, None if codes is None else xp.where(marks, codes, 0)

    shapes = Cores((*operation.cores, ""))
    return Composite(f"{operation.name}_where_marked", shapes, portable, promoted_operands=count)


def _decline_all(backend: Backend, *operands: Array) -> Outcome:
    """No library has these iterations."""
    xp, last = backend.xp, operands[-1]
    batch = tuple(xp.broadcast_shapes(*(x.shape[:-2] for x in operands)))
    codes = xp.ones(batch, dtype=xp.int32, device=device_of(last))
    return (xp.broadcast_to(last, (*batch, *last.shape[-2:])),), codes


def _distinct(x: Layout) -> int:
    return math.prod(x.distinct_shape(2)[:-2])


def _largest(layouts: Sequence[Layout]) -> Layout:
    """Return the coefficient whose Schur forms would cost the most."""
    return max(layouts[:-1] or layouts, key=lambda x: (x.shape[-1], _distinct(x)))


def _may_pay(problem: Problem, layouts: Sequence[Layout]) -> bool:
    """One Schur form of a large matrix that the batch shares is cheaper than either method."""
    largest = _largest(layouts)
    if largest.shape[-1] < _LEAST_ORDER or any(0 in x.shape for x in layouts):
        return False
    is_shared = _distinct(largest) < math.prod(problem.batch)
    return not is_shared or largest.shape[-1] <= SAME_BITS_UP_TO


def _kernel(backend: Backend, primitive: Primitive, layouts: Sequence[Layout]) -> Route | None:
    kernels = backend.kernels(layouts[0].device)
    if isinstance(kernels, str):
        return None
    problem = primitive.shapes([x.shape for x in layouts], ())
    route = kernels.route(backend, primitive, problem, layouts, ())
    return route if isinstance(route, Route) else None


def _is_readable(backend: Backend, x: Layout) -> bool:
    return x.device == "cpu" and not backend.is_lazy


class _IterationFirst:
    """The quick primitive's codes mark the matrices that it declines."""

    def __init__(self, careful: Composite, output: Output, routine: str, takes_marks: bool) -> None:
        self._careful, self._output, cores = careful, output, careful.cores
        self._takes_marks = takes_marks
        self._quick = Primitive(
            routine, Cores(cores), _decline_all, promoted_operands=3, outputs=(Output(output.core),)
        )
        # As a generated kernel, it skips the Schur form where no matrix in lockstep has a code.
        self._where_declined = Composite(
            f"{careful.name}_where_declined",
            Cores((output.core, *cores, "")),
            self._chosen,
            promoted_operands=1 + len(cores),
        )

    def _run(self, backend: Backend, *operands: Array) -> Outcome:
        xp, ((x,), codes) = backend.xp, backend.run(self._quick, *operands)
        if codes is not None and not backend.can_read(x):
            return backend.run(self._where_declined, x, *operands, codes)
        if codes is not None and codes.all():  # What the batch shares then stays shared.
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

    def traced(self, problem: Problem, layouts: Sequence[Layout]) -> Decomposition | None:
        fits = max(problem.sizes.values()) <= LARGEST_FUSED
        return self._run if fits and _may_pay(problem, layouts) else None

    def planned(
        self, backend: Backend, composite: Composite, problem: Problem, layouts: Sequence[Layout]
    ) -> Route | Decomposition | None:
        first, rest, other = layouts[0], self._where_declined, self._careful.shortcut
        order, count = _largest(layouts).shape[-1], math.prod(problem.batch)
        otherwise = other.planned(backend, composite, problem, layouts) if other else None
        if not (_may_pay(problem, layouts) and _kernel(backend, self._quick, layouts)):
            return otherwise
        if isinstance(otherwise, Route) and count <= _FEW:
            return otherwise
        if _is_readable(backend, first):
            is_brief = order <= SAME_BITS_UP_TO and count * order**3 <= _BRIEF
            return (
                is_brief and backend.planner.whole(composite, problem, layouts, ())
            ) or self._run
        x = first.as_dense(problem.shape(self._output.core), first.dtype)
        layouts = x, *layouts, first.as_dense(problem.batch, "int32")
        problem = rest.shapes([y.shape for y in layouts], ())
        if not backend.planner.whole(rest, problem, layouts, ()):
            return otherwise
        is_crowded = self._takes_marks and order > _LARGEST_WITH_TWO_FORMS
        return self._run_by_parts if is_crowded else self._run

    def _run_by_parts(self, backend: Backend, *operands: Array) -> Outcome:
        (x,), codes = backend.run(self._quick, *operands)
        marks: Array = codes != 0
        (y,), failures = self._careful.portable(backend, *operands, marks)
        return (backend.xp.where(marks[..., None, None], y, x),), failures


class _ByLapack:
    """The matrices that its primitive declines take the composite's own steps."""

    def __init__(self, careful: Composite, output: Output, routine: str) -> None:
        self._other = careful.shortcut
        self._whole = Primitive(
            f"lapack_{routine}",
            careful.shapes,
            careful.portable,
            routine=routine,
            promoted_operands=3,
            outputs=(output,),
        )

    def traced(self, problem: Problem, layouts: Sequence[Layout]) -> None:
        return None

    def planned(
        self, backend: Backend, composite: Composite, problem: Problem, layouts: Sequence[Layout]
    ) -> Route | Decomposition | None:
        """It serves a very few matrices, and where LAPACK would find the Schur form anyway."""
        largest = _largest(layouts)
        if not _is_readable(backend, largest):
            return self._other and self._other.planned(backend, composite, problem, layouts)
        suits = largest.shape[-1] > SAME_BITS_UP_TO and _may_pay(problem, layouts)
        is_few = math.prod(problem.batch) <= _FEW
        suits = suits and (is_few or not _kernel(backend, SCHUR, [largest]))
        return _kernel(backend, self._whole, layouts) if suits else None


class ByParts:
    """A `Shortcut` that keeps a large Schur form out of the kernel of the steps after it."""

    def traced(self, problem: Problem, layouts: Sequence[Layout]) -> None:
        return None

    def planned(
        self, backend: Backend, composite: Composite, problem: Problem, layouts: Sequence[Layout]
    ) -> Decomposition | None:
        is_large = layouts[0].shape[-1] > _LARGEST_WITH_ONE_FORM
        return composite.portable if is_large and layouts[0].device != "cpu" else None
