"""Derivatives through eigenvectors and singular vectors are right or NaN."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from xla_linalg import LinAlgError, errstate, linalg
from xla_linalg_backends.torch import BACKEND

from ..support import targets
from ..support.families import adjoint, eps, gaussian
from ..support.transforms import (
    as_hermitian,
    assert_tangents_within,
    autograd,
    double,
    exp,
    grad,
    jacfwd,
    jacrev,
    jvp,
    library_of,
    like,
    log,
    sin,
    symmetrised,
    together,
    torch_beside,
    vmap,
)
from ..training.cases import ONE_ROUTE, WITH_DERIVATIVES
from .reference import assert_within_a_digit

TARGETS = WITH_DERIVATIVES
KINDS = ["eigh", "svd", "eig", "eigh_generalized"]


@pytest.fixture(autouse=True)
def _as_on_a_gpu(target, monkeypatch):
    """One route on the CPU takes none of the shortcuts that looking at the values allows."""
    if not target.has_kernels:
        monkeypatch.setattr(BACKEND, "beneath", lambda x: None)


def hermitian(values, dtype, count=1, rotated=True):
    n = len(values)
    q = np.linalg.qr(gaussian((count, n, n), np.result_type(dtype, float))).Q
    q = q if rotated else np.broadcast_to(np.eye(n), q.shape)
    return symmetrised((q * np.array(values) @ adjoint(q)).astype(dtype))


def factors(library, kind, x):
    """Return left, w and right, whose product is the positive definite x."""
    if kind == "svd":
        return library.svd(x)
    if kind == "eig":
        w, v = library.eig(x)
        return v, w, library.inv(v)
    identity = like(x, np.eye(x.shape[-1]))
    w, v = library.eigh(x) if kind == "eigh" else library.eigh_generalized(x, identity)
    return v, w, adjoint(v)


def spelled_out(library, kind, f):
    def function(x):
        left, w, right = factors(library, kind, symmetrised(x))
        return left * f(w)[..., None, :] @ right

    return function


def inverse_root(w):
    return w**-0.5


def weighted(function, weights=None):
    def loss(x):
        y = function(x).real
        given = gaussian(y.shape[-2:], "float32", seed=3) if weights is None else weights
        return (y * like(y, given)).sum()

    return loss


def errors(computed, exact):
    return np.linalg.matrix_norm(computed - exact) / np.linalg.matrix_norm(exact)


def in_double(target, function, *arrays):
    return torch_beside(target).evaluate(function, *map(double, arrays))


def compared(target, loss_of, x):
    """Return our errors and torch's, against torch's gradient in double precision."""
    theirs = grad(loss_of(torch.linalg))
    found = target.evaluate(grad(loss_of(linalg)), x), torch_beside(target).evaluate(theirs, x)
    return [errors(y, in_double(target, theirs, x)) for y in found]


@pytest.mark.parametrize("large", [1e6, 1e12])
@pytest.mark.parametrize("kind", ["eigh", "svd", "eigh_generalized"])
def test_a_large_value_hides_no_gap(target, kind, large):
    x = np.array([[large, 0, 0], [0, 2, 0.5], [0, 0.5, 1]], "float32")

    def loss(x):
        return factors(linalg, kind, x)[0][1, -1 if kind == "svd" else 0] ** 2

    for found in target.evaluate(together(jacrev(loss), jacfwd(loss)), x):
        assert found[1, 1] == pytest.approx(-(2**0.5) / 8, rel=1e-5)


def test_a_large_value_hides_no_term_of_polar_or_eig(target):
    x = np.array([[1e8, 0, 0], [0, 2, 0.5], [0, -0.3, 1]], "float32")
    unitary = weighted(lambda x: torch.linalg.svd(x)[0] @ torch.linalg.svd(x)[2])
    found = target.evaluate(grad(weighted(lambda x: linalg.polar(x).unitary)), x)
    assert errors(found, in_double(target, grad(unitary), x)) < 10 * eps("float32")
    pair = compared(target, lambda library: lambda x: (abs(library.eig(x)[1]) ** 4).sum(), x)
    assert_within_a_digit(*pair, "float32")


@pytest.mark.parametrize("kind", ["eigh", "svd"])
def test_whitening_by_hand(target, kind):
    x = hermitian(np.geomspace(1, 5e-5, 128), "float32")
    ours, theirs = compared(target, lambda of: weighted(spelled_out(of, kind, inverse_root)), x)
    assert ours < 0.01
    assert_within_a_digit(ours, theirs, "float32")


@pytest.mark.parametrize("n", [8, 32, 64])
def test_whitening_fewer_samples_than_features(target, n):
    """Half of the eigenvalues are the regulariser, to within rounding."""
    arrays = [gaussian((10, n // 2, n), "float32", seed) for seed in (0, 1)]

    def loss(whitening, x, weights):
        covariance = x.mT @ x / x.shape[-2] + like(x, 1e-5 * np.eye(n))
        return (x @ whitening(covariance) * weights).sum()

    def by_hand(covariance):
        w, v = linalg.eigh(covariance)
        return v * inverse_root(w)[..., None, :] @ v.mT

    exact = in_double(target, grad(partial(loss, lambda x: linalg.powmh(x, -0.5))), *arrays)
    assert (errors(target.evaluate(autograd(partial(loss, by_hand)), *arrays), exact) < 2e-3).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("root", "third", "f", "slope"),
    [(1.0, 5, log, 1), (0.0, 5, sin, 1), (3.0, 3, lambda w: w * w - 9, 6)],
)
def test_a_function_that_is_zero_at_a_repeated_value(target, kind, root, third, f, slope):
    """The pair's vectors get no gradient, although the loss needs their term."""
    x = np.array([np.diag([root, root, third]), np.eye(3) * root])
    by_hand = autograd(lambda x: spelled_out(linalg, kind, f)(x).real.sum())
    by_funmh = autograd(lambda x: linalg.funmh(as_hermitian(x), f).sum())
    unknown, exact = target.evaluate(together(by_hand, by_funmh), x)
    assert np.isnan(unknown).all()
    np.testing.assert_allclose(exact[:, :2, :2], slope)


@targets.only(ONE_ROUTE)
@pytest.mark.parametrize("kind", KINDS)
def test_a_compiled_function_that_is_zero_at_a_repeated_value(target, kind):
    def losses(x):
        return spelled_out(linalg, kind, torch.log)(x).real.sum(), linalg.eigh(x)[0].log().sum()

    x = target.put(np.array([np.diag([1.0, 1, 5]), np.eye(3)])).requires_grad_()
    torch.compiler.reset()
    by_hand, of_values = (
        torch.compile(lambda x, i=i: losses(x)[i], backend="aot_eager", fullgraph=True)
        for i in (0, 1)
    )
    assert torch.autograd.grad(by_hand(x), x)[0].isnan().all()
    assert_close(torch.autograd.grad(of_values(x), x)[0], torch.linalg.inv(x))


@targets.only(ONE_ROUTE + targets.JAX_KERNELS)
@pytest.mark.parametrize("name", KINDS)
def test_compiled_code_that_returns_unused_vectors(target, name):
    x = np.array([np.diag([1.0, 5, 5]), np.eye(3)])
    others = [target.put(np.eye(3))] * (name == "eigh_generalized")

    def decompose(x):
        return getattr(linalg, name)(x, *others)

    if target.library == "torch":
        torch.compiler.reset()
        decompose = torch.compile(decompose, backend="aot_eager", fullgraph=True)
    found = target.evaluate(autograd(lambda x: log(decompose(x)[name == "svd"].real).sum()), x)
    assert_close(found, np.linalg.inv(x))


def test_the_eight_point_algorithm(target):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((2000, 8, 3)) + np.array([0, 0, 6])
    moved = points @ (np.eye(3) + 0.1 * rng.standard_normal((2000, 3, 3))) + 0.5
    first, second = (p / p[..., 2:] * [500, 500, 1] + [300, 300, 0] for p in (points, moved))
    rows = (first[..., None] * second[..., None, :]).reshape(2000, 8, 9)
    x = np.pad(rows, ((0, 0), (0, 1), (0, 0))).astype("float32")

    def loss_of(library):
        return lambda x: ((library.svd(x)[2][:, -1] @ like(x, np.cos(np.arange(9)))) ** 2).sum()

    ours, theirs = compared(target, loss_of, x)
    assert (~(ours < 0.5)).sum() <= max(5, 2 * (~(theirs < 0.5)).sum())
    assert_within_a_digit(np.median(ours), np.median(theirs), "float32")


@pytest.mark.parametrize(
    ("kind", "f", "weights"),
    [
        *product(KINDS, [inverse_root, log], [None, np.ones((3, 3))]),
        *product(["eigh", "svd"], [inverse_root], [1 - np.eye(3)]),
    ],
)
def test_a_function_spelled_out_at_the_identity_is_nan_alone(target, kind, f, weights):
    x = np.array([np.eye(3), np.diag([1, 2, 3])], "float32")
    loss = weighted(spelled_out(linalg, kind, f), weights)
    gradient = target.evaluate(autograd(loss), x)
    assert np.isnan(gradient[0]).all()
    assert_close(gradient[1], torch_beside(target).evaluate(grad(loss), x[1]))


@pytest.mark.parametrize("kind", KINDS)
def test_an_unknown_derivative_names_the_remedy(target, kind):
    x = np.array([np.eye(3), np.diag([1, 2, 3])], "float32")
    loss = weighted(spelled_out(linalg, kind, log))
    with pytest.raises(LinAlgError, match=rf"of {kind}: matrix \[0\] .*funmh"), errstate("raise"):
        target.evaluate(autograd(loss), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("repeated", [0, 2])
def test_the_inverse_of_the_vectors_in_place_of_their_adjoint(target, dtype, repeated):
    def by_hand(x):
        w, v = linalg.eigh(as_hermitian(x))
        return v * exp(w)[..., None, :] @ linalg.inv(v)

    x = hermitian([repeated, repeated, 3], dtype, 200)
    exact = in_double(target, grad(weighted(linalg.expmh)), x)
    found = errors(target.evaluate(grad(weighted(by_hand)), x), exact)
    assert not (found > (0.05 if dtype == "float32" else 1e-3)).any()


def both_modes(function):
    """The result takes a point and a direction."""
    return lambda x, direction: (grad(weighted(function))(x), jvp(function)(x, direction))


def errors_of_both_modes(target, function, exact, x):
    arrays = x, gaussian(x.shape, x.dtype, seed=4)
    found = target.evaluate(both_modes(function), *arrays)
    return [*map(errors, found, in_double(target, both_modes(exact), *arrays))]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_function_spelled_out_near_a_repeated_value(target, kind, dtype):
    ulps = np.array([0, 3, 100, 1e4])
    x = np.array([hermitian([0.5, 1, 1 + k * eps(dtype)], dtype, 20) for k in ulps])
    functions = (
        spelled_out(linalg, kind, inverse_root),
        lambda x: linalg.powmh(symmetrised(x), -0.5),
    )
    reverse, forward = errors_of_both_modes(target, *functions, x)
    assert (np.array([reverse, forward])[:, 2:] < 10 / ulps[2:, None]).all()
    assert not (reverse[:2] > (0.25 if dtype == "float32" else 1e-3)).any()
    assert_tangents_within(target, forward[:2], 100 * eps(dtype))


@pytest.mark.parametrize("kind", ["eigh", "svd", "eigh_generalized"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_subspace_with_a_function_of_all_values(target, kind, dtype):
    x = np.array([hermitian([1, 1, 1, 2, 2, 5], dtype, 10, rotated) for rotated in (False, True)])

    def ours(x):
        left, w, right = factors(linalg, kind, symmetrised(x))
        return left * (w < 1.5)[..., None, :] @ right + log(w).sum(-1)[..., None, None]

    def exact(x):
        x = symmetrised(x)
        return linalg.funmh(x, lambda w: w < 1.5) + torch.logdet(x).real[..., None, None]

    reverse, forward = errors_of_both_modes(target, ours, exact, x)
    assert (reverse < 100 * eps(dtype)).all()
    assert_tangents_within(target, forward, 100 * eps(dtype))


@pytest.mark.parametrize("kind", KINDS)
def test_forward_mode_through_a_map_at_a_repeated_value(target, kind):
    x = np.moveaxis(hermitian([1, 1, 1, 2, 2, 5], "float64", 4), 0, 1)
    arrays = x, gaussian(x.shape, "float64", seed=4)

    def below(w):
        return w.real < 1.5

    found = target.evaluate(jvp(vmap(spelled_out(linalg, kind, below), 1)), *arrays)
    exact = in_double(target, jvp(vmap(lambda x: linalg.funmh(symmetrised(x), below), 1)), *arrays)
    assert_tangents_within(target, errors(found, exact), 100 * eps("float64"))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_forward_mode_through_eig_at_a_repeated_value(target, dtype):
    """The last two have a Jordan block, in the tangent and in the matrix."""
    basis = np.eye(4) + 0.2 * gaussian((10, 4, 4), np.result_type(dtype, float))
    basis[-2:] = np.eye(4)
    a, direction = basis * [2, 1, 2, 2] @ np.linalg.inv(basis), gaussian(basis.shape, dtype, seed=4)
    direction[-2], a[-1, 2, 3] = np.eye(4, k=1), 1
    x = a.astype(dtype)

    def exponential(x):
        v, w, inverse = factors(linalg, "eig", x)
        return v * exp(w)[..., None, :] @ inverse, w, v

    def pushed(x, direction):
        (_, w, v), (found, _, _) = library_of(x).jvp(exponential, (x,), (direction,))
        return found, w, v

    found, w, v = target.evaluate(pushed, x, direction)
    assert (abs(x @ v - v * w[..., None, :]) < 100 * eps(dtype)).all()
    assert_close(np.linalg.norm(v, axis=-2), np.ones_like(w.real))
    exact = in_double(target, jvp(torch.linalg.matrix_exp), x, direction)
    assert_tangents_within(target, errors(found, exact)[:-2], 300 * eps(dtype))
    assert np.isnan(found[-2:]).any((1, 2)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_one_vector_of_a_repeated_value_has_nan_and_one_value_a_subgradient(target, kind):
    of_vector = grad(lambda x: factors(linalg, kind, symmetrised(x))[0][..., 1].real.sum())
    of_value = grad(lambda x: factors(linalg, kind, x)[1][:, 1].real.sum())
    found = target.evaluate(together(of_vector, of_value), hermitian([5, 5, 5], "float64", 5))
    assert np.isnan(found[0]).all()
    assert np.isfinite(found[1]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("rotated", [False, True])
def test_eig_of_a_jordan_block(target, dtype, n, rotated):
    q = np.linalg.qr(gaussian((10, n, n), "float64")).Q if rotated else np.eye(n)[None]
    x = (q @ (np.eye(n) + np.eye(n, k=1)) @ q.mT).astype(dtype)

    def loss(x):
        return exp(linalg.eigvals(x)).sum().real

    expected = in_double(target, torch.linalg.matrix_exp, x).mT
    for found in target.evaluate(together(jacrev(loss), jacfwd(loss)), x):
        assert not (errors(found, expected) > 0.05).any()
    if not rotated:
        with pytest.raises(LinAlgError, match="is defective"), errstate("raise"):
            target.evaluate(grad(loss), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_function_spelled_out_near_a_jordan_block(target, dtype):
    """The values count as resolved in all, but only the last is far enough from the block."""
    blocks = [
        [[1, d], [0, 1 + gap]]
        for d, gap in ((3e3 * eps(dtype), 30 * eps(dtype)), (1, eps(dtype) ** 0.4), (1, 0.25))
    ]
    x = np.array(blocks, dtype)

    @weighted
    def by_hand(x):
        v, w, inverse = factors(linalg, "eig", x)
        return v * exp(w)[..., None, :] @ inverse

    expected = in_double(target, grad(weighted(torch.linalg.matrix_exp)), x)
    for found in target.evaluate(together(vmap(jacrev(by_hand)), vmap(jacfwd(by_hand))), x):
        assert np.isnan(errors(found, expected)[:2]).all()
        assert errors(found, expected)[2] < 1000 * eps(dtype)


def second_derivative(loss, outer=jacrev, inner=jacrev):
    return outer(inner(lambda x: loss(symmetrised(x))))


each_outer_mode = pytest.mark.parametrize("outer", [jacrev, jacfwd])
each_inner_mode = pytest.mark.parametrize("inner", [jacrev, jacfwd])


def first_projector(x):
    power = torch.linalg.matrix_power(torch.linalg.inv(x), 64)  # inverse iteration
    return power[0, 0] / power.trace()


@each_outer_mode
@each_inner_mode
@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (lambda x: exp(linalg.eigvalsh(x)).sum(), lambda x: linalg.matrix_exp(x).trace()),
        (lambda x: log(linalg.svdvals(x)).sum(), torch.logdet),
        (lambda x: log(linalg.eigvals(x)).sum().real, torch.logdet),
        (lambda x: linalg.eigh(x)[1][0, 0] ** 2, first_projector),
        (weighted(lambda x: linalg.svd(x)[0] @ linalg.svd(x)[2]), lambda x: x.square().sum() * 0),
        (weighted(lambda x: linalg.funmh(x, exp)), weighted(linalg.matrix_exp)),
    ],
)
def test_second_derivatives_at_a_repeated_value(target, ours, exact, outer, inner):
    ours = second_derivative(ours, outer, inner)
    for rotated in (False, True):
        (x,) = hermitian([1, 2, 2], "float64", rotated=rotated)
        found, expected = target.evaluate(ours, x), in_double(target, second_derivative(exact), x)
        assert np.isnan(found).any() or np.allclose(found, expected, atol=1e-8)


@each_outer_mode
def test_second_derivatives_near_a_repeated_value(target, outer):
    functions = spelled_out(linalg, "eigh", exp), lambda x: linalg.funmh(x, exp)
    both = together(*(second_derivative(weighted(f), outer) for f in functions))
    for gap in (1e-5, 1e-1):
        (x,) = hermitian([0.5, 1, 1 + gap], "float32")
        by_hand, by_funmh = target.evaluate(both, x)
        expected = in_double(target, second_derivative(weighted(linalg.expmh)), x)
        assert np.isnan(by_hand).all() if gap < 1e-3 else abs(by_hand - expected).max() < 1e-3
        assert abs(by_funmh - expected).max() < 20 * eps("float32") / gap


@each_outer_mode
@each_inner_mode
@pytest.mark.parametrize("length", [0, 1])
def test_the_second_derivative_at_a_minimum(target, length, outer, inner):
    x = np.diag([1.0, 2, 4])

    def loss_of(library):
        return lambda x: (library.eigh(x)[1][0, 0] ** 2 - length) ** 2

    found = target.evaluate(second_derivative(loss_of(linalg), outer, inner), x)
    assert_close(found, in_double(target, second_derivative(loss_of(torch.linalg)), x))


@pytest.mark.parametrize("shape", [(5, 5), (6, 4), (4, 6), (4, 3)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_svd_at_low_rank(target, shape, dtype):
    (m, n), rank, bound = shape, 2, 300 * eps(dtype)
    x = gaussian((8, m, rank), dtype) @ gaussian((8, rank, n), dtype, seed=1)
    direction = gaussian(x.shape, dtype, seed=2)

    def rebuilt(x):
        u, s, vh = linalg.svd(x, full_matrices=False)
        return u * s[..., None, :] @ vh

    def null_space(x):
        vh = linalg.svd(x)[2][..., rank:, :]
        return adjoint(vh) @ vh

    def exact(x):
        return linalg.funmh(x.mH @ x, lambda w: w < 1e-6)

    found = target.evaluate(jvp(rebuilt), x, direction)
    assert_tangents_within(target, errors(found, direction), bound)
    reverse, forward = errors_of_both_modes(target, null_space, exact, x)
    assert (reverse < bound).all()
    assert_tangents_within(target, forward, bound)


@each_outer_mode
def test_the_second_derivative_of_an_isolated_value_beside_repeated_ones(target, outer):
    def by_iteration(x):
        power = torch.linalg.matrix_power(x / 5, 32)
        return (power @ x).trace() / power.trace()

    ours = second_derivative(lambda x: linalg.eigvalsh(x)[-1], outer)
    for x in hermitian([1, 1, 5], "float64", 4):
        assert_close(
            target.evaluate(ours, x), in_double(target, second_derivative(by_iteration), x)
        )


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_a_semidefinite_matrix_in_half_precision_has_a_root(target, name):
    factor, xp = gaussian((20, 6, 2), "float32"), target.xp
    x, indefinite = (
        xp.astype(target.put(a), getattr(xp, name))
        for a in (factor @ factor.mT, np.diag([1, -0.1]))
    )
    with errstate("raise"):
        found = x, linalg.sqrtmh(x), linalg.powmh(x, 0.5)
        with pytest.raises(LinAlgError, match="not positive semidefinite"):
            linalg.sqrtmh(indefinite)
    x, *roots = (target.get(xp.astype(y, xp.float64)) for y in found)
    unit = float(xp.finfo(indefinite.dtype).eps)
    assert all((errors(root @ root, x) < 2 * unit).all() for root in roots)
