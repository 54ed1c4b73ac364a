"""A X + X B = Q, and the discrete form X - A X B = Q, by the method of Bartels and Stewart.

A derivative solves the same equation, or that of the adjoints, with the Schur forms that are known.
So it divides by no gap between the eigenvalues of one matrix.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...arrays import adjoint, is_complex, taxicab, without_repeats
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...operation import Composite, Decomposition, Output, Primitive
from ...plan.runners import nan_where_failed
from ...shapes import Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from .balancing import balanced, balanced_beside
from .form import factors_of, factors_of_adjoint, first_failure, product, values_and_noise
from .shortcuts import where_marked, with_iteration, with_lapack

_SINGULAR = "gives a singular {}, to within rounding. Shift or scale a."
# Up to this order SciPy solves a discrete equation as one linear system, which keeps more digits in
# mixed units and near the unit circle. A step of iterative refinement does as well.
_LARGEST_REFINED = 9


def _triangular(discrete: bool, backend: Backend, r: Array, s: Array, c: Array) -> Outcome:
    return backend.routines.triangular_sylvester(r, s, c, discrete)


_SYLVESTER, _STEIN = (
    Primitive(
        name,
        Cores(("mm", "nn", "mn")),
        partial(_triangular, discrete),
        promoted_operands=3,
        outputs=(Output("mn"),),
    )
    for name, discrete in (("triangular_sylvester", False), ("triangular_stein", True))
)


def _solved(backend: Backend, q: Array, *others: Array) -> Outcome:
    r, u, s, v, discrete = others
    y, codes = product(backend, adjoint(backend.xp, u), q, v), None
    if 0 not in y.shape:
        (y,), codes = backend.run(_STEIN if discrete else _SYLVESTER, r, s, y)
    return (product(backend, u, y, adjoint(backend.xp, v)),), codes


def _is_singular(xp: Any, a: Array, b: Array, *others: Array) -> Array:
    """The triangular routine cannot tell a small eigenvalue from one that has cancelled."""
    r, u, s, v, discrete = others
    left, of_left = (y.mT for y in values_and_noise(xp, a, r, u))
    right, of_right = values_and_noise(xp, b, s, v)
    if discrete:
        of_left, of_right = of_left * taxicab(xp, right), of_right * taxicab(xp, left)
    gaps = 1 - left * right if discrete else left + right
    return xp.any(taxicab(xp, gaps) < of_left + of_right, axis=(-2, -1))


def _by_factors(backend: Backend, a: Array, b: Array, q: Array, *others: Array) -> Outcome:
    xp, ((x,), codes) = backend.xp, _solved(backend, q, *others)
    if others[-1] and max(q.shape[-2:]) <= _LARGEST_REFINED:
        (correction,), _ = _solved(backend, q - x + product(backend, a, x, b), *others)
        x = x + correction
    if 0 in x.shape:
        return (x,), codes
    own = xp.astype(xp.broadcast_to(_is_singular(xp, a, b, *others), x.shape[:-2]), xp.int32)
    return (nan_where_failed(backend, x, own),), first_failure(backend, codes, own)


def _jvp(on: Algebra, at: Point, da: Array, db: Array, dq: Array, *_: Array) -> Derivatives:
    (a, b, *factors), (x,), (discrete,) = at.operands.values(), at.results, at.options
    if at.wanted[0]:
        dq = dq + on.product(da, x, b) if discrete else dq - on.product(da, x)
    if at.wanted[1]:
        dq = dq + on.product(a, x, db) if discrete else dq - on.product(x, db)
    return on.run(WITH_FACTORS, a, b, dq, *factors, options=at.options)


def _vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (a, b, r, u, s, v), (x,), (discrete,) = at.operands.values(), at.results, at.options
    factors = *factors_of_adjoint(on.xp, r, u), *factors_of_adjoint(on.xp, s, v)
    (gq,) = on.run(WITH_FACTORS, on.adjoint(a), on.adjoint(b), gx, *factors, options=at.options)
    ga = gb = None
    if at.wanted[0]:
        ga = on.product(gq, on.adjoint(on.product(x, b) if discrete else -x))
    if at.wanted[1]:
        gb = on.product(on.adjoint(on.product(a, x) if discrete else -x), gq)
    return ga, gb, gq


# After A, B and Q come the Schur forms and vectors of A and of B, which only serve the computation.
WITH_FACTORS = Composite(
    "sylvester_with_factors",
    Cores(("mm", "nn", "mn", "mm", "mm", "nn", "nn")),
    _by_factors,
    bad_pivot="has no derivative, since its Sylvester operator is singular.",
    promoted_operands=7,
    outputs=(Output("mn"),),
    derivative=Derivative(
        _jvp, _vjp, options={"discrete": bool}, saves_operands=(0, 1, 3, 4, 5, 6)
    ),
)


def _like(backend: Backend, x: Array, q: Array) -> Array:
    return x if is_complex(backend.xp, q) else backend.xp.real(x)


def _factors_on_the_right(backend: Backend, b: Array) -> tuple[Sequence[Array], Array | None]:
    """B^H has the units of X's columns, as A has those of its rows, so it is what we decompose."""
    xp, distinct = backend.xp, without_repeats(backend, b, core_rank=2)
    factors, codes = factors_of(backend, adjoint(xp, distinct))
    return factors_of_adjoint(xp, *factors), codes


_MARKED_WITH_FACTORS = where_marked(WITH_FACTORS)


def _sylvester(backend: Backend, a: Array, b: Array, q: Array, marks: Array = None) -> Outcome:
    """Given `marks`, it solves only the equations that have one."""
    (a, of_rows), (b, of_columns) = balanced_beside(backend, a, b), balanced_beside(backend, b, a)
    q = q * (of_columns.mT / of_rows)
    if marks is not None:  # The Schur form of zeros takes no sweeps.
        a, b = (backend.xp.where(marks[..., None, None], y, 0) for y in (a, b))
    (of_a, a_codes), (of_b, b_codes) = factors_of(backend, a), _factors_on_the_right(backend, b)
    last, others = (WITH_FACTORS, ()) if marks is None else (_MARKED_WITH_FACTORS, (marks,))
    (x,), codes = backend.run(last, a, b, q, *of_a, *of_b, *others, options=(False,))

    def all_codes() -> Array | None:
        """They count from the order of b."""
        shift = b.shape[-1] - a.shape[-1]
        own = a_codes if a_codes is None else backend.xp.where(a_codes != 0, a_codes + shift, 0)
        return first_failure(backend, own, first_failure(backend, b_codes, codes))

    return (_like(backend, x, q) * (of_rows / of_columns.mT),), all_codes


def _lyapunov(discrete: bool, backend: Backend, a: Array, q: Array) -> Outcome:
    a, units = balanced(backend, a, harmless=1.0 if discrete else 0.0)
    q = q / (units * units.mT)
    of_a, a_codes = factors_of(backend, a)
    operands = a, adjoint(backend.xp, a), q, *of_a, *factors_of_adjoint(backend.xp, *of_a)
    (x,), codes = backend.run(WITH_FACTORS, *operands, options=(discrete,))
    x = _like(backend, x, q) * (units * units.mT)
    return (x,), partial(first_failure, backend, a_codes, codes)


def _declare(
    name: str, shapes: Cores, portable: Decomposition, cause: str, routine: str
) -> Composite:
    careful = Composite(
        name, shapes, portable, bad_pivot=_SINGULAR.format(cause), promoted_operands=3
    )
    iteration, takes_marks = f"smith_{routine}", portable is _sylvester
    return with_iteration(with_lapack(careful, routine), iteration, takes_marks=takes_marks)


_LYAPUNOV = Cores(("nn", "nn"), names=("a", "q"))
SOLVE_SYLVESTER = _declare(
    "solve_sylvester",
    Cores(("mm", "nn", "mn"), names=("a", "b", "q")),
    _sylvester,
    "Sylvester operator: a and -b share an eigenvalue",
    "sylvester",
)
SOLVE_CONTINUOUS_LYAPUNOV = _declare(
    "solve_continuous_lyapunov",
    _LYAPUNOV,
    partial(_lyapunov, False),
    "Lyapunov operator: an eigenvalue of a plus the conjugate of one is zero",
    "lyapunov",
)
SOLVE_DISCRETE_LYAPUNOV = _declare(
    "solve_discrete_lyapunov",
    _LYAPUNOV,
    partial(_lyapunov, True),
    "Lyapunov operator: an eigenvalue of a times the conjugate of one is 1",
    "stein",
)
