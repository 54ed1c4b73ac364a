"""Seeded random programs of batched array code.

Every value is a stack of small matrices. A step bends its operands into the shape and the domain
that it needs, so any step can follow any other and the whole stays well conditioned.
"""

import random
from typing import NamedTuple

import numpy as np

import xla_linalg
from xla_linalg import linalg

from ..support.families import gaussian

DTYPES = ("float32", "float64", "complex64", "complex128")
BATCHES = ((37,), (70,), (5, 41), (1, 67))
STEPS = {}
_UNARY = (
    *("abs", "acos", "asin", "asinh", "atan", "atanh", "conj", "cos", "cosh", "exp", "expm1"),
    *("log1p", "negative", "real", "sign", "sin", "sinh", "square", "tan", "tanh"),
)


class Choices:
    """Reads a step's choices from the digits of a number. `fuse` refuses the module random."""

    def __init__(self, number):
        self._rest = number

    def choice(self, options):
        self._rest, place = divmod(self._rest, len(options))
        return options[place]

    def flag(self):
        return self.choice([False, True])


class Program(NamedTuple):
    dtype: str
    shapes: list  # of the inputs
    steps: list  # the name, the places of two operands among the values so far, and a seed
    outputs: list  # places among the values
    has_shared_input: bool  # the last one
    sums_batch: bool  # in its last output

    def __str__(self):
        return f"{self.dtype} {self.shapes}: " + ", ".join(f"{x[0]}{x[1]}" for x in self.steps)

    def __call__(self, *arrays):
        xp, values = xla_linalg.namespace(*arrays), [*arrays]
        for name, places, seed in self.steps:
            y = STEPS[name](xp, Choices(seed), *(values[place] for place in places))
            values.append(y if y.dtype == arrays[0].dtype else _cast(xp, y, arrays[0]))
        outputs = [values[place] for place in self.outputs]
        if self.sums_batch:
            outputs[-1] = xp.mean(outputs[-1], axis=tuple(range(outputs[-1].ndim - 2)))
        return tuple(outputs)

    def arrays(self, seed=0):
        return [gaussian(shape, self.dtype, seed + i) for i, shape in enumerate(self.shapes)]


def random_program(seed, *, length=5, largest=4, names=None):
    rng = random.Random(seed)
    batch, count = rng.choice(BATCHES), rng.randint(1, 3)
    cores = [(rng.randint(1, largest), rng.randint(1, largest)) for _ in range(count + 1)]
    shapes = [(*batch, *core) for core in cores[:count]]
    if has_shared_input := rng.random() < 0.4:
        shapes.append(cores[-1])
    batched, unused, steps = [*range(count)], [*range(count)], []
    for place in range(len(shapes), len(shapes) + length):
        name = rng.choice(names or sorted(STEPS))
        first = unused.pop(0) if unused else rng.choice(batched)
        takes_shared = has_shared_input and name in _TAKE_SHARED and rng.random() < 0.7
        second = count if takes_shared else rng.choice(batched)
        steps.append((name, (first, second), rng.getrandbits(60)))
        batched.append(place)
        unused.append(place)
    outputs = [place for place in unused if place >= len(shapes)]
    return Program(rng.choice(DTYPES), shapes, steps, outputs, has_shared_input, rng.random() < 0.2)


# Bending operands


def _is_complex(xp, x):
    return xp.isdtype(x.dtype, "complex floating")


def _cast(xp, x, like):
    if _is_complex(xp, x) and not _is_complex(xp, like):
        x = xp.real(x) + xp.imag(x)
    return xp.astype(x, like.dtype)


def _fit(xp, x, rows, columns):
    while x.shape[-2] < rows:
        x = xp.concat([x, -0.7 * xp.flip(x, axis=-1)], axis=-2)
    while x.shape[-1] < columns:
        x = xp.concat([x, 0.6 * x + 0.3], axis=-1)
    return x[..., :rows, :columns]


def _bounded(xp, x):
    return x / xp.sqrt(1 + xp.real(x * xp.conj(x)))


def _adjoint(xp, x):
    return xp.conj(x.mT)


def _graded(xp, x):
    """Return a matrix whose singular values are near 2, 4, 6 and so on."""
    rows, columns = x.shape[-2:]
    steps = 2 * xp.arange(1, columns + 1, dtype=xp.real(x).dtype, device=x.device)
    identity = xp.eye(rows, columns, dtype=x.dtype, device=x.device)
    return _bounded(xp, x) * (0.7 / max(rows, columns)) + identity * steps


def _square(xp, x):
    return _graded(xp, _fit(xp, x, x.shape[-1], x.shape[-1]))


def _general(xp, x):
    """It needs pivoting."""
    return xp.flip(_square(xp, x), axis=-2) / x.shape[-1]


def _definite(xp, x):
    a = _square(xp, x)
    return (a + _adjoint(xp, a)) / (2 * x.shape[-1])


def _sides(xp, a, y):
    return _fit(xp, y, a.shape[-2], y.shape[-1])


def _joined(xp, *parts):
    """Put matrices, vectors and numbers side by side."""
    rank = max(x.ndim for x in parts)
    parts = [x[(..., *[None] * (rank - x.ndim))] for x in parts]
    wide = next((x for x in parts if _is_complex(xp, x)), parts[0])
    return xp.concat([_fit(xp, _cast(xp, x, wide), 2, x.shape[-1]) for x in parts], axis=-1)[
        ..., -6:
    ]


def step(function):
    STEPS[function.__name__] = function
    return function


# Arrays


@step
def unary(xp, rng, x, y):
    name = rng.choice(_UNARY)
    return getattr(xp, name)(0.8 * _bounded(xp, x) + 0.0123)


@step
def positive(xp, rng, x, y):
    name = rng.choice(["acosh", "log", "log10", "log2", "reciprocal", "sqrt"])
    return getattr(xp, name)(_bounded(xp, x) + 2.5)


@step
def arithmetic(xp, rng, x, y):
    y = _fit(xp, y, *(rng.choice([1, size, size]) for size in x.shape[-2:]))
    name = rng.choice(["add", "subtract", "multiply", "divide", "pow"])
    if name == "pow":
        return (_bounded(xp, x) + 2) ** rng.choice([_bounded(xp, y), 2, -1, 0.5, 3, -1.5])
    return getattr(xp, name)(x, _bounded(xp, y) + 2 if name == "divide" else y)


@step
def real_pair(xp, rng, x, y):
    name = rng.choice(["atan2", "hypot", "logaddexp", "maximum", "minimum", "copysign"])
    return getattr(xp, name)(xp.real(x) + 0.0123, xp.real(_fit(xp, y, *x.shape[-2:])) - 0.0456)


@step
def choice(xp, rng, x, y):
    y = _fit(xp, y, *x.shape[-2:])
    if rng.flag():
        return xp.clip(xp.real(x), -0.321, 0.876) * y
    return xp.where((xp.real(x) > 0.123) ^ (xp.abs(y) < 0.789), x, rng.choice([y, 0, 1.5]))


@step
def counted(xp, rng, x, y):
    count = xp.sum(xp.astype(xp.real(y) > 0.123, xp.int32), axis=(-2, -1), keepdims=True)
    return x * xp.astype(count % 3 + 1, x.dtype)


@step
def widened(xp, rng, x, y):
    return xp.imag(xp.exp(1j * xp.astype(_bounded(xp, x), xp.complex128)))


@step
def reduction(xp, rng, x, y):
    name = rng.choice(["sum", "mean", "prod", "max", "min", "var"])
    operand = _bounded(xp, x if name in ("sum", "mean", "prod") else xp.real(x))
    reduced = getattr(xp, name)(operand, axis=rng.choice([-1, -2, (-2, -1)]), keepdims=True)
    return rng.choice([reduced, x - 0.5 * reduced])


@step
def scan(xp, rng, x, y):
    function = rng.choice([xp.cumulative_sum, xp.cumulative_prod])
    return function(_bounded(xp, x), axis=rng.choice([-1, -2]))


def _untied(xp, x):
    places = xp.arange(x.shape[-2] * x.shape[-1], dtype=xp.real(x).dtype, device=x.device)
    return xp.real(x) + xp.reshape(places, x.shape[-2:]) * 0.0123


@step
def ordered(xp, rng, x, y):
    axis = rng.choice([-1, -2])
    if rng.flag():
        return xp.sort(_untied(xp, x), axis=axis, descending=rng.flag())
    keys = _untied(xp, _fit(xp, y, *x.shape[-2:]))
    places = rng.choice([xp.argsort(keys, axis=axis), xp.argmax(keys, axis=axis, keepdims=True)])
    return xp.take_along_axis(x, places, axis=axis)


@step
def moved(xp, rng, x, y):
    rows, columns = x.shape[-2:]
    options = [
        lambda: x.mT,
        lambda: x[..., ::2, :],
        lambda: x[..., rows // 2 :, : columns // 2 + 1],
        lambda: xp.reshape(x, (*x.shape[:-2], columns, rows)),
        lambda: xp.roll(x, 1, axis=-1),
        lambda: xp.tril(x),
        lambda: xp.triu(x, k=-1),
        lambda: x[..., [0, rows - 1, 0], :],
        lambda: linalg.diagonal(x)[..., None, :],
        lambda: xp.stack([x[..., 0], x[..., -1]], axis=-1),
        lambda: xp.concat([x, _fit(xp, y, rows, 1)], axis=-1),
    ]
    return rng.choice(options)() * 1.25


# Linear algebra


@step
def product(xp, rng, x, y):
    if rng.flag():
        return _bounded(xp, x @ _fit(xp, y, x.shape[-1], y.shape[-1]))
    return _bounded(xp, _adjoint(xp, _sides(xp, x, y)) @ x)


@step
def contraction(xp, rng, x, y):
    y = _fit(xp, y, *x.shape[-2:])
    options = [
        lambda: xp.einsum("...ij,...kj->...ik", x, y),
        lambda: xp.vecdot(x, y)[..., None],
        lambda: linalg.cross(_fit(xp, x, 2, 3), _fit(xp, y.mT, 2, 3)),
        lambda: linalg.trace(x)[..., None, None] * y,
        lambda: linalg.matrix_power(_general(xp, x), rng.choice([-2, 2, 3])),
    ]
    return _bounded(xp, rng.choice(options)())


@step
def norm(xp, rng, x, y):
    x = _graded(xp, x)
    if rng.flag():
        order = rng.choice([1, 2, 3, np.inf])
        return linalg.vector_norm(x + 0.9, axis=-1, keepdims=True, ord=order)
    return linalg.matrix_norm(x, keepdims=True, ord=rng.choice(["fro", "nuc", 2]))


@step
def solve(xp, rng, x, y):
    a = _general(xp, x)
    solution = linalg.solve(a, _sides(xp, a, y))
    return solution + linalg.slogdet(a)[1][..., None, None] if rng.flag() else solution


@step
def inverse(xp, rng, x, y):
    a = _general(xp, x)
    options = [
        lambda: linalg.inv(a),
        lambda: linalg.det(a)[..., None, None] * linalg.inv_ex(a)[0],
        lambda: linalg.det(a)[..., None, None],
        lambda: _joined(xp, *linalg.inv_slogdet(a)),
    ]
    return rng.choice(options)()


@step
def lu(xp, rng, x, y):
    factors, pivots = linalg.lu_factor(_general(xp, x))
    if rng.flag():
        return factors
    return linalg.lu_solve(factors, pivots, _sides(xp, factors, y), adjoint=rng.flag())


@step
def cholesky(xp, rng, x, y):
    upper = rng.flag()
    factor = linalg.cholesky(_definite(xp, x), upper=upper)
    options = [
        lambda: factor,
        lambda: linalg.cholesky_solve(_sides(xp, factor, y), factor, upper=upper),
        lambda: linalg.cholesky_inverse(factor, upper=upper),
    ]
    return rng.choice(options)()


@step
def triangular(xp, rng, x, y):
    a = _square(xp, x)
    flags = {name: rng.flag() for name in ("upper", "unit_diagonal", "adjoint")}
    return linalg.solve_triangular(a, _sides(xp, a, y), **flags)


@step
def qr(xp, rng, x, y):
    return rng.choice(linalg.qr(_graded(xp, x)))


@step
def eigh(xp, rng, x, y):
    a = _definite(xp, x)
    w, v = linalg.eigh(a)
    options = [
        lambda: linalg.eigvalsh(a)[..., None],
        lambda: (v * xp.log(w)[..., None, :]) @ _adjoint(xp, v),
        lambda: v @ (_adjoint(xp, v) / xp.sum(w, axis=-1)[..., None, None] * w[..., None] ** 2),
        lambda: v[..., :1] @ _adjoint(xp, v[..., :1]) * w[..., -1:, None],
    ]
    return rng.choice(options)()


@step
def matrix_function(xp, rng, x, y):
    a = _definite(xp, x)
    options = [
        lambda: rng.choice([linalg.sqrtmh, linalg.logmh, linalg.expmh])(a),
        lambda: linalg.powmh(a, -0.3),
        lambda: linalg.funmh(a, lambda w: xp.tanh(w * xp.real(_bounded(xp, y[..., 0, :1])))),
        lambda: linalg.matrix_exp(_general(xp, x)),
    ]
    return _bounded(xp, rng.choice(options)())


@step
def svd(xp, rng, x, y):
    a = _graded(xp, x)
    u, s, vh = linalg.svd(a, full_matrices=False)
    options = [
        lambda: linalg.svdvals(a)[..., None, :],
        lambda: u @ vh,
        lambda: (u[..., :1] * s[..., None, :1]) @ vh[..., :1, :],
        lambda: rng.choice(linalg.polar(a)),
        lambda: linalg.pinv(a),
    ]
    return _bounded(xp, rng.choice(options)())


_TAKE_SHARED = ("arithmetic", "real_pair", "choice", "product", "solve", "triangular", "lu")
