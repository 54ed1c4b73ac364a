"""Roots, logarithms and matrix equations of defective, nearly singular and badly scaled input."""

import warnings
from functools import cache

import mpmath
import numpy as np
import pytest
import scipy.linalg

from xla_linalg import errstate, linalg
from xla_linalg_backends.core.ops.schur import shortcuts

from ..support import targets
from ..support.calls import assert_all_nan
from ..support.families import eps, gaussian
from ..support.hard_eigenproblems import graded
from ..support.transforms import autograd, torch_beside
from .reference import assert_within_a_digit, exactly, relative_error

TARGETS = ["numpy-cpu-library", "torch-cpu-simd", "numpy-host-kernels", *targets.GPU_KERNELS]
TARGETS += targets.JAX_KERNELS
one_build = targets.repeats(lambda target, dtype, **_: "host" in target and dtype != "float32")
N = 3


@cache
def matrices(dtype):
    """Their eigenvalues are in the right half plane. The first five are triangular."""
    random, eye, above = gaussian((4, N, N), "float64"), np.eye(N), np.eye(N, k=1)
    q, benign = np.linalg.qr(random[0]).Q, eye + random[1] / 4
    units = np.geomspace(1e-3, 1e3, N)
    return np.array(
        [
            2 * eye + above,
            np.diag([0.32346, 0.30089, 0.32210]) + 3e4 * np.triu(np.ones((N, N)), 1),
            np.diag([1e-12, 2e-12, 1e12]) + above,
            np.diag(1 + 4 * eps(dtype) * np.arange(N)) + above,
            eye + 1e-5 * np.triu(random[2]),
            q @ (eye + above) @ q.T,
            q * [1, 0.5, 1e3 * eps(dtype)] @ q.T,
            graded(benign, 2),
            benign @ benign.T * units * units[:, None],
            scipy.linalg.expm((random[3] - random[3].T) / 2),
        ],
        dtype,
    )


def _by_eigenvalues(function, a):
    """A perturbation far below rounding makes any matrix diagonalisable."""
    values, v = mpmath.eig(a + mpmath.diag([k * mpmath.mpf(10) ** -28 for k in range(N)]))
    return v * mpmath.diag([*map(function, values)]) * v**-1


@cache
def references(name, dtype):
    """Return the operands, the exact results and SciPy's, which starts from the same Schur form."""
    a, q, eye = matrices(dtype), gaussian((N, N), dtype), np.eye(N)
    if name in ("sqrtm", "logm"):
        function = getattr(mpmath, name[:-1])
        operands, exact = [a], [exactly(lambda x: _by_eigenvalues(function, x), x) for x in a]
    else:
        if is_discrete := "discrete" in name:
            a = (a / (2 * abs(np.linalg.eigvals(a)).max(axis=-1)[:, None, None])).astype(dtype)

        def solution(x, i, column):
            pairs = [(i, i, 1), (x, x, -1)] if is_discrete else [(x, i, 1), (i, x, 1)]
            terms = (sign * np.kron(y.tolist(), z.tolist()) for y, z, sign in pairs)
            return mpmath.matrix(sum(terms).tolist()) ** -1 * column

        exact = [exactly(solution, x, eye, q.ravel()).reshape(N, N) for x in a]
        operands = [a, a.mT, q] if name == "solve_sylvester" else [a, q]
    with warnings.catch_warnings(action="ignore"):
        if name == "logm":  # SciPy would widen a dense matrix, and so keep digits that it has not.
            forms = (scipy.linalg.schur(x, "complex") for x in a)
            theirs = [z @ scipy.linalg.logm(t).astype(t.dtype) @ z.conj().T for t, z in forms]
        elif "discrete" in name:  # Its bilinear method, which it would widen too
            w = np.linalg.inv(a + (eye := eye.astype(dtype)))
            theirs = scipy.linalg.solve_continuous_lyapunov(w @ (a - eye), -2 * w @ q @ w.mT)
        else:
            theirs = getattr(scipy.linalg, name)(*operands)
    return operands, np.array(exact), np.array(theirs)


@one_build
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name",
    ["sqrtm", "logm", "solve_sylvester", "solve_continuous_lyapunov", "solve_discrete_lyapunov"],
)
def test_we_keep_the_digits_that_scipy_keeps(target, name, dtype):
    operands, exact, theirs = references(name, dtype)
    ours = target.run(getattr(linalg, name), *operands)
    # A triangular matrix's function is right entry by entry, and any other as a whole.
    scale = np.broadcast_to(abs(exact).max(axis=(1, 2), keepdims=True), exact.shape).copy()
    if name in ("sqrtm", "logm"):
        scale[:5] = np.maximum(abs(exact[:5]), scale[:5] * 1e-12)
    errors = (relative_error(y, exact, scale).max(axis=(1, 2)) for y in (ours, theirs))
    assert_within_a_digit(*errors, dtype)


@one_build
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", ["sqrtm", "logm", "solve_continuous_lyapunov", "solve_discrete_lyapunov"]
)
def test_mixed_units_cost_few_digits(target, name, dtype):
    """Entries that are tiny in any units, as in the last two matrices, must not be balanced."""
    a, q = gaussian((len(matrices(dtype)), N, N), dtype) / 6, gaussian((N, N), dtype)
    a[-1, :, 0] *= 1e-12
    a[-2] = np.eye(N, k=1) + a[-2] * 1e-12
    a += np.eye(N) * ("discrete" not in name)
    units = np.ones((len(a), N, 1), dtype)
    units[:-2, :, 0] = [1, 2.0**10, 2.0**-10]
    is_equation = "lyapunov" in name
    scale = units * units.mT if is_equation else units / units.mT
    exact = getattr(scipy.linalg, name)(*[a.astype(float), q.astype(float)][: 1 + is_equation])
    ours = target.run(
        getattr(linalg, name), *[a * (units / units.mT), q * scale][: 1 + is_equation]
    )
    assert_keeps_digits(ours / scale, exact, dtype)


def sylvester_in_mixed_units(dtype):
    """Return operands in equal units, and the units of the rows and of the columns.

    The spectra are too close for an iteration. The last two a are tiny in any units but for a few
    entries, which b outweighs, and so must not be balanced.
    """
    count, eye = len(matrices(dtype)), np.eye(N)
    a, b, q = (gaussian((count, N, N), dtype, seed) for seed in range(3))
    a, b = a / 2 + np.diag([3, 3, -3]), b / 2 + np.diag([1, -1, 0])
    a[-2:], b[-2:] = np.eye(N, k=1) + a[-2:] * [[[1e-12]], [[1e-6]]], b[-2:] / 4 + eye
    rows, columns = np.ones((2, count, N, 1), dtype)
    rows[:-2, :, 0], columns[::2, :, 0] = [1, 2.0**10, 2.0**-10], [2.0**-9, 1, 2.0**11]
    return [x.astype(dtype) for x in (a, b, q)], rows, columns


def in_units(operands, rows, columns):
    a, b, q = operands
    return a * (rows / rows.mT), b * (columns / columns.mT), q * (rows / columns.mT)


def assert_keeps_digits(ours, exact, dtype):
    errors = relative_error(ours, exact, abs(exact).max(axis=(1, 2), keepdims=True))
    assert errors.max() < 300 * eps(dtype)


@one_build
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_mixed_units_cost_a_sylvester_equation_few_digits(target, dtype):
    operands, rows, columns = sylvester_in_mixed_units(dtype)
    exact = scipy.linalg.solve_sylvester(*(x.astype(float) for x in operands))
    ours = target.run(linalg.solve_sylvester, *in_units(operands, rows, columns))
    assert_keeps_digits(ours * (columns.mT / rows), exact, dtype)


@targets.only([x for x in TARGETS if "host" not in x])
@pytest.mark.parametrize("order", [2, N])
def test_a_shared_matrix_is_balanced_as_its_copies_are(target, order):
    (a, b, q), rows, columns = sylvester_in_mixed_units("float32")
    operands, columns = (a[0], b[:-2, :order, :order], q[:-2, :, :order]), columns[:-2, :order]
    exact = scipy.linalg.solve_sylvester(*(x.astype(float) for x in operands))
    a, b, q = in_units(operands, rows[0], columns)
    results = (target.run(linalg.solve_sylvester, x, b, q) for x in (a, np.stack([a] * len(b))))
    scale = abs(exact).max(axis=(1, 2), keepdims=True)
    errors = (relative_error(x * (columns.mT / rows[0]), exact, scale) for x in results)
    assert_within_a_digit(*(x.max(axis=(1, 2)) for x in errors), "float32")


@targets.only(["torch-cpu-simd", "torch-cuda-kernels", *targets.JAX_KERNELS])
@pytest.mark.parametrize(
    "name",
    ["sqrtm", "logm", "solve_sylvester", "solve_continuous_lyapunov", "solve_discrete_lyapunov"],
)
def test_mixed_units_cost_gradients_few_digits(target, name):
    """The operands change their units inside the graph, so the gradients should not change."""
    operands, rows, columns = sylvester_in_mixed_units("float32")
    a, b, q, rows, columns = (x[:-2] for x in (*operands, rows, columns))
    if name != "solve_sylvester":
        a, columns = a / 12 + np.eye(N, dtype=a.dtype) / 2, rows if name.endswith("m") else 1 / rows
    places = {"solve_sylvester": (0, 1, 2), "sqrtm": (0,), "logm": (0,)}.get(name, (0, 2))

    def loss(a, b, q, rows, columns, weights):
        changed = in_units([a, b, q], rows, columns)
        x = getattr(linalg, name)(*(changed[k] for k in places)) * (columns.mT / rows)
        return (x.real * weights).sum()

    plain = (x.astype(float) for x in (a, b, q, rows**0, columns**0, q.mT))
    exact = torch_beside(target).evaluate(autograd(loss, places), *plain)
    found = target.evaluate(autograd(loss, places), a, b, q, rows, columns, q.mT)
    for ours, expected in zip(found, exact, strict=True):
        assert_keeps_digits(ours, expected, "float32")


def graded_definite(n, decades):
    """Return matrices D C D, with their eigenvalues and vectors from a factor's SVD in double."""
    g, units = gaussian((8, n, n), "float64"), np.logspace(0, -decades, n)
    a = ((g @ g.mT / n + np.eye(n)) * units * units[:, None]).astype("float32")
    vectors, roots, _ = np.linalg.svd(np.linalg.cholesky(a.astype(float)))
    return a, roots**2, vectors


def assert_small_values_kept(a, found, exact):
    theirs = scipy.linalg.schur(a)[0].diagonal(0, -2, -1)
    errors = (relative_error(np.sort(x)[:, ::-1], exact).max() for x in (found, theirs))
    assert_within_a_digit(*errors, a.dtype)


@targets.only(["numpy-cpu-simd", *targets.GPU_KERNELS])
@pytest.mark.parametrize(("n", "decades"), [(16, 9), (40, 8)])
def test_graded_rows_and_columns_keep_their_small_eigenvalues(target, n, decades):
    """They are far below the smallest row, and at order 40 the first takes many sweeps."""
    a, values, v = graded_definite(n, decades)
    assert_small_values_kept(a, target.run(linalg.eigvals, a), values)
    assert_small_values_kept(a, target.run(linalg.schur, a)[0].diagonal(0, -2, -1), values)
    exact = v * np.log(values)[:, None] @ v.mT
    assert_keeps_digits(target.run(linalg.logm, a), exact, a.dtype)


def chains_in_growing_units():
    """Return weakly coupled chains, right-hand sides, and units that balancing leaves alone."""
    links = np.triu(np.tril(gaussian((6, N, N), "float32"), 1), -1)
    a = (links / 100 + np.diag([0.3, 0.45, 0.6])).astype("float32")
    units = 2 ** np.array([[[-6], [0], [6]], [[6], [0], [-6]]] * 3, "float32")
    return a * (units / units.mT), gaussian(a.shape, "float32", 1) * (units * units.mT), units


@targets.only([x for x in TARGETS if "host" not in x])
def test_a_chain_costs_no_more_digits_than_in_scipy(target, monkeypatch):
    monkeypatch.setattr(shortcuts, "_LEAST_ORDER", np.inf)
    a, q, units = chains_in_growing_units()

    def error(x, exact):
        x, exact = (y / (units * units.mT) for y in (x, exact))
        return relative_error(x, exact, abs(exact).max(axis=(1, 2), keepdims=True)).max()

    exact = scipy.linalg.solve_discrete_lyapunov(a.astype(float), q.astype(float))
    assert error(target.run(linalg.solve_discrete_lyapunov, a, q), exact) < 30 * eps(a.dtype)
    # In these units, the Schur form of a is accurate for X's rows, and that of b^H for its columns.
    a, q, units = a[1::2], q[1::2], units[1::2]
    exact = scipy.linalg.solve_sylvester(*(x.astype(float) for x in (a, a.mT, q)))
    theirs = error(scipy.linalg.solve_sylvester(a, a.mT, q), exact)
    assert error(target.run(linalg.solve_sylvester, a, a.mT, q), exact) < 10 * theirs


def near_the_unit_circle(n):
    """Return slowly sampled systems, the same with the other sign, lightly damped rotations, and
    a triple pole, which iterative refinement would spoil."""
    g, eye = gaussian((3, 1, n, n), "float64") / n**0.5, np.eye(n)
    gaps = np.array([2e-3, 1e-4, 4e-6])[:, None, None]
    slow, rotations = eye + gaps * (g - 2.5 * eye), scipy.linalg.expm(0.7 * (g - g.mT))
    poles, q = np.linspace(-0.3, 0.5, n), np.linalg.qr(g).Q
    defective = np.diag([0.98] * 3 + [*poles[3:]]) + np.diag([1, 1] + [0] * (n - 3), k=1)
    families = slow, -slow, rotations * (1 - gaps[:2]), q @ defective @ q.mT
    return np.concat(families, axis=1).astype("float32")


def by_cayleys_transform(a, q):
    """It is SciPy's method from order 10, which SciPy would widen."""
    eye = np.eye(a.shape[-1], dtype=a.dtype)
    w = scipy.linalg.inv(a + eye, assume_a="general")
    return scipy.linalg.solve_continuous_lyapunov(w @ (a - eye), -2 * w @ q @ w.mT)


@targets.only([x for x in TARGETS if "host" not in x and "jax-cpu" not in x])
@pytest.mark.parametrize("n", [10, 20])
@pytest.mark.parametrize("way", ["batch", "lone", "gradient"])
def test_eigenvalues_near_the_unit_circle_cost_no_more_digits_than_in_scipy(target, way, n):
    a, q = near_the_unit_circle(n), gaussian((n, n), "float32", 1)
    exact, theirs = (by_cayleys_transform(a.astype(x), q.astype(x)) for x in (float, a.dtype))
    if way == "gradient" and target.library == "torch":  # That of q solves the adjoint equation.
        side = target.put(np.zeros_like(a)).requires_grad_()
        x = linalg.solve_discrete_lyapunov(target.put(a).mT, side)
        x.backward(target.put(q).expand_as(x))
        ours = target.get(side.grad)
    elif way == "lone":
        found = [target.run(linalg.solve_discrete_lyapunov, x, q) for x in a.reshape(-1, n, n)]
        ours = np.reshape(found, a.shape)
    else:
        ours = target.run(linalg.solve_discrete_lyapunov, a, q)
    scale = abs(exact).max(axis=(2, 3), keepdims=True)
    errors = (relative_error(y, exact, scale).max(axis=(0, 2, 3)) for y in (ours, theirs))
    assert_within_a_digit(*errors, "float32")


@targets.only(["numpy-cpu-library", "torch-cpu-simd", *targets.GPU_KERNELS])
def test_eigenvalues_near_both_signs_cost_no_more_digits_than_in_scipy(target):
    """Its direct method is the peer, which it would widen."""
    a = np.diag([0.999, -0.999] * 2) + gaussian((200, 4, 4), "float64") / 1e5
    a, q = a.astype("float32"), gaussian(a.shape, "float32", 1)

    def directly(a):
        products = np.einsum("bij,bkl->bikjl", a, a).reshape(-1, 16, 16)
        return np.linalg.solve(np.eye(16, dtype=a.dtype) - products, q.reshape(-1, 16, 1))

    exact, ours = directly(a.astype(float)), target.run(linalg.solve_discrete_lyapunov, a, q)
    scale, found = abs(exact).max(axis=1, keepdims=True), (ours.reshape(exact.shape), directly(a))
    assert_within_a_digit(*(relative_error(x, exact, scale).max() for x in found), a.dtype)


@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
@pytest.mark.parametrize("function", [linalg.sqrtm, linalg.logm])
def test_an_eigenvalue_that_is_zero_but_for_rounding_leaves_no_gradient(target, function):
    q = np.linalg.qr(gaussian((6, N, N), "float64")).Q
    values = np.array([[[1, 0.5, 0]], [[1, 0.5, 1e-4]]] * 3)
    a = target.put((q * values @ q.mT).astype("float32")).requires_grad_()
    with errstate("nan"):
        function(a).real.sum().backward()
    assert_all_nan(target.get(a.grad)[::2])
    assert np.isfinite(target.get(a.grad)[1::2]).all()
