"""Roots, logarithms and equations of a few larger matrices, in one call of the extension."""

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, explain, linalg
from xla_linalg_backends.core.plan.planner import Planner
from xla_linalg_backends.cpu.lapack.routes import Request

from ..support import targets
from ..support.calls import assert_failed_alone
from ..support.families import DTYPES, adjoint, eps, gaussian
from ..support.ratios import norm, wide
from ..test_accuracy_schur import assert_logarithm, assert_root, assert_solves

TARGETS = ["numpy-cpu-simd", "torch-cpu-simd"]
N = 19
EYE = np.eye(N)
each_dtype = pytest.mark.parametrize(
    ("target", "dtype"),
    [targets.parameter(*case) for case in zip(TARGETS * 2, DTYPES, strict=True)],
    indirect=["target"],
)


@pytest.fixture
def native(target, monkeypatch):
    """Return a way to call that route, which must not decline."""

    def run(function, *arrays):
        assert explain(function, *map(target.put, arrays)).route.startswith("lapack:")
        return target.run(function, *arrays)

    monkeypatch.delattr(Request, "_portably")
    return run


def assert_near(x, exact, dtype, roundings):
    assert (norm(wide(x) - exact) <= roundings * eps(dtype) * norm(exact)).all()


@each_dtype
def test_with_and_without_negative_eigenvalues(native, dtype):
    n = 70  # A product of triangles has two tiles.
    a = (gaussian((2, n, n), dtype) / (3 * n**0.5) + np.eye(n)).astype(dtype)
    a[1, :3] *= -1
    root = native(linalg.sqrtm, a)
    assert_root(a, root)
    assert_logarithm(a, native(linalg.logm, a))
    assert np.linalg.eigvals(root).real.min() > -n * eps(dtype)
    assert root[0].imag.any() == np.iscomplexobj(a)


@each_dtype
def test_rounding_moves_no_eigenvalue_across_the_cut(native, dtype):
    q = np.linalg.qr(gaussian((N, N), "complex128" if "complex" in dtype else "float64")).Q
    values = np.repeat([-4.0, 0.0, 1.0], [6, 0, N - 6]), np.repeat([0.0, 1.0], [N - 1, 1])
    a = (q * np.array(values)[:, None] @ adjoint(q)).astype(dtype)
    exact = q * np.sqrt(np.array(values)[:, None] + 0j) @ adjoint(q)
    assert_near(native(linalg.sqrtm, a), exact, dtype, np.array([30, N]) * [N, eps(dtype) ** -0.5])


@each_dtype
def test_equations(native, dtype):
    a, q = gaussian((2, N, N), dtype) / 5, gaussian((2, N, N), dtype, seed=1)
    b, c = a[::-1, :3, :3], q[..., :3]
    assert_solves(a, b, c, native(linalg.solve_sylvester, a, b, c))
    assert_solves(b, a, c.mT, native(linalg.solve_sylvester, b, a, c.mT))
    assert_solves(a, adjoint(a), q, native(linalg.solve_continuous_lyapunov, a, q))
    assert_solves(a, adjoint(a), q, native(linalg.solve_discrete_lyapunov, a, q), discrete=True)


@pytest.mark.parametrize("name", ["sqrtm", "logm", "continuous", "discrete"])
def test_mixed_units_cost_no_digits(native, name):
    function = getattr(linalg, name, None) or getattr(linalg, f"solve_{name}_lyapunov")
    a, q = (
        (gaussian((N, N), "float32") / 16 + EYE / 2).astype("float32"),
        gaussian((N, N), "float32"),
    )
    units = 2 ** np.arange(-9, N - 9, dtype="float32")[:, None]
    scale, count = (units / units.T, 1) if name.endswith("m") else (units * units.T, 2)
    exact = native(function, *[a.astype(float), q.astype(float)][:count])
    ours = native(function, *[a * (units / units.T), q * scale][:count])
    assert_near(ours / scale, exact, "float32", 300)


def test_a_graded_matrix_keeps_its_small_eigenvalues(native):
    g, units = gaussian((N, N), "float64"), np.geomspace(1e-4, 1, N)[:, None]
    a = ((g @ g.T / N + EYE) * units * units.T).astype("float32")
    trace = np.trace(native(linalg.logm, a))
    assert abs(trace - np.linalg.slogdet(a.astype(float)).logabsdet) < 1e-3


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("sqrtm", [0, 0], "has no principal square root"),
        ("logm", [0, 1], "has no principal logarithm"),
        ("logm", [np.nan, 1], "holds NaN or inf"),
        ("solve_continuous_lyapunov", [1, -1], "gives a singular Lyapunov operator"),
        ("solve_discrete_lyapunov", [0, 1], "gives a singular Lyapunov operator"),
        ("solve_discrete_lyapunov", [0, -1], "gives a singular Lyapunov operator"),
    ],
)
def test_a_matrix_fails_alone(target, name, values, cause):
    function, a = getattr(linalg, name), np.stack([EYE / 2 + np.eye(N, k=1) / 4] * 2)
    others = [] if name.endswith("m") else [EYE]
    clean = target.run(function, a, *others)
    a[1, [0, 1], [0, 1]] = values
    with errstate("nan"):
        assert_failed_alone(target.run(function, a, *others), clean, np.arange(2) == 1)
    with errstate("raise"), pytest.raises(LinAlgError, match=rf"{name}: matrix \[1\] {cause}"):
        target.run(function, a, *others)


@pytest.mark.parametrize("largest", [0.5, 1000])
def test_an_eigenvalue_within_rounding_of_one(target, largest):
    """Cayley's transform makes it a tiny one, and hides the size of the others."""
    q = np.linalg.qr(gaussian((N, N), "float64")).Q
    a = q * np.linspace(1, largest, N) @ q.T
    with errstate("raise"), pytest.raises(LinAlgError, match="singular Lyapunov operator"):
        target.run(linalg.solve_discrete_lyapunov, a, EYE)


def test_only_a_short_batch_of_small_matrices_goes_to_lapack(target, native):
    a = gaussian((9, 3, 3), "float32")
    assert_root(a[:2], native(linalg.sqrtm, a[:2]))
    assert "lapack" not in explain(linalg.sqrtm, target.put(a)).route


@each_dtype
@pytest.mark.parametrize(("count", "n"), [(2, 3), (9, 7), (9, N)])
@pytest.mark.parametrize("is_lower", [False, True])
def test_triangles_need_no_schur_form(target, monkeypatch, dtype, count, n, is_lower):
    a = np.triu(gaussian((count, n, n), dtype) / n) + np.diag(np.resize([1, -3], n)).astype(dtype)
    a = a.mT if is_lower else a
    if count > n:  # They have the same bits beside a matrix that needs one.
        expected = target.run(linalg.sqrtm, np.concatenate([a, a[:1].mT]))[:-1]
    plans, plan = set(), Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda *xs: plans.add(xs[1].name) or plan(*xs))
    assert_root(a, root := target.run(linalg.sqrtm, a))
    assert count < n or (root.tobytes() == expected.tobytes() and "triangular_root" in plans)
    if n == N:
        x = target.run(linalg.solve_sylvester, a.mT, a[:, :2, :2], a[..., :2])
        assert_solves(a.mT, a[:, :2, :2], a[..., :2], x)
        assert {"lapack_sqrtm", "lapack_sylvester"} <= plans
    a[1, 0, -1] = np.nan
    with errstate("raise"), pytest.raises(LinAlgError, match=r"matrix \[1\] holds NaN"):
        target.run(linalg.sqrtm, a)


def test_a_sparse_lower_triangle_has_the_same_bits_in_any_batch(target):
    g = gaussian((10, 7, 7), "float32")
    a = np.tril(g * (abs(g) > 0.7), -1) + np.diag(np.arange(1, 8, dtype="float32"))
    a = np.concatenate([a] * 4 + [g[:1]])
    assert (target.run(linalg.sqrtm, a[:-1]) == target.run(linalg.sqrtm, a)[:-1]).all()


@each_dtype
@pytest.mark.parametrize("n", [N, 50])
@pytest.mark.parametrize("step", [1, -1])
def test_a_triangle_is_its_own_schur_form(target, monkeypatch, dtype, n, step):
    upper = np.triu(gaussian((2, n, n), dtype))
    a = upper[:, ::step, ::step].copy()
    spoiled = a.copy()
    spoiled[1, 5, 5] = np.inf
    with errstate("raise"), pytest.raises(LinAlgError, match=r"matrix \[1\] holds NaN"):
        target.run(linalg.schur, spoiled)
    spoiled[1, 4:6, 4:6] = [[1, 2], [3, 4]]
    t, z = target.run(linalg.schur, spoiled)
    assert not np.tril(t, -1).any()
    assert_near(z @ t @ adjoint(z), spoiled, dtype, 30)
    einsum, calls = np.einsum, []
    monkeypatch.setattr(np, "einsum", lambda *xs: calls.append(xs) or einsum(*xs))
    t, z = target.run(linalg.schur, a)
    assert calls  # Only the route for triangles calls it.
    assert (t == upper).all()
    assert (z == np.eye(n)[::step]).all()


@targets.only(TARGETS[:1])
@pytest.mark.parametrize("name", ["sqrtm", "logm", "solve_continuous_lyapunov"])
def test_lapack_leaves_a_singular_matrix_to_the_kernels(target, name):
    """Rounding decides whether it fails, but its batch does not."""
    entries = np.random.default_rng(0).integers(-2, 3, (40, N, N))
    basis = np.eye(N) + np.tril(entries, -1) * (np.tri(N, k=-3) == 0)
    basis = basis @ basis[::-1].mT
    values = np.diag(np.r_[0, 0, np.arange(N - 2) % 3 + 1.0]) + np.eye(N, k=1) * EYE[0, :, None]
    a = basis @ values @ np.linalg.inv(basis).round()
    function, others = getattr(linalg, name), [] if name.endswith("m") else [EYE]
    with errstate("nan"):
        np.testing.assert_allclose(
            [function(x, *others) for x in a], function(a, *others), 1e-6, 1e-9
        )


def test_the_root_of_rank_one(target):
    """LAPACK gives each of its zeros as the rounding error of the last."""
    v = np.float32([np.random.default_rng(k).integers(-3, 4, (50, 1)) for k in (19, 22, 112)])
    exact = v @ v.mT / np.linalg.norm(v, axis=1, keepdims=True)
    assert_near(target.run(linalg.sqrtm, v @ v.mT), exact, "float32", 30 * eps("float32") ** -0.5)
