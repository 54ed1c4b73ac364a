"""Solves with triangular matrices, alone or as the factors of LU and Cholesky."""

from collections.abc import Callable
from functools import partial

from .. import arrays
from ..backend import Backend
from ..errors import bad_exchange
from ..fallback.folding import folded
from ..fallback.pivots import first_zero
from ..fallback.screening import Read, screened
from ..operation import Output, Primitive
from ..shapes import Cores
from ..types import Array, Outcome

SINGULAR = "is singular (pivot {} is zero). Add a small multiple of the identity, or use pinv."


def _checked(backend: Backend, solve: Callable[[Array], Array], a: Array, read: Read) -> Outcome:
    def routine(clean: Array) -> Outcome:
        unit = read in ("below", "above")
        return (solve(clean),), None if unit else first_zero(backend, clean)

    return screened(backend, routine, a, read)


def _solve_triangular(
    backend: Backend, a: Array, b: Array, upper: bool, unit: bool, adjoint: bool
) -> Outcome:
    def routine(a: Array, b: Array) -> Outcome:
        solve = partial(backend.factors.solve_triangular, b=b, upper=upper != adjoint, unit=unit)
        parts: tuple[Read, Read] = ("below", "above") if unit else ("lower", "upper")
        a = arrays.adjoint(backend.xp, a) if adjoint else a
        return _checked(backend, solve, a, parts[upper != adjoint])

    return folded(backend, routine, a, b)


def _cholesky_solve(backend: Backend, factor: Array, b: Array, upper: bool) -> Outcome:
    adjoint, solve = partial(arrays.adjoint, backend.xp), backend.factors.solve_triangular

    def routine(factor: Array, b: Array) -> Outcome:
        def both(lower: Array) -> Array:
            halfway = solve(lower, b, upper=False, unit=False)
            return solve(adjoint(lower), halfway, upper=True, unit=False)

        return _checked(backend, both, adjoint(factor) if upper else factor, "lower")

    return folded(backend, routine, factor, b)


def _lu_solve(backend: Backend, lu: Array, b: Array, pivots: Array, adjoint: bool) -> Outcome:
    xp, n = backend.xp, lu.shape[-1]

    def routine(lu: Array, b: Array, pivots: Array) -> Outcome:
        unmoved = xp.arange(1, n + 1, dtype=xp.int32, device=lu.device)
        safe = xp.where((pivots >= unmoved) & (pivots <= n), pivots, unmoved)
        solve = partial(backend.factors.lu_solve, pivots=safe, b=b, adjoint=adjoint)
        outputs, codes = _checked(backend, solve, lu, "all")
        return outputs, xp.where(xp.all(safe == pivots, axis=-1), codes, bad_exchange(n))

    return folded(backend, routine, lu, b, pivots)


def _declare(name: str, portable: Callable[..., Outcome], **cores: str) -> Primitive:
    return Primitive(
        name,
        Cores(tuple(cores.values()), optional="k", names=tuple(cores)),
        portable,
        bad_pivot=SINGULAR,
        unpromoted="pivots",
        routine=name,
        outputs=(Output("nk"),),
    )


SOLVE_TRIANGULAR = _declare("solve_triangular", _solve_triangular, a="nn", b="nk")
CHOLESKY_SOLVE = _declare("cholesky_solve", _cholesky_solve, factor="nn", b="nk")
LU_SOLVE = _declare("lu_solve", _lu_solve, lu="nn", b="nk", pivots="n")
