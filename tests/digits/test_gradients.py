"""Derivatives through eigenvectors and singular vectors are right or NaN."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from torch.func import grad, jacfwd, jacrev, jvp, vmap
from torch.testing import assert_close

from xla_linalg import LinAlgError, errstate, linalg
from xla_linalg_backends.torch import BACKEND

from ..support import targets
from ..support.families import adjoint, eps, gaussian
from ..training.cases import traced_on_one_route
from .reference import assert_within_a_digit

pytestmark = targets.only(["torch-cpu-library", "torch-cpu-simd", "torch-cuda-kernels"])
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
    a = (q * np.array(values) @ adjoint(q)).astype(dtype)
    return (a + adjoint(a)) / 2


def factors(library, kind, x):
    """Return left, w and right, whose product is the positive definite x."""
    if kind == "svd":
        return library.svd(x)
    if kind == "eig":
        w, v = library.eig(x)
        return v, w, library.inv(v)
    identity = torch.eye(x.shape[-1]).to(x)
    w, v = library.eigh(x) if kind == "eigh" else library.eigh_generalized(x, identity)
    return v, w, v.mH


def spelled_out(library, kind, f):
    def function(x):
        left, w, right = factors(library, kind, (x + x.mH) / 2)
        return left * f(w)[..., None, :] @ right

    return function


def weighted(function, weights=None):
    def loss(x):
        y = function(x)
        given = gaussian(y.shape[-2:], "float32", seed=3) if weights is None else weights
        return (y.real * torch.from_numpy(given).to(y.real)).sum()

    return loss


def errors(computed, exact):
    return ((computed - exact).abs().square().sum((-2, -1)) ** 0.5 / exact.norm(dim=(-2, -1))).cpu()


def wide(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def compared(loss_of, x):
    """Return our errors and torch's, against torch's gradient in double precision."""
    exact = grad(loss_of(torch.linalg))(wide(x))
    return [errors(grad(loss_of(library))(x), exact).numpy() for library in (linalg, torch.linalg)]


@pytest.mark.parametrize("large", [1e6, 1e12])
@pytest.mark.parametrize("kind", ["eigh", "svd", "eigh_generalized"])
def test_a_large_value_hides_no_gap(target, kind, large):
    x = target.put(np.array([[large, 0, 0], [0, 2, 0.5], [0, 0.5, 1]], "float32"))

    def loss(x):
        return factors(linalg, kind, x)[0][1, -1 if kind == "svd" else 0] ** 2

    for transform in (jacrev, jacfwd):
        assert transform(loss)(x)[1, 1].item() == pytest.approx(-(2**0.5) / 8, rel=1e-5)


def test_a_large_value_hides_no_term_of_polar_or_eig(target):
    x = target.put(np.array([[1e8, 0, 0], [0, 2, 0.5], [0, -0.3, 1]], "float32"))

    def unitary(library):
        return weighted(lambda x: library.svd(x)[0] @ library.svd(x)[2])

    found = grad(weighted(lambda x: linalg.polar(x).unitary))(x)
    assert errors(found, grad(unitary(torch.linalg))(wide(x))) < 10 * eps("float32")
    ours, theirs = compared(lambda library: lambda x: library.eig(x)[1].abs().pow(4).sum(), x)
    assert_within_a_digit(ours, theirs, "float32")


@pytest.mark.parametrize("kind", ["eigh", "svd"])
def test_whitening_by_hand(target, kind):
    x = target.put(hermitian(np.geomspace(1, 5e-5, 128), "float32"))
    ours, theirs = compared(lambda library: weighted(spelled_out(library, kind, torch.rsqrt)), x)
    assert ours < 0.01
    assert_within_a_digit(ours, theirs, "float32")


@pytest.mark.parametrize("n", [8, 32, 64])
def test_whitening_fewer_samples_than_features(target, n):
    """Half of the eigenvalues are the regulariser, to within rounding."""
    samples, weights = (target.put(gaussian((10, n // 2, n), "float32", seed)) for seed in (0, 1))

    def loss(inverse_root, x):
        covariance = x.mT @ x / x.shape[-2] + 1e-5 * torch.eye(n).to(x)
        return (x @ inverse_root(covariance) * weights).sum()

    def by_hand(covariance):
        w, v = linalg.eigh(covariance)
        return v * w[..., None, :].rsqrt() @ v.mT

    exact = grad(loss, 1)(lambda covariance: linalg.powmh(covariance, -0.5), samples.double())
    (found,) = torch.autograd.grad(loss(by_hand, samples.requires_grad_()), samples)
    assert ((found - exact).norm(dim=(-2, -1)) < 2e-3 * exact.norm(dim=(-2, -1))).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("root", "third", "f"),
    [(1.0, 5, torch.log), (0.0, 5, torch.sin), (3.0, 3, lambda w: w * w - 9)],
)
def test_a_function_that_is_zero_at_a_repeated_value(target, kind, root, third, f):
    """The pair's vectors get no gradient, although the loss needs their term."""
    x = target.put(np.array([np.diag([root, root, third]), np.eye(3) * root])).requires_grad_()
    assert torch.autograd.grad(spelled_out(linalg, kind, f)(x).real.sum(), x)[0].isnan().all()
    (exact,) = torch.autograd.grad(linalg.funmh(x, f).sum(), x)
    assert_close(exact[:, :2, :2], grad(f)(x.new_tensor(root)).expand(2, 2, 2))


@pytest.mark.parametrize("kind", KINDS)
@traced_on_one_route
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


@pytest.mark.parametrize("name", ["eigh", "svd", "eig", "eigh_generalized"])
@traced_on_one_route
def test_compiled_code_that_returns_unused_vectors(target, name):
    def decompose(x):
        others = [torch.eye(3, dtype=x.dtype, device=x.device)] * (name == "eigh_generalized")
        return getattr(linalg, name)(x, *others)

    x = target.put(np.array([np.diag([1.0, 5, 5]), np.eye(3)])).requires_grad_()
    torch.compiler.reset()
    values = torch.compile(decompose, backend="aot_eager", fullgraph=True)(x)[name == "svd"]
    assert_close(torch.autograd.grad(values.real.log().sum(), x)[0], torch.linalg.inv(x))


def test_the_eight_point_algorithm(target):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((2000, 8, 3)) + np.array([0, 0, 6])
    moved = points @ (np.eye(3) + 0.1 * rng.standard_normal((2000, 3, 3))) + 0.5
    first, second = (p / p[..., 2:] * [500, 500, 1] + [300, 300, 0] for p in (points, moved))
    rows = (first[..., None] * second[..., None, :]).reshape(2000, 8, 9)
    x = target.put(np.pad(rows, ((0, 0), (0, 1), (0, 0))).astype("float32"))

    def loss_of(library):
        return lambda x: (library.svd(x)[2][:, -1] @ torch.arange(9).to(x).cos()).square().sum()

    ours, theirs = compared(loss_of, x)
    assert (~(ours < 0.5)).sum() <= max(5, 2 * (~(theirs < 0.5)).sum())
    assert_within_a_digit(np.median(ours), np.median(theirs), "float32")


@pytest.mark.parametrize(
    ("kind", "f", "weights"),
    [
        *product(KINDS, [torch.rsqrt, torch.log], [None, np.ones((3, 3))]),
        *product(["eigh", "svd"], [torch.rsqrt], [1 - np.eye(3)]),
    ],
)
def test_a_function_spelled_out_at_the_identity_is_nan_alone(target, kind, f, weights):
    x = target.put(np.array([np.eye(3), np.diag([1, 2, 3])], "float32")).requires_grad_()
    loss = weighted(spelled_out(linalg, kind, f), weights)
    (gradient,) = torch.autograd.grad(loss(x), x)
    assert gradient[0].isnan().all()
    assert_close(gradient[1], grad(loss)(x[1]))
    with pytest.raises(LinAlgError, match=rf"of {kind}: matrix \[0\] .*funmh"), errstate("raise"):
        loss(x).backward()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("repeated", [0, 2])
def test_the_inverse_of_the_vectors_in_place_of_their_adjoint(target, dtype, repeated):
    def by_hand(x):
        w, v = linalg.eigh(x)
        return v * w.exp()[..., None, :] @ linalg.inv(v)

    x = target.put(hermitian([repeated, repeated, 3], dtype, 200))
    found = errors(grad(weighted(by_hand))(x), grad(weighted(linalg.expmh))(wide(x)))
    assert not (found > (0.05 if dtype == "float32" else 1e-3)).any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("ulps", [0, 3, 100, 1e4])
def test_a_function_spelled_out_near_a_repeated_value(target, kind, dtype, ulps):
    x = target.put(hermitian([0.5, 1, 1 + ulps * eps(dtype)], dtype, 20))
    direction = target.put(gaussian(x.shape, dtype, seed=4))
    function = spelled_out(linalg, kind, torch.rsqrt)

    def exact(x):
        return linalg.powmh((x + x.mH) / 2, -0.5)

    found = errors(grad(weighted(function))(x), grad(weighted(exact))(wide(x)))
    tangent = jvp(function, (x,), (direction,))[1]
    forward = errors(tangent, jvp(exact, (wide(x),), (wide(direction),))[1])
    if ulps >= 100:
        assert (torch.cat([found, forward]) < 10 / ulps).all()
    else:
        assert not (found > (0.25 if dtype == "float32" else 1e-3)).any()
        assert (forward < 100 * eps(dtype)).all()


@pytest.mark.parametrize("kind", ["eigh", "svd", "eigh_generalized"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("rotated", [False, True])
def test_a_subspace_with_a_function_of_all_values(target, kind, dtype, rotated):
    x = target.put(hermitian([1, 1, 1, 2, 2, 5], dtype, 10, rotated))

    def ours(x, apart=False):
        left, w, right = factors(linalg, kind, (x + x.mH) / 2)
        values = factors(linalg, kind, (x + x.mH) / 2)[1] if apart else w
        return left * (w < 1.5)[..., None, :] @ right + values.log().sum(-1)[..., None, None]

    def exact(x):
        x = (x + x.mH) / 2
        return linalg.funmh(x, lambda w: w < 1.5) + torch.logdet(x).real[..., None, None]

    expected = grad(weighted(exact))(wide(x))
    found = grad(weighted(ours))(x)
    if kind == "eig" and not rotated:  # V f(w) V^-1 can send back the very same gradients.
        assert found.isnan().all()
        found = grad(weighted(partial(ours, apart=True)))(x)
    assert (errors(found, expected) < 100 * eps(dtype)).all()
    direction = target.put(gaussian(x.shape, dtype, seed=4))
    expected = jvp(exact, (wide(x),), (wide(direction),))[1]
    assert (errors(jvp(ours, (x,), (direction,))[1], expected) < 100 * eps(dtype)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_forward_mode_through_a_map_at_a_repeated_value(target, kind):
    x = target.put(hermitian([1, 1, 1, 2, 2, 5], "float64", 4)).movedim(0, 1)
    direction = target.put(gaussian(x.shape, "float64", seed=4))

    def below(w):
        return w.real < 1.5

    found = jvp(vmap(spelled_out(linalg, kind, below), 1), (x,), (direction,))[1]
    expected = jvp(vmap(lambda x: linalg.funmh((x + x.mT) / 2, below), 1), (x,), (direction,))[1]
    assert (errors(found, expected) < 100 * eps("float64")).all()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_forward_mode_through_eig_at_a_repeated_value(target, dtype):
    """The last two have a Jordan block, in the tangent and in the matrix."""
    basis = np.eye(4) + 0.2 * gaussian((10, 4, 4), np.result_type(dtype, float))
    basis[-2:] = np.eye(4)
    a, direction = basis * [2, 1, 2, 2] @ np.linalg.inv(basis), gaussian(basis.shape, dtype, seed=4)
    direction[-2], a[-1, 2, 3] = np.eye(4, k=1), 1
    x, direction = target.put(a.astype(dtype)), target.put(direction)

    def exponential(x):
        v, w, inverse = factors(linalg, "eig", x)
        return v * w.exp()[..., None, :] @ inverse, w, v

    (_, w, v), (found, _, _) = jvp(exponential, (x,), (direction,))
    assert ((x.to(v) @ v - v * w[..., None, :]).abs() < 100 * eps(dtype)).all()
    assert_close(v.norm(dim=-2), torch.ones_like(w.real))
    expected = jvp(torch.linalg.matrix_exp, (wide(x),), (wide(direction),))[1]
    assert (errors(found, expected)[:-2] < 300 * eps(dtype)).all()
    assert found[-2:].isnan().any((1, 2)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_one_vector_of_a_repeated_value_has_nan_and_one_value_a_subgradient(target, kind):
    x = target.put(hermitian([5, 5, 5], "float64", 5))
    assert grad(lambda x: factors(linalg, kind, x)[0][..., 1].real.sum())(x).isnan().all()
    assert grad(lambda x: factors(linalg, kind, x)[1][:, 1].real.sum())(x).isfinite().all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("rotated", [False, True])
def test_eig_of_a_jordan_block(target, dtype, n, rotated):
    q = np.linalg.qr(gaussian((10, n, n), "float64")).Q if rotated else np.eye(n)[None]
    x = target.put((q @ (np.eye(n) + np.eye(n, k=1)) @ q.mT).astype(dtype))

    def loss(x):
        return linalg.eigvals(x).exp().sum().real

    expected = torch.linalg.matrix_exp(wide(x)).mT
    for transform in (jacrev, jacfwd):
        assert not (errors(transform(loss)(x), expected) > 0.05).any()
    if not rotated:
        with pytest.raises(LinAlgError, match="is defective"), errstate("raise"):
            grad(loss)(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_function_spelled_out_near_a_jordan_block(target, dtype):
    """The values count as resolved in all, but only the last is far enough from the block."""
    blocks = [
        [[1, d], [0, 1 + gap]]
        for d, gap in ((3e3 * eps(dtype), 30 * eps(dtype)), (1, eps(dtype) ** 0.4), (1, 0.25))
    ]
    x = target.put(np.array(blocks, dtype))

    def by_hand(x):
        v, w, inverse = factors(linalg, "eig", x)
        return v * w.exp()[..., None, :] @ inverse

    expected = grad(weighted(torch.linalg.matrix_exp))(wide(x))
    for transform in (jacrev, jacfwd):
        found = errors(vmap(transform(weighted(by_hand)))(x), expected)
        assert found[:2].isnan().all()
        assert found[2] < 1000 * eps(dtype)


def second_derivatives(loss, x):
    for outer, inner in product((jacrev, jacfwd), repeat=2):
        yield outer(inner(lambda x: loss((x + x.mT) / 2)))(x)


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (lambda x: linalg.eigvalsh(x).exp().sum(), lambda x: linalg.matrix_exp(x).trace()),
        (lambda x: linalg.svdvals(x).log().sum(), torch.logdet),
        (lambda x: linalg.eigvals(x).log().sum().real, torch.logdet),
        (lambda x: linalg.eigh(x)[1][0, 0] ** 2, None),
        (weighted(lambda x: linalg.svd(x)[0] @ linalg.svd(x)[2]), lambda x: x.square().sum() * 0),
        (weighted(lambda x: linalg.funmh(x, torch.exp)), weighted(linalg.matrix_exp)),
    ],
)
def test_second_derivatives_at_a_repeated_value(target, ours, exact, rotated):
    x = target.put(hermitian([1, 2, 2], "float64", rotated=rotated)[0])

    def first_projector(x):  # by inverse iteration
        power = torch.linalg.matrix_power(torch.linalg.inv(x), 64)
        return power[0, 0] / power.trace()

    expected = next(second_derivatives(exact or first_projector, x))
    for found in second_derivatives(ours, x):
        assert found.isnan().any() or torch.allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("gap", [1e-5, 1e-1])
def test_second_derivatives_near_a_repeated_value(target, gap):
    x = target.put(hermitian([0.5, 1, 1 + gap], "float32")[0])
    expected = next(second_derivatives(weighted(linalg.expmh), wide(x)))
    by_hand, by_funmh = spelled_out(linalg, "eigh", torch.exp), lambda x: linalg.funmh(x, torch.exp)
    for outer in (jacrev, jacfwd):
        found = outer(jacrev(weighted(by_hand)))(x)
        assert found.isnan().all() if gap < 1e-3 else (found - expected).abs().max() < 1e-3
        found = outer(jacrev(lambda x: weighted(by_funmh)((x + x.mT) / 2)))(x)
        assert (found - expected).abs().max() < 20 * eps("float32") / gap


@pytest.mark.parametrize("length", [0, 1])
def test_the_second_derivative_at_a_minimum(target, length):
    x = target.put(np.diag([1.0, 2, 4]))

    def loss_of(library):
        return lambda x: (library.eigh(x)[1][0, 0] ** 2 - length) ** 2

    expected = next(second_derivatives(loss_of(torch.linalg), x))
    for found in second_derivatives(loss_of(linalg), x):
        assert_close(found, expected)


@pytest.mark.parametrize("shape", [(5, 5), (6, 4), (4, 6), (4, 3)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_svd_at_low_rank(target, shape, dtype):
    (m, n), rank = shape, 2
    x = target.put(gaussian((8, m, rank), dtype) @ gaussian((8, rank, n), dtype, seed=1))
    direction = target.put(gaussian(x.shape, dtype, seed=2))

    def rebuilt(x):
        u, s, vh = linalg.svd(x, full_matrices=False)
        return u * s[..., None, :] @ vh

    def null_space(x):
        vh = linalg.svd(x)[2][..., rank:, :]
        return vh.mH @ vh

    def exact(x):
        return linalg.funmh(x.mH @ x, lambda w: w < 1e-6)

    bound = 300 * eps(dtype)
    assert (errors(jvp(rebuilt, (x,), (direction,))[1], direction) < bound).all()
    expected = jvp(exact, (wide(x),), (wide(direction),))[1]
    assert (errors(jvp(null_space, (x,), (direction,))[1], expected) < bound).all()
    assert (errors(grad(weighted(null_space))(x), grad(weighted(exact))(wide(x))) < bound).all()


def test_the_second_derivative_of_an_isolated_value_beside_repeated_ones(target):
    for x in target.put(hermitian([1, 1, 5], "float64", 4)):

        def by_iteration(x):
            power = torch.linalg.matrix_power(x / 5, 32)
            return (power @ x).trace() / power.trace()

        expected = next(second_derivatives(by_iteration, x))
        for outer in (jacrev, jacfwd):
            assert_close(outer(jacrev(lambda x: linalg.eigvalsh((x + x.mT) / 2)[-1]))(x), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_semidefinite_matrix_in_half_precision_has_a_root(target, dtype):
    factor = gaussian((20, 6, 2), "float32")
    x, unit = target.put(factor @ factor.mT).to(dtype), torch.finfo(dtype).eps
    with errstate("raise"):
        roots = wide(linalg.sqrtmh(x)), wide(linalg.powmh(x, 0.5))
        with pytest.raises(LinAlgError, match="not positive semidefinite"):
            linalg.sqrtmh(torch.tensor([1, -0.1]).diag().to(x))
    assert all((errors(root @ root, wide(x)) < 2 * unit).all() for root in roots)
