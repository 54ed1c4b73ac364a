"""The derivatives of matrix functions are exact where eigenvalues repeat or nearly do."""

from functools import partial
from itertools import combinations_with_replacement

import mpmath
import numpy as np
import pytest
import scipy.linalg
import torch
from torch.testing import assert_close

from xla_linalg import LinAlgError, errstate, linalg
from xla_linalg_backends.core.ops.hermitian_functions import named as hermitian_functions
from xla_linalg_backends.core.ops.hermitian_functions.divided_differences import DividedDifferences
from xla_linalg_backends.core.ops.hermitian_functions.scalar_functions import scalar_function

from ..support import targets
from ..support.families import adjoint, eps, gaussian
from ..support.transforms import (
    as_hermitian,
    assert_differentiable,
    autograd,
    exp,
    jvp,
    like,
    pulled_back,
    symmetrised,
    torch_beside,
)
from .cases import ONE_ROUTE

TARGETS = ONE_ROUTE + targets.JAX_KERNELS


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def with_eigenvalues(rows, dtype="complex128"):
    q = np.linalg.qr(gaussian((len(rows[0]),) * 2, dtype)).Q
    return (q * np.array(rows)[:, None] @ adjoint(q)).astype(dtype)


REPEATED = [[1, 1, 1], [1, 5, 5], [2, 2 + 1e-15, 2 + 1e-8], [1, 1.01, 1.3]]
INDEFINITE = [[0, 0, 0], [-2, -2, 2], [-1, 0, 0]]
FUNCTIONS = {
    "sqrtmh": (linalg.sqrtmh, REPEATED),
    "logmh": (linalg.logmh, REPEATED),
    "expmh": (linalg.expmh, REPEATED + INDEFINITE),
    "inverse_root": (lambda x: linalg.powmh(x, -0.5), REPEATED),
    "square": (lambda x: linalg.powmh(x, 2), INDEFINITE),
    "constant": (lambda x: linalg.powmh(x * like(x, np.diag([1, 0, 0])), 0) * x, REPEATED),
    "inverse": (lambda x: linalg.powmh(x, -1), [[-2, -2, 2], [-1, -1, -1]]),
    "positive_part": (lambda x: linalg.powmh(x, 1, floor=0), [[-2, -2, 2], [-1, 3, 3]]),
    "floored": (lambda x: linalg.powmh(x, -0.5, floor=1.2), [*REPEATED, *INDEFINITE]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_at_repeated_eigenvalues(target, name):
    function, rows = FUNCTIONS[name]
    x = with_eigenvalues(rows)
    assert_differentiable(target, lambda x: function(symmetrised(x)), x, twice=True)


def test_a_third_derivative_made_in_parts(target, monkeypatch):
    monkeypatch.setattr(hermitian_functions, "_TABLE_ENTRIES", 1)
    x = with_eigenvalues(REPEATED)

    def third(function):
        for d in symmetrised(gaussian((3, *x.shape), x.dtype)):
            function = partial(lambda f, d, x: jvp(f)(x, like(x, d)), function, d)
        return function

    expected = torch_beside(target).evaluate(third(linalg.matrix_exp), x)
    assert_close(target.evaluate(third(linalg.expmh), x), expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (linalg.polar, [[2, 2, 2], [1, -1, 1], [3, 3, -1]]),
        (lambda x: linalg.polar(x[..., :2]), [[2, 2, 2]]),
        (linalg.nearest_rotation, [[1, 1, 1], [2, 2, -1], [2, 2, 0]]),
    ],
)
def test_at_repeated_singular_values(target, function, values):
    rotation = scipy.linalg.expm(np.array([[0, 1, 2], [-1, 0, 3], [-2, -3, 0.0]]))
    x = rotation @ with_eigenvalues(values, "float64")
    assert_differentiable(target, function, x, twice=True)


def test_matrix_exp_at_zero_and_at_a_jordan_block(target):
    x = np.array([np.zeros((3, 3)), np.eye(3) + np.eye(3, k=1)], complex)
    assert_differentiable(target, linalg.matrix_exp, x, twice=True)


def test_a_repeated_generalized_eigenvalue(target):
    def loss(a, b):
        w, v = linalg.eigh_generalized(symmetrised(a), symmetrised(b))
        used = (
            v[..., 1:] if target.library == "torch" else v[..., :1]
        )  # See `assert_tangents_within`.
        return exp(w).sum(-1), used @ adjoint(used)

    x = gaussian((3, 3), "complex128") + 3 * np.eye(3)
    assert_differentiable(target, loss, *(x * w @ adjoint(x) for w in ([-1, 2, 2], 1)))


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (linalg.sqrtmh, lambda w: 0.5 / w**0.5),
        (linalg.logmh, lambda w: 1 / w),
        (lambda x: linalg.powmh(x, 1.25), lambda w: 1.25 * w**0.25),
        (lambda x: linalg.polar(x).hermitian, lambda w: 1),
    ],
)
def test_at_a_multiple_of_the_identity_in_single_precision(target, function, slope):
    gradient = pulled_back(lambda x: function(as_hermitian(x)))
    g = symmetrised(gaussian((3, 3), "float32"))
    for w in (4e-25, 4, 4e25):
        assert_close(target.evaluate(gradient, w * np.eye(3, dtype=g.dtype), g) / slope(w), g)


def test_a_large_gradient_costs_matrix_exp_no_digits(target):
    (x, g), gradient = gaussian((2, 3, 3), "float32"), pulled_back(linalg.matrix_exp)
    large, ordinary = (target.evaluate(gradient, x, g * scale) / scale for scale in (1e25, 1))
    assert abs(large - ordinary).max() <= 30 * eps("float32") * abs(ordinary).max()


DEFICIENT = np.array([np.diag([4.0, 0, 0]), np.zeros((3, 3)), np.eye(3)])


@pytest.mark.parametrize(
    "function", [linalg.sqrtmh, linalg.nearest_rotation, lambda x: linalg.polar(x).unitary]
)
def test_where_a_function_has_no_derivative_it_is_nan(target, function):
    gradient = autograd(lambda x: function(x)[:, 1, 2].sum())
    assert np.isnan(target.evaluate(gradient, DEFICIENT)).any((1, 2)).tolist() == [
        True,
        True,
        False,
    ]
    with pytest.raises(LinAlgError, match=r"^derivative of .*\[0\] has"), errstate("raise"):
        target.evaluate(gradient, DEFICIENT)


def test_a_root_is_exact_along_a_path_of_constant_rank_and_above_a_floor(target):
    x, expected = DEFICIENT[0], np.array([[0.25, 0.5, 0.5], [0.5, 0, 0], [0.5, 0, 0]])
    assert_close(target.evaluate(jvp(linalg.sqrtmh), x, np.sign(expected)), expected)
    floored = autograd(lambda x: linalg.powmh(as_hermitian(x), 0.5, floor=0).sum())
    assert_close(target.evaluate(floored, DEFICIENT)[0], expected)


@targets.only(ONE_ROUTE)
def test_a_compiled_power_follows_its_arguments(target):
    torch.compiler.reset()
    compiled = torch.compile(linalg.powmh, fullgraph=True, dynamic=True, backend="eager")
    x = target.put(with_eigenvalues(REPEATED))
    for p, floor in ((0.3, 1.5), (-0.5, 1.5), (-0.5, 2.5)):
        assert_close(compiled(x, p, floor=floor), linalg.powmh(x, p, floor=floor))


def test_a_matrix_outside_the_domain(target):
    x, message = (
        with_eigenvalues([[1, 2, 3], [-1, 2, 3]]),
        r"^logmh: matrix \[1\] is not positive d",
    )
    with pytest.raises(LinAlgError, match=message), errstate("raise"):
        target.evaluate(autograd(lambda x: linalg.logmh(x).real.sum()), x)
    gradient, first = pulled_back(lambda x: linalg.logmh(as_hermitian(x))), x * 0 + [[[1]], [[0]]]
    with errstate("nan"):
        used, masked = (target.evaluate(gradient, x, g) for g in (np.ones_like(x), first))
    assert np.isnan(used[1]).all()
    assert not masked[1].any()
    assert_close(used[0], masked[0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("kind", "p", "function"),
    [
        ("exp", 1.0, mpmath.exp),
        ("log", 1.0, mpmath.log),
        *(("power", p, lambda x, p=p: x**p) for p in (0.5, -2.5, 2**-10, 12.0)),
    ],
)
def test_divided_differences_at_every_distance(kind, p, function, dtype):
    """The gaps lie on both sides of the change from the series to the quotient."""
    points = np.array([1, 1 + 2 * eps(dtype), 1.0001, 1.02, 1.1, 1.27, 1.3, 9], dtype)
    differences = DividedDifferences(np, scalar_function(kind, p), None)

    def exact(xs):
        if len(xs) == 1:
            return function(xs[0])
        return (exact(xs[1:]) - exact(xs[:-1])) / (xs[-1] - xs[0])

    for count, ulps in ((2, 30), (3, 300)):
        tuples = np.array(list(combinations_with_replacement(points, count)))
        with mpmath.workdps(100), np.errstate(all="ignore"):
            apart = [[mpmath.mpf(float(x)) + i * 1e-30 for i, x in enumerate(t)] for t in tuples]
            expected = np.array(list(map(exact, apart)), float)
            result = differences.at(list(tuples.T[::-1]))
        np.testing.assert_allclose(result, expected, rtol=ulps * eps(dtype))
