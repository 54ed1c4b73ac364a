"""Smooth functions that between them reach every branch of every derivative."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from xla_linalg import linalg

from ..support import targets
from ..support.calls import outputs
from ..support.families import gaussian

# The host kernels are compiled for each layout that they meet, so few tests can afford them.
DEVICES = ["torch-cpu-library", "torch-cpu-simd", "torch-cuda-kernels"]
WITH_DERIVATIVES = DEVICES + targets.JAX_KERNELS
on_devices, in_torch_and_jax = targets.only(DEVICES), targets.only(WITH_DERIVATIVES)
# Tracing sees our operators and not their routes, so one route on each device is enough.
ONE_ROUTE = ["torch-cpu-simd", "torch-cuda-kernels"]
on_kernels = targets.only(["torch-host-kernels", "torch-cuda-kernels"])

DOUBLES = ["float64", "complex128"]


class Case(NamedTuple):
    name: str  # the function, and after a hyphen the variant
    function: Callable
    shapes: tuple = ((2, 3, 3),)

    def __str__(self):
        return self.name

    def __call__(self, *tensors):
        """Return the results that have a derivative."""
        results = outputs(self.function(*tensors))
        return tuple(y for y in results if "int" not in str(y.dtype))

    def loss(self, *tensors):
        return sum(y.real.sin().sum() + (y * 1j).real.cos().sum() for y in self(*tensors))

    def tensors(self, target, dtype, requires_grad=True, seed=0):
        return tuple(target.put(x).requires_grad_(requires_grad) for x in self.arrays(dtype, seed))

    def arrays(self, dtype, seed=0):
        return [_benign(shape, dtype, seed + i) for i, shape in enumerate(self.shapes)]


def _benign(shape, dtype, seed):
    """Give a matrix singular values that are well apart, and far from zero."""
    x = gaussian(shape, dtype, seed)
    if len(shape) < 2:
        return x
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    return (u * np.linspace(1.5, 0.7, s.shape[-1]) @ vh).astype(dtype)


def _library(x):
    return torch if hasattr(x, "requires_grad") else x.__array_namespace__()


def _placed(x):
    return {"device": x.device} if _library(x) is torch else {}


def _exp(x):
    return _library(x).exp(x)


def _plus_identity(x, times):
    return x + times * _library(x).eye(*x.shape[-2:], **_placed(x))


def _conjugate(x):
    """Each of torch's own two fails under one of its two vmaps."""
    return 2 * x.real - x


def _hermitian(function, **options):
    return lambda x: function(_plus_identity(x + _conjugate(x.mT), 4), **options)


def _projectors(vectors):
    """Return what does not depend on the phase of each column."""
    return vectors[..., None, :] * _conjugate(vectors)[..., None, :, :]


def _shifted(function, shift=2):
    return lambda x, *others: function(_plus_identity(x, shift), *others)


def _eigh(x, **options):
    values, vectors = _hermitian(linalg.eigh, **options)(x)
    return values, _projectors(vectors)


def _pencil(function):
    return lambda a, b: function(*map(_hermitian(lambda x: x), (a, b / 2)))


def _eigh_generalized(a, b):
    values, vectors = _pencil(linalg.eigh_generalized)(a, b)
    return values, _projectors(vectors)


def _eig(x):
    values, vectors = linalg.eig(x)
    weights = _exp(values)  # Summing with these makes the order irrelevant.
    return weights.sum(-1), (_projectors(vectors) * weights[..., None, None, :]).sum(-1)


def _svd(x, full):
    u, s, vh = linalg.svd(x, full_matrices=full)
    r = s.shape[-1]
    triplets = u[..., :, None, :r] * vh.mT[..., None, :, :r]
    further = [y[..., r:] for y in (u, vh.mT) if y.shape[-1] > r]
    return s, triplets, *(_projectors(y).sum(-1) for y in further)


def _of_rank_two(function):
    return lambda left, right: function((left[..., None] * right[..., None, :, :]).sum(-2))


def _lu_solve(lu, b, adjoint=False):
    pivots = _library(lu).full((3,), 3, dtype=_library(lu).int32, **_placed(lu))
    return linalg.lu_solve(_plus_identity(lu, 2), pivots, b, adjoint=adjoint)


def _ldl_solve(ld, b):
    """A 2x2 block, after an exchange, is followed by a 1x1 block."""
    xp = _library(ld)
    places = xp.arange(3, dtype=xp.int32, **_placed(ld))  # A capture allows no copy from the host.
    pivots = 6 * (places // 2) - 3
    return linalg.ldl_solve(_plus_identity(ld, 3), pivots, b)


def _cholesky_update(factor, v, downdate=False):
    return linalg.cholesky_update(_plus_identity(factor, 4), v / 2, downdate=downdate)


def _tridiagonal(below, diagonal, above, b):
    return linalg.solve_tridiagonal(below, diagonal + 6, above, b)


def _triangular(a, b, upper=False, unit=False, adjoint=False):
    a = _plus_identity(a, 2)
    return linalg.solve_triangular(a, b, upper=upper, unit_diagonal=unit, adjoint=adjoint)


def _cholesky_solve(factor, b, upper=False):
    return linalg.cholesky_solve(b, _plus_identity(factor, 2), upper=upper)


def _cholesky_inverse(factor, upper=False):
    return linalg.cholesky_inverse(_plus_identity(factor, 2), upper=upper)


_SYSTEM = (2, 3, 3), (2, 3, 2)
_EQUATION = (3, 3), (2, 3, 3)
_TALL, _WIDE = ((2, 4, 2),), ((2, 2, 4),)
_FORMS = {"square": ((2, 3, 3),), "tall": _TALL, "wide": _WIDE}
_RIGHT_HAND_SIDES = {
    "vector": ((2, 3, 3), (3,)),
    "shared-matrix": ((3, 3), (2, 3, 2)),
    "crossed-batches": ((2, 1, 3, 3), (2, 3, 1)),
}
_SOLVES = {
    "solve": linalg.solve,
    "lu_solve": _lu_solve,
    "solve_triangular": _triangular,
    "cholesky_solve": _cholesky_solve,
    "matmul": linalg.matmul,
}
_BOTH = (False, True)

# With SIBLINGS, one for each function.
PLAIN = [
    *(
        Case(name, getattr(linalg, name))
        for name in (
            *("inv", "inv_ex", "inv_slogdet", "det", "slogdet", "lu_factor", "qr", "svdvals"),
            *("pinv", "matrix_norm", "vector_norm", "trace", "diagonal", "matrix_transpose"),
            *("cond", "norm", "polar", "matrix_exp"),
        )
    ),
    *(Case(name, function, _SYSTEM) for name, function in _SOLVES.items()),
    Case("lstsq", linalg.lstsq, ((2, 4, 3), (2, 4, 2))),
    Case("lu", lambda x: linalg.lu(x)[1:]),
    Case("qr_pivoted", linalg.qr_pivoted),
    Case("ldl_solve", _ldl_solve, _SYSTEM),
    Case("cholesky_update", _cholesky_update, _SYSTEM),
    Case("solve_tridiagonal", _tridiagonal, ((2, 3), (4,), (2, 3), (2, 4, 2))),
    Case("solve_ex", linalg.solve_ex, _SYSTEM),
    Case("cholesky", _hermitian(linalg.cholesky)),
    Case("cholesky_ex", _hermitian(linalg.cholesky_ex)),
    Case("cholesky_inverse", _cholesky_inverse),
    Case("eigh", _eigh),
    Case("eigvalsh", _hermitian(linalg.eigvalsh)),
    Case("eigh_generalized", _eigh_generalized, ((2, 3, 3), (3, 3))),
    Case("powmh", _hermitian(lambda x: linalg.powmh(x, -0.7, floor=3.5))),
    Case("funmh", _hermitian(lambda x: linalg.funmh(x, lambda w: _library(w).sin(w) / w))),
    Case("eig", _eig),
    Case("eigvals", lambda x: _exp(linalg.eigvals(x)).sum(-1)),
    Case("solve_sylvester", _shifted(linalg.solve_sylvester, 4), ((2, 3, 3), (4, 4), (2, 3, 4))),
    Case("svd", partial(_svd, full=False)),
    Case("orgqr", linalg.orgqr, ((2, 4, 3), (2, 3))),
    Case("ormqr", linalg.ormqr, ((2, 4, 3), (2, 3), (2, 4, 2))),
    Case("matrix_power", lambda x: linalg.matrix_power(x, -3)),
    Case("tensordot", partial(linalg.tensordot, axes=([1], [0])), ((2, 3, 2), (3, 2))),
    Case("einsum", partial(linalg.einsum, "bij,bjk->kb"), ((2, 3, 2), (2, 2, 3))),
    Case("multi_dot", lambda *x: linalg.multi_dot(x), ((2, 4, 3), (3, 3), (3,))),
    Case("vecdot", linalg.vecdot, ((2, 3), (3,))),
    Case("cross", linalg.cross, ((2, 3), (3,))),
    Case("outer", linalg.outer, ((2,), (3,))),
]

# Functions whose rule is that of one above, or is built in the same way.
SIBLINGS = [
    Case("eigvalsh_generalized", _pencil(linalg.eigvalsh_generalized), ((2, 3, 3), (2, 3, 3))),
    *(Case(name, _hermitian(getattr(linalg, name))) for name in ("sqrtmh", "logmh")),
    Case("expmh", _hermitian(lambda x: linalg.expmh(x / 4))),
    Case("nearest_rotation", linalg.nearest_rotation),
    *(Case(name, _shifted(getattr(linalg, name))) for name in ("sqrtm", "logm")),
    Case("solve_continuous_lyapunov", _shifted(linalg.solve_continuous_lyapunov), _EQUATION),
    Case(
        "solve_discrete_lyapunov", lambda a, q: linalg.solve_discrete_lyapunov(a / 2, q), _EQUATION
    ),
]

VARIANTS = [
    *(
        Case(f"{name}-{form}", function, shapes)
        for (name, function), (form, shapes) in product(_SOLVES.items(), _RIGHT_HAND_SIDES.items())
    ),
    *(
        Case(f"{name}-{form}", getattr(linalg, name), _FORMS[form])
        for name, form in product(("lu_factor", "qr", "svdvals", "pinv", "polar"), ("tall", "wide"))
    ),
    *(
        Case(f"svd-{form}-{full}", partial(_svd, full=full), _FORMS[form])
        for form, full in product(("tall", "wide"), _BOTH)
    ),
    *(
        Case(
            f"solve_triangular-{u}-{d}-{a}",
            partial(_triangular, upper=u, unit=d, adjoint=a),
            _SYSTEM,
        )
        for u, d, a in ((True, False, False), (False, True, True), (True, False, True))
    ),
    Case("eigh-subset", partial(_eigh, subset_by_index=(1, 2))),
    Case("cholesky_update-downdate", partial(_cholesky_update, downdate=True), ((2, 3, 3), (3,))),
    Case("qr_pivoted-wide", linalg.qr_pivoted, _WIDE),
    Case("lu-tall", lambda x: linalg.lu(x)[1:], ((2, 4, 3),)),
    Case("lu_solve-adjoint", partial(_lu_solve, adjoint=True), _SYSTEM),
    Case("cholesky-upper", _hermitian(linalg.cholesky, upper=True)),
    Case("cholesky_solve-upper", partial(_cholesky_solve, upper=True), _SYSTEM),
    Case("cholesky_inverse-upper", partial(_cholesky_inverse, upper=True)),
    Case("qr-complete", partial(linalg.qr, mode="complete"), _WIDE),
    Case("det-1x1", linalg.det, ((2, 1, 1),)),
    Case("det-singular", _of_rank_two(linalg.det), ((3, 2), (2, 3))),
    Case("pinv-deficient", _of_rank_two(linalg.pinv), ((4, 2), (2, 3))),
    *(
        Case(f"pinv-truncated-{form}", partial(linalg.pinv, rtol=0.6), shapes)
        for form, shapes in _FORMS.items()
    ),
    Case("lstsq-wide", linalg.lstsq, ((2, 2, 4), (2,))),
    Case("lstsq-shared-matrix", linalg.lstsq, ((4, 2), (2, 4, 1))),
    Case("lstsq-truncated", partial(linalg.lstsq, rtol=0.6), _SYSTEM),
    Case(
        "lstsq-deficient",
        lambda left, right, b: _of_rank_two(lambda a: linalg.lstsq(a, b)[:2])(left, right),
        ((4, 2), (2, 3), (4, 2)),
    ),
    *(Case(f"cond-{p}", partial(linalg.cond, p=p)) for p in ("fro", "nuc", 1, -2)),
    Case("norm-nuc", partial(linalg.norm, ord="nuc", axis=(2, 0), keepdims=True)),
    Case("orgqr-short-tau", linalg.orgqr, ((2, 4, 3), (2,))),
    Case("orgqr-shared-reflectors", linalg.orgqr, ((2, 4), (3, 2))),
    Case("ormqr-adjoint", partial(linalg.ormqr, adjoint=True), ((4, 3), (2,), (2, 4, 2))),
    Case("ormqr-vector", linalg.ormqr, ((2, 4, 3), (2, 3), (4,))),
    *(
        Case(
            f"ormqr-right-{adjoint}",
            partial(linalg.ormqr, left=False, adjoint=adjoint),
            ((2, 4, 3), (2, 3), (2, 4)),
        )
        for adjoint in _BOTH
    ),
    Case("matmul-two-vectors", linalg.matmul, ((3,), (3,))),
    *(Case(f"matrix_power-{n}", lambda x, n=n: linalg.matrix_power(x, n)) for n in (0, 1, 5)),
    *(
        Case(f"matrix_norm-{order}", partial(linalg.matrix_norm, ord=order))
        for order in ("nuc", 2, -2, 1, -np.inf)
    ),
    *(
        Case(f"vector_norm-{order}", partial(linalg.vector_norm, axis=-1, ord=order))
        for order in (1, 3, -1.5, np.inf)
    ),
]

# Beyond 32x32, these keep the forward pass's factors.
LARGE = [
    Case("det-large", linalg.det, ((2, 33, 33),)),
    Case("slogdet-large", linalg.slogdet, ((2, 33, 33),)),
    Case("solve-large", linalg.solve, ((2, 33, 33), (2, 33, 2))),
    Case("solve-large-shared", linalg.solve, ((33, 33), (2, 33, 1))),
]

CASES = PLAIN + SIBLINGS + VARIANTS + LARGE


# The rules are the same on each route, except for the factors that large matrices keep.
rules_on_one_route = targets.repeats(
    lambda target, case, **_: target not in ONE_ROUTE and case not in LARGE
)


def named(*names):
    by_name = {case.name: case for case in CASES}
    return [by_name[name] for name in names]
