"""A X + X B = Q, and the discrete form X - A X B = Q, by the method of Bartels and Stewart.

A derivative solves the same equation, or that of the adjoints, with the Schur forms that are known.
So it divides by no gap between the eigenvalues of one matrix.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...arrays import adjoint, is_complex, taxicab
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...fallback.host_triangular import discrete_pivots
from ...operation import Composite, Output, Primitive
from ...plan.runners import nan_where_failed
from ...shapes import Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from ..matmul import exact_product
from .balancing import balanced, balanced_beside, shifted
from .form import ByForms, Form, cores_of_form, from_units, in_units, product, values_and_noise
from .shortcuts import with_iteration, with_lapack

_SINGULAR = "gives a singular {}, to within rounding. Shift or scale a."
# SciPy solves a discrete equation as one linear system up to this order, which keeps more digits in
# mixed units, and above it by Cayley's transform, which keeps more near the unit circle. A step of
# iterative refinement does as well.
_LARGEST_ALWAYS_REFINED, _LARGEST_REFINED_PIVOT = 9, 1 / 8
# Of X, beyond Q over the least pivot. A matrix so far from normal would magnify the residual's own
# rounding more than it does the errors of its Schur form.
_LARGEST_REFINED_GROWTH = 32
_WHOLE = {"axis": (-2, -1), "keepdims": True}

# The discrete routine also takes a shift d, and solves X - (R + d I) X (S + d I) = C.
_SYLVESTER, _STEIN = (
    Primitive(
        name,
        Cores(("mm", "nn", "mn", *shift)),
        lambda backend, *operands: backend.routines.triangular_sylvester(*operands),
        promoted_operands=4,
        outputs=(Output("mn"),),
    )
    for name, shift in (("triangular_sylvester", ()), ("triangular_stein", ("11",)))
)


def _solved(backend: Backend, q: Array, left: Form, right: Form, *shift: Array) -> Outcome:
    xp, units = backend.xp, (left.units, right.units)
    y = product(backend, adjoint(xp, left.z), in_units(q, *units), right.z)
    (y,), codes = backend.run(_STEIN if shift else _SYLVESTER, left.t, right.t, y, *shift)
    x = product(backend, left.z, y, adjoint(xp, right.z))
    return (from_units(x if is_complex(xp, q) else xp.real(x), *units),), codes


def _values_and_noise(xp: Any, form: Form) -> tuple[Array, Array]:
    return values_and_noise(xp, in_units(form.a, form.units, form.units), form.t, form.z)


def _checked(backend: Backend, solved: Outcome, sizes: Array, noise: Array) -> Outcome:
    """The triangular routine cannot tell a small pivot from one that has cancelled."""
    xp, ((x,), codes) = backend.xp, solved
    own = xp.astype(xp.broadcast_to(xp.any(sizes < noise, axis=(-2, -1)), x.shape[:-2]), xp.int32)
    return (nan_where_failed(backend, x, own),), own if codes is None else own | codes


def _continuous(backend: Backend, q: Array, left: Form, second: Form | None = None) -> Outcome:
    """B is A^H, unless a second form has B itself beside the units, T and Z of B^T."""
    xp, (rows, of_rows) = backend.xp, _values_and_noise(backend.xp, left)
    if second:
        right = second._replace(a=second.a.mT).transposed(xp)
        columns, of_columns = _values_and_noise(xp, right)
    else:
        right, columns, of_columns = left.adjoint(xp), xp.conj(rows), of_rows
    sizes = taxicab(xp, rows.mT + columns)
    return _checked(backend, _solved(backend, q, left, right), sizes, of_rows.mT + of_columns)


def _discrete(backend: Backend, q: Array, left: Form) -> Outcome:
    """B is A^H, and T is that of the `shifted` A."""
    xp, (e, d) = backend.xp, shifted(backend.xp, left.a)
    values, noise = _values_and_noise(xp, left._replace(a=e))
    sizes = taxicab(xp, discrete_pivots(values.mT, xp.conj(values), d))
    noise, right = noise.mT * taxicab(xp, values + d), left.adjoint(xp)
    (x,), codes = _solved(backend, q, left, right, d)
    is_small, least = q.shape[-1] <= _LARGEST_ALWAYS_REFINED, xp.min(sizes, **_WHOLE)
    of_x, of_q = (
        xp.max(taxicab(xp, in_units(y, left.units, right.units)), **_WHOLE) for y in (x, q)
    )
    gains = (least < _LARGEST_REFINED_PIVOT) & (of_x * least < of_q * _LARGEST_REFINED_GROWTH)
    if is_small or backend.may_hold(gains):
        w = exact_product(backend, x, adjoint(xp, e))
        residual = q - (1 - d * d) * x + d * w + exact_product(backend, e, d * x + w)
        (correction,), _ = _solved(backend, residual, left, right, d)
        x = x + correction if is_small else xp.where(gains, x + correction, x)
    return _checked(backend, ((x,), codes), sizes, noise + noise.mT)


def _forms(arrays: Sequence[Array]) -> list[Form]:
    return [Form(*arrays[k : k + 4]) for k in range(0, len(arrays), 4)]


def _with_forms(name: str, method: Callable[..., Outcome], *cores: str) -> Composite:
    """Return a composite of Q and a `Form` for each of these cores."""
    discrete, of_forms = method is _discrete, [x for core in cores for x in cores_of_form(core)]

    def portable(backend: Backend, q: Array, *arrays: Array) -> Outcome:
        if any(0 in x.shape for x in (q, *arrays)):
            return (product(backend, arrays[0], q, arrays[-4]),), None
        return method(backend, q, *_forms(arrays))

    def jvp(on: Algebra, at: Point, dq: Array, da: Array, *others: Array) -> Derivatives:
        (x,), a, is_paired = at.results, at.operands[1], len(cores) == 2
        b, db = (at.operands[5], others[3]) if is_paired else (on.adjoint(a), on.adjoint(da))
        if at.wanted[1]:
            dq = dq + on.product(da, x, b) if discrete else dq - on.product(da, x)
        if at.wanted[5 if is_paired else 1]:
            dq = dq + on.product(a, x, db) if discrete else dq - on.product(x, db)
        return on.run(at.operation, dq, *at.operands.values())

    def vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
        (x,), arrays, is_paired = at.results, [*at.operands.values()], len(cores) == 2
        adjoints = [form.adjoint(on.xp) for form in _forms(arrays)]
        (gq,) = on.run(at.operation, gx, *(y for form in adjoints for y in form))
        ga = gb = None
        if at.wanted[1]:
            ga = on.product(gq, on.adjoint(on.product(x, adjoints[0].a) if discrete else -x))
        if at.wanted[5 if is_paired else 1]:
            gb = on.product(on.adjoint(on.product(arrays[0], x) if discrete else -x), gq)
        if is_paired:
            return gq, ga, None, None, None, gb
        return gq, None if ga is None else ga + on.adjoint(gb)

    return Composite(
        f"{name}_with_forms",
        Cores((result := cores[0][0] + cores[-1][0], *of_forms)),
        portable,
        bad_pivot="has no derivative, since its Sylvester operator is singular.",
        promoted_operands=1,
        unpromoted="factors",
        outputs=(Output(result),),
        derivative=Derivative(jvp, vjp, saves_operands=tuple(range(1, 1 + len(of_forms)))),
    )


WITH_FORMS = _with_forms("sylvester", _continuous, "mm", "nn")


def _balance_both(backend: Backend, a: Array, b: Array) -> Outcome:
    """B^T has the units of X's columns, as A has those of its rows, so it is what we decompose."""
    (of_a, _), ((b, units), _) = balanced_beside(backend, a, b), balanced_beside(backend, b, a)
    return (*of_a, b.mT, 1 / units), None


def _sylvester(backend: Backend, a: Array, b: Array, q: Array, *forms: Array) -> Outcome:
    return backend.run(WITH_FORMS, q, a, *forms[:3], b, *forms[3:])


def _lyapunov(name: str, method: Callable[..., Outcome]) -> ByForms:
    first, last = partial(balanced, discrete=method is _discrete), _with_forms(name, method, "nn")
    return ByForms(first, lambda backend, a, q, *form: backend.run(last, q, a, *form))


def _declare(
    name: str, shapes: Cores, portable: ByForms, cause: str, routine: str, **limits: Any
) -> Composite:
    careful = Composite(
        name, shapes, portable, bad_pivot=_SINGULAR.format(cause), promoted_operands=3
    )
    return with_iteration(with_lapack(careful, routine), f"smith_{routine}", **limits)


_LYAPUNOV = Cores(("nn", "nn"), names=("a", "q"))
SOLVE_SYLVESTER = _declare(
    "solve_sylvester",
    Cores(("mm", "nn", "mn"), names=("a", "b", "q")),
    ByForms(_balance_both, _sylvester),
    "Sylvester operator: a and -b share an eigenvalue",
    "sylvester",
)
SOLVE_CONTINUOUS_LYAPUNOV = _declare(
    "solve_continuous_lyapunov",
    _LYAPUNOV,
    _lyapunov("lyapunov", _continuous),
    "Lyapunov operator: an eigenvalue of a plus the conjugate of one is zero",
    "lyapunov",
)
SOLVE_DISCRETE_LYAPUNOV = _declare(
    "solve_discrete_lyapunov",
    _LYAPUNOV,
    _lyapunov("stein", _discrete),
    "Lyapunov operator: an eigenvalue of a times the conjugate of one is 1",
    "stein",
    largest_whole=16,  # Two more launches would add 13 % to its short iteration at 20000x16x16.
)
