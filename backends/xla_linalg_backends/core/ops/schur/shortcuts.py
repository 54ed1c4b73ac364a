"""Tries a quick method on each matrix, and leaves those that it declines to the careful one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import call

import numpy as np

from ...arrays import device_of, overwrite_marked
from ...backend import Backend
from ...dtypes import complex_of
from ...operation import Composite, Decomposition, Output, Primitive
from ...plan.call import SAME_BITS_UP_TO
from ...shapes import Cores, Problem
from ...types import Array, Layout, Outcome, Route, Runner, Select, Shape
from ..lu.factors import LARGEST_FUSED
from .form import (
    LARGEST_IN_ONE_KERNEL,
    SCHUR,
    SCHUR_WHERE_MARKED,
    ByForms,
    coefficients,
    cores_of_form,
)

_LEAST_ORDER = 3  # Below it, the Schur form needs no sweeps.
# For so few matrices LAPACK is as quick as a pack, and an iteration that declines is a net loss.
_FEW = 4
# SciPy's loop for sqrtm is in C, so LAPACK takes more of those, unless they are of middling order.
_FEW_ROOTS, _MIDDLING = 7, range(5, SAME_BITS_UP_TO + 1)
# From this order LAPACK also takes so many small equations. SciPy has more digits below it.
_LEAST_PAIRED_ORDER, _PAIR = 10, 2
# The batch times n^3. Up to this, the Python between two calls would cost more than either.
_BRIEF, _BRIEF_TRIANGLES = 2**15, 2**11


def with_iteration(
    careful: Composite,
    routine: str,
    dtype: Callable[[str], str] = str,
    largest_whole: int = LARGEST_IN_ONE_KERNEL,
    triangular: Primitive | None = None,
) -> Composite:
    """Return a composite that starts with a routine of kernels/eig/iterations.hpp where it can.

    On a GPU, one kernel takes what that declines up to the order `largest_whole`.
    """
    output = Output(careful.cores[-1], dtype)
    shortcut = _IterationFirst(careful, output, routine, largest_whole)
    general = replace(careful, shortcut=shortcut, outputs=(output,))
    return replace(general, shortcut=_TrianglesFirst(general, careful, triangular))


def with_lapack(careful: Composite, routine: str, dtype: Callable[[str], str] = str) -> Composite:
    """The same for one of cpu/native/lapack/schur_functions.hpp."""
    output = Output(careful.cores[-1], dtype)
    return replace(careful, shortcut=_ByLapack(careful, output, routine))


def _where_declined(
    name: str, steps: Decomposition, cores: Sequence[str], *quick: str
) -> Composite:
    """Return a composite that also takes the quick method's result, if any, and then its codes.

    Problems without a code keep that result, or get zeros. A generated kernel skips their steps.
    """

    def portable(backend: Backend, *arrays: Array) -> Outcome:
        xp, declined = backend.xp, arrays[-1] != 0
        outputs, codes = steps(backend, *arrays[: len(cores)])
        codes = codes() if callable(codes) else codes
        others = xp.astype(arrays[-2], outputs[0].dtype) if quick else 0
        outputs = [xp.where(declined[..., None, None], y, others) for y in outputs]
        return outputs, None if codes is None else xp.where(declined, codes, 0)

    shapes, name = Cores((*cores, *quick, "")), f"{name}_where_declined"
    return Composite(name, shapes, portable, promoted_operands=1, unpromoted="factors")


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
    return max(coefficients(layouts), key=lambda x: (x.shape[-1], _distinct(x)))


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
    if not isinstance(route, Route) or route.name == f"{backend.name}:schur":  # It is on the host.
        return None
    return route


def _is_readable(backend: Backend, x: Layout) -> bool:
    return x.device == "cpu" and not backend.is_lazy


def _few(name: str, order: int) -> int:
    """Return the longest batch that would leave too many of a pack's lanes idle."""
    if name == "sqrtm":
        return _FEW if order in _MIDDLING else _FEW_ROOTS
    if order > SAME_BITS_UP_TO:
        return _FEW
    return _PAIR if name != "logm" and order >= _LEAST_PAIRED_ORDER else 0


def _triangle_test(shape: Shape) -> Callable[[Array], int]:
    """The test gives 1 for upper triangles, -1 for lower, or 0. Two entries settle most batches."""
    first, (rows, columns) = (0,) * (len(shape) - 2), np.tril_indices(shape[-1], -1)
    sides = (1, (*first, -1, 0), (..., rows, columns)), (-1, (*first, 0, -1), (..., columns, rows))
    return lambda x: next((k for k, corner, side in sides if not (x[corner] or x[side].any())), 0)


class _TrianglesFirst:
    """LAPACK finds the Schur form of a triangular coefficient at once, unlike our kernel.

    Small triangles go to the `triangular` kernel, which gives them their bits in any batch.
    """

    def __init__(
        self, general: Composite, careful: Composite, triangular: Primitive | None
    ) -> None:
        assert general.shortcut
        assert isinstance(careful.shortcut, _ByLapack)
        self._general, self._whole, self._triangular = general, careful.shortcut.whole, triangular
        self.traced, self._planned = general.shortcut.traced, general.shortcut.planned

    def _for_triangles(
        self, backend: Backend, problem: Problem, layouts: Sequence[Layout]
    ) -> Callable[..., Outcome | None] | None:
        a, triangular, xp = _largest(layouts), self._triangular, backend.xp
        if a.shape[-1] > SAME_BITS_UP_TO:
            suits = _may_pay(problem, layouts) and _kernel(backend, self._whole, layouts)
            return (lambda _, *xs: backend.run(self._whole, *xs)) if suits else None
        t = a.as_dense(a.shape, complex_of(a.dtype))
        is_long = math.prod(a.shape) * a.shape[-1] > _BRIEF_TRIANGLES
        if not (is_long and triangular and _kernel(backend, triangular, [t])):
            return None
        dtype = backend.dtype(t.dtype)

        def upright(side: int, x: Array) -> Array:
            """The Schur form reverses a lower triangle too, so the bits are the same."""
            return x if side > 0 else xp.flip(x, axis=(-2, -1))

        def run(side: int, x: Array) -> Outcome | None:
            """Only the other route judges a zero eigenvalue, and names the cause of a failure."""
            if not x.diagonal(0, -2, -1).all():
                return None
            if side < 0 and not x.diagonal(-1, -2, -1).all():  # It may be ordered in other ways.
                return None
            (y,), codes = backend.run(triangular, xp.astype(upright(side, x), dtype, copy=False))
            failed = codes is not None and codes.any()
            return None if failed else ((backend.finish(upright(side, y)),), None)

        return run

    def planned(
        self, backend: Backend, composite: Composite, problem: Problem, layouts: Sequence[Layout]
    ) -> Route | Decomposition | None:
        quick = _is_readable(backend, layouts[0]) and self._for_triangles(backend, problem, layouts)
        if not quick:
            return self._planned(backend, self._general, problem, layouts)
        usual = backend.planner.select(self._general, problem, layouts, ())
        if isinstance(usual, Route) and usual.name.startswith("lapack:"):
            return usual
        tests = [_triangle_test(x.shape) for x in coefficients(layouts)]

        def attempt(arrays: Sequence[Array]) -> Outcome | None:
            sides = [*map(call, tests, arrays)]
            return quick(sides[0], *map(backend.adopt, arrays)) if all(sides) else None

        def prepare(route: Route) -> Runner:
            run = route.prepare()
            return lambda arrays, with_codes: attempt(arrays) or run(arrays, with_codes)

        if isinstance(usual, Route):
            return usual._replace(prepare=partial(prepare, usual))
        return lambda on, *xs: (on.can_read(xs[0]) and attempt(xs)) or usual(on, *xs)


class _IterationFirst:
    """The quick primitive's codes mark the matrices that it declines."""

    def __init__(
        self, careful: Composite, output: Output, routine: str, largest_whole: int
    ) -> None:
        self._careful, self._output, cores = careful, output, careful.cores
        self._largest_whole = largest_whole
        self._quick = Primitive(
            routine, Cores(cores), _decline_all, promoted_operands=3, outputs=(Output(output.core),)
        )
        name, stages, of_matrices = careful.name, careful.portable, coefficients(cores)
        assert isinstance(stages, ByForms)
        self._rest = _where_declined(name, stages, cores, output.core)
        self._balance = _where_declined(f"{name}_balancing", stages.balance, of_matrices)
        cores += tuple(x for core in of_matrices for x in cores_of_form(core)[1:])
        self._finish = _where_declined(f"{name}_with_forms", stages.finish, cores, output.core)

    def _run(self, backend: Backend, *operands: Array) -> Outcome:
        xp, ((x,), codes) = backend.xp, backend.run(self._quick, *operands)
        if codes is not None and not backend.can_read(x):
            return backend.run(self._rest, *operands, x, codes)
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

    def traced(self, problem: Problem, layouts: Sequence[Layout]) -> Decomposition | None:
        fits = max(problem.sizes.values()) <= LARGEST_FUSED
        return self._run if fits and _may_pay(problem, layouts) else None

    def planned(
        self, backend: Backend, composite: Composite, problem: Problem, layouts: Sequence[Layout]
    ) -> Route | Decomposition | None:
        first, rest, other = layouts[0], self._rest, self._careful.shortcut
        order, count = _largest(layouts).shape[-1], math.prod(problem.batch)
        otherwise = other.planned(backend, composite, problem, layouts) if other else None
        if not (_may_pay(problem, layouts) and _kernel(backend, self._quick, layouts)):
            return otherwise
        if isinstance(otherwise, Route) and count <= _few(composite.name, order):
            return otherwise
        if _is_readable(backend, first):
            is_brief = order <= SAME_BITS_UP_TO and count * order**3 <= _BRIEF
            return (
                is_brief and backend.planner.whole(composite, problem, layouts, ())
            ) or self._run
        marked = _largest(layouts), first.as_dense((*problem.batch, 1), "int32")
        stages = self._by_stages if _kernel(backend, SCHUR_WHERE_MARKED, marked) else None
        if stages and order > self._largest_whole:
            return stages
        x = first.as_dense(problem.shape(self._output.core), first.dtype)
        every = *layouts, x, first.as_dense(problem.batch, "int32")
        is_whole = backend.planner.whole(rest, rest.shapes([y.shape for y in every], ()), every, ())
        return self._run if is_whole else stages or otherwise

    def _by_stages(self, backend: Backend, *operands: Array) -> Outcome:
        """Each is a kernel that skips the problems which the iteration has solved."""
        (x,), codes = backend.run(self._quick, *operands)
        assert codes is not None
        return ByForms(
            lambda backend, *arrays: backend.run(self._balance, *arrays, codes),
            lambda backend, *arrays: backend.run(self._finish, *arrays, x, codes),
            codes[..., None],
        )(backend, *operands)


class _ByLapack:
    """The matrices that its primitive declines take the composite's own steps."""

    def __init__(self, careful: Composite, output: Output, routine: str) -> None:
        self.whole = Primitive(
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
        if not _is_readable(backend, largest) or any(0 in x.shape for x in layouts):
            return None
        order = largest.shape[-1]
        suits = math.prod(problem.batch) <= _few(composite.name, order)
        if order > SAME_BITS_UP_TO:
            suits = _may_pay(problem, layouts) and (suits or not _kernel(backend, SCHUR, [largest]))
        elif composite.shortcut is self:  # These are the few that an iteration has left of many.
            return None
        return _kernel(backend, self.whole, layouts) if suits else None
