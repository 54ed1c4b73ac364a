"""The derivatives of matrix functions are exact where eigenvalues repeat or nearly do."""

from functools import partial
from itertools import combinations_with_replacement

import mpmath
import numpy as np
import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.func import jvp
from torch.testing import assert_close

from xla_linalg import LinAlgError, errstate, linalg
from xla_linalg_backends.core.ops.hermitian_functions import named as hermitian_functions
from xla_linalg_backends.core.ops.hermitian_functions.divided_differences import DividedDifferences
from xla_linalg_backends.core.ops.hermitian_functions.scalar_functions import scalar_function

from ..support import targets
from ..support.families import adjoint, eps, gaussian

on_devices = targets.only(["torch-cpu-simd", "torch-cuda-kernels"])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def with_eigenvalues(rows, dtype="complex128"):
    q = np.linalg.qr(gaussian((len(rows[0]),) * 2, dtype)).Q
    return (q * np.array(rows)[:, None] @ adjoint(q)).astype(dtype)


def symmetrised(x):
    return (x + x.mH) / 2


def assert_twice_differentiable(function, *tensors):
    tensors = [x.requires_grad_() for x in tensors]
    assert gradcheck(function, tensors, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, tensors, check_fwd_over_rev=True, fast_mode=True)


REPEATED = [[1, 1, 1], [1, 5, 5], [2, 2 + 1e-15, 2 + 1e-8], [1, 1.01, 1.3]]
INDEFINITE = [[0, 0, 0], [-2, -2, 2], [-1, 0, 0]]
FUNCTIONS = {
    "sqrtmh": (linalg.sqrtmh, REPEATED),
    "logmh": (linalg.logmh, REPEATED),
    "expmh": (linalg.expmh, REPEATED + INDEFINITE),
    "inverse_root": (lambda x: linalg.powmh(x, -0.5), REPEATED),
    "square": (lambda x: linalg.powmh(x, 2), INDEFINITE),
    "constant": (lambda x: linalg.powmh(x * torch.tensor([1, 0, 0]).diag().to(x), 0) * x, REPEATED),
    "inverse": (lambda x: linalg.powmh(x, -1), [[-2, -2, 2], [-1, -1, -1]]),
    "positive_part": (lambda x: linalg.powmh(x, 1, floor=0), [[-2, -2, 2], [-1, 3, 3]]),
    "floored": (lambda x: linalg.powmh(x, -0.5, floor=1.2), [*REPEATED, *INDEFINITE]),
}


@on_devices
@pytest.mark.parametrize("name", FUNCTIONS)
def test_at_repeated_eigenvalues(target, name):
    function, rows = FUNCTIONS[name]
    x = target.put(with_eigenvalues(rows))
    assert_twice_differentiable(lambda x: function(symmetrised(x)), x)


@on_devices
def test_a_third_derivative_made_in_parts(target, monkeypatch):
    monkeypatch.setattr(hermitian_functions, "_TABLE_ENTRIES", 1)
    x, *directions = (target.put(with_eigenvalues(REPEATED)) for _ in range(4))
    directions = [symmetrised(torch.randn_like(d)) for d in directions]

    def third(function):
        for d in directions:
            function = partial(lambda f, d, x: jvp(f, (x,), (d,))[1], function, d)
        return function(x)

    assert_close(third(linalg.expmh), third(linalg.matrix_exp), rtol=1e-11, atol=1e-11)


@on_devices
@pytest.mark.parametrize(
    ("function", "values"),
    [
        (linalg.polar, [[2, 2, 2], [1, -1, 1], [3, 3, -1]]),
        (lambda x: linalg.polar(x[..., :2]), [[2, 2, 2]]),
        (linalg.nearest_rotation, [[1, 1, 1], [2, 2, -1], [2, 2, 0]]),
    ],
)
def test_at_repeated_singular_values(target, function, values):
    rotation = torch.linalg.matrix_exp(
        torch.tensor([[0, 1, 2], [-1, 0, 3], [-2, -3, 0.0]]).double()
    )
    x = target.put(rotation.numpy() @ with_eigenvalues(values, "float64"))
    assert_twice_differentiable(function, x)


@on_devices
def test_matrix_exp_at_zero_and_at_a_jordan_block(target):
    x = target.put(np.array([np.zeros((3, 3)), np.eye(3) + np.eye(3, k=1)], complex))
    assert_twice_differentiable(linalg.matrix_exp, x)


@on_devices
def test_a_repeated_generalized_eigenvalue(target):
    def loss(a, b):
        w, v = linalg.eigh_generalized(symmetrised(a), symmetrised(b))
        return w.exp().sum(-1), v[..., 1:] @ v[..., 1:].mH

    x = gaussian((3, 3), "complex128") + 3 * np.eye(3)
    pencil = [target.put(x * w @ adjoint(x)).requires_grad_() for w in ([-1, 2, 2], 1)]
    assert gradcheck(loss, pencil, check_forward_ad=True, fast_mode=True)


@on_devices
@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (linalg.sqrtmh, lambda w: 0.5 / w**0.5),
        (linalg.logmh, lambda w: 1 / w),
        (lambda x: linalg.powmh(x, 1.25), lambda w: 1.25 * w**0.25),
        (lambda x: linalg.polar(x).hermitian, lambda w: 1),
    ],
)
def test_at_a_multiple_of_the_identity_in_single_precision(target, function, slope, scale):
    x = target.put(4 * scale * np.eye(3, dtype=np.float32)).requires_grad_()
    g = symmetrised(torch.randn_like(x))
    assert_close(grad(function(x), x, g)[0] / slope(4 * scale), g)


@on_devices
def test_a_large_gradient_costs_matrix_exp_no_digits(target):
    x = target.put(gaussian((3, 3), "float32")).requires_grad_()
    g = torch.randn_like(x)
    large, ordinary = (grad(linalg.matrix_exp(x), x, g * scale)[0] / scale for scale in (1e25, 1))
    assert_close(large, ordinary, rtol=0, atol=30 * eps("float32") * ordinary.abs().max().item())


@on_devices
def test_where_a_function_has_no_derivative_it_is_nan(target):
    matrices = [np.diag([4.0, 0, 0]), np.zeros((3, 3)), np.eye(3)]
    x = target.put(np.array(matrices)).requires_grad_()
    for function in (linalg.sqrtmh, linalg.nearest_rotation, lambda x: linalg.polar(x).unitary):
        (gradient,) = grad(function(x)[:, 1, 2].sum(), x)
        assert gradient.isnan().any((1, 2)).tolist() == [True, True, False]
        with pytest.raises(LinAlgError, match=r"^derivative of .*\[0\] has"), errstate("raise"):
            function(x)[:, 1, 2].sum().backward()
    # Along a path of constant rank it is exact, and a floor leaves out the null space.
    expected = torch.tensor([[0.25, 0.5, 0.5], [0.5, 0, 0], [0.5, 0, 0]]).to(x)
    assert_close(jvp(linalg.sqrtmh, (x[0],), ((expected != 0).to(x),))[1], expected)
    assert_close(grad(linalg.powmh(x, 0.5, floor=0).sum(), x)[0][0], expected)


@on_devices
def test_a_compiled_power_follows_its_arguments(target):
    torch.compiler.reset()
    compiled = torch.compile(linalg.powmh, fullgraph=True, dynamic=True, backend="eager")
    x = target.put(with_eigenvalues(REPEATED))
    for p, floor in ((0.3, 1.5), (-0.5, 1.5), (-0.5, 2.5)):
        assert_close(compiled(x, p, floor=floor), linalg.powmh(x, p, floor=floor))


@on_devices
def test_a_matrix_outside_the_domain(target):
    x = target.put(with_eigenvalues([[1, 2, 3], [-1, 2, 3]])).requires_grad_()
    message = r"^logmh: matrix \[1\] is not positive definite"
    with pytest.raises(LinAlgError, match=message), errstate("raise"):
        linalg.logmh(x)
    with errstate("nan"):
        y = linalg.logmh(x).real
    (used,), (masked,) = grad(y.sum(), x, retain_graph=True), grad(y[0].sum(), x)
    assert used[1].isnan().all()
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
