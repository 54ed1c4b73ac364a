"""The Schur form, and the functions and equations that rest on it."""

from importlib import import_module

import numpy as np
import pytest
import scipy.linalg

from xla_linalg import LinAlgError, errstate, explain, linalg
from xla_linalg_backends.core.fallback import host_lapack
from xla_linalg_backends.core.ops.schur import shortcuts

from .support import ratios, targets
from .support.calls import assert_all_nan, assert_failed_alone
from .support.families import DTYPES, adjoint, eps, extreme_scale, gaussian, nonsingular
from .support.hard_eigenproblems import hard_eigenproblems
from .support.ratios import norm, wide

HOST, LIBRARY = "numpy-host-kernels", "numpy-cpu-library"
SIMD = [name for name in targets.SIMD if name.startswith("numpy")]
TARGETS = ["torch-cpu-library", "torch-cpu-simd", HOST, *targets.GPU, *targets.JAX]


def at_sizes(on_a_gpu=(1, 2, 3, 4, 5, 8, 13, 16, 17, 24, 32, 33, 65, 128)):
    """The host builds a kernel for one thread, and one for several. The library's route halves."""
    cases = [targets.parameter(HOST, *case) for case in (("float32", 3), ("complex128", 9))]
    for name in (LIBRARY, "jax-cpu-simd", "jax-cpu-library"):
        cases += [targets.parameter(name, *case) for case in (("float64", 7), ("complex64", 2))]
    for names, sizes in ((SIMD, (1, 2, 7)), ([*targets.GPU_KERNELS, "jax-cuda-kernels"], on_a_gpu)):
        cases += [targets.parameter(x, dtype, n) for x in names for dtype in DTYPES for n in sizes]
    return pytest.mark.parametrize(("target", "dtype", "n"), cases, indirect=["target"])


def solved(target, function, *arrays):
    result, plan = target.run(function, *arrays), explain(function, *map(target.put, arrays))
    if target.has_kernels:
        assert f"{target.route_prefix}schur" in plan.route or plan.route.endswith(":fused")
        assert not (plan.blocks_host and target.on_gpu)
    return result


def backend_of(target):
    return import_module(f"xla_linalg_backends.{target.library}").BACKEND


def each_method(target, monkeypatch):
    """Yield with the iterations, which would cost the host more builds, and then without."""
    if target.has_kernels and target.device != "host":
        yield
    monkeypatch.setattr(shortcuts, "_LEAST_ORDER", np.inf)
    target.forget_routes()
    yield


def assert_schur_form(a, t, z, labels=None):
    assert t.dtype == z.dtype == np.result_type(a, np.complex64)
    assert not np.tril(t, -1).any()
    ratios.assert_small(ratios.orthonormality(z), labels)
    ratios.assert_small(ratios.reconstruction(a, wide(z) @ wide(t), adjoint(z)), labels)


def assert_root(a, x, labels=None):
    bound = a.shape[-1] * eps(a.dtype) * norm(x) ** 2 + np.finfo(np.longdouble).tiny
    ratios.assert_small(norm(wide(x) @ wide(x) - a) / bound, labels)


def assert_logarithm(a, x, labels=None):
    """For matrices that are near normal, whose exponential is well conditioned."""
    unit, scale = ratios.unit_scaled(a)
    shifted = x - np.log(scale).astype(float)[:, None, None] * np.eye(a.shape[-1])
    bound = a.shape[-1] * eps(a.dtype) * (1 + norm(x))
    ratios.assert_small(norm(scipy.linalg.expm(shifted) - unit) / bound, labels)


def assert_solves(a, b, q, x, labels=None, discrete=False):
    assert x.dtype == q.dtype
    a, b, x = map(wide, (a, b, x))
    left = x - a @ x @ b if discrete else a @ x + x @ b
    size = 1 + norm(a) * norm(b) if discrete else norm(a) + norm(b)
    ratios.assert_small(
        norm(left - q) / (max(q.shape[-2:]) * eps(q.dtype) * size * norm(x)), labels
    )


def assert_all_equations(target, a, labels=None, columns=None):
    """Shifts and scales keep the spectra apart, by less than their sizes."""
    n, dtype = a.shape[-1], a.dtype
    unit, scale = ratios.unit_scaled(a)
    stable = ((unit - 1.01 * np.eye(n)) * np.minimum(scale, 1e300)[:, None, None]).astype(dtype)
    q, contraction = gaussian(a.shape, dtype), (0.99 * unit).astype(dtype)
    b = stable[:, :columns, :columns].mT.copy()
    x = solved(target, linalg.solve_sylvester, stable, b, q[..., :columns])
    assert_solves(stable, b, q[..., :columns], x, labels)
    x = solved(target, linalg.solve_continuous_lyapunov, stable, q)
    assert_solves(stable, adjoint(stable), q, x, labels)
    x = solved(target, linalg.solve_discrete_lyapunov, contraction, q)
    assert_solves(contraction, adjoint(contraction), q, x, labels, discrete=True)


@at_sizes()
def test_schur_forms_of_hard_matrices(target, dtype, n):
    a, labels = hard_eigenproblems(n, dtype, count=9 if n <= 4 else 1)
    assert_schur_form(a, *solved(target, linalg.schur, a), labels)


@at_sizes((1, 3, 8, 17, 33, 128))
def test_equations_of_hard_matrices(target, monkeypatch, dtype, n):
    a, labels = hard_eigenproblems(n, dtype)
    for _ in each_method(target, monkeypatch):
        assert_all_equations(target, a, labels, columns=max(1, n - 1))


@at_sizes((1, 3, 8, 17, 33, 128))
def test_roots_and_logarithms(target, dtype, n):
    a, labels = nonsingular(n, dtype)
    root = solved(target, linalg.sqrtm, a)
    assert root.dtype == np.result_type(a, np.complex64)
    assert_root(a, root, labels)
    benign = np.isin(labels, ["condition_2", "diagonal", "near_underflow", "near_overflow"])
    a, root, labels = a[benign], ratios.unit_scaled(root[benign])[0], labels[benign]
    logarithm = solved(target, linalg.logm, a)
    assert_logarithm(a, logarithm, labels)
    # They are the principal ones.
    assert np.linalg.eigvals(root).real.min() > -30 * n * eps(dtype)
    assert abs(np.linalg.eigvals(logarithm).imag).max() < np.pi + np.sqrt(eps(dtype))


@targets.only([LIBRARY, "torch-cpu-simd", *targets.GPU_KERNELS, *targets.JAX_KERNELS])
def test_matrices_beyond_the_kernels(target):
    n = 97 if target.device == "cpu" and target.has_kernels else 129
    a = gaussian((2, n, n), "float32")
    owner = "cuda" if target.library == "jax" and target.on_gpu else target.library
    assert explain(linalg.schur, target.put(a)).route == f"{owner}:schur"
    assert_schur_form(a, *target.run(linalg.schur, a))
    assert_root(a, target.run(linalg.sqrtm, a))
    a = (a / (2 * n**0.5) + np.eye(n)).astype(a.dtype)
    assert_logarithm(a, target.run(linalg.logm, a))
    q = gaussian(a.shape, a.dtype, seed=1)
    assert_solves(
        a, a[0, :3, :3], q[..., :3], target.run(linalg.solve_sylvester, a, a[0, :3, :3], q[..., :3])
    )
    assert_solves(
        a / 4, a.mT / 4, q, target.run(linalg.solve_discrete_lyapunov, a / 4, q), discrete=True
    )


@targets.only([LIBRARY])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_numpy_that_hides_its_lapack(target, monkeypatch, dtype):
    monkeypatch.setattr(host_lapack, "routine", lambda name: None)
    a, labels = hard_eigenproblems(7, dtype)
    assert_schur_form(a, *target.run(linalg.schur, a), labels)


@targets.only([HOST])
@pytest.mark.slow
def test_too_little_shared_memory(target, monkeypatch, host_launcher):
    a = gaussian((2, 41, 41), "float32")
    monkeypatch.setattr(host_launcher, "shared_bytes", 10 * 1024)
    for _ in ("each order of the threads", "in turn"):
        assert_root(a, target.run(linalg.sqrtm, a))
    form, root, *_ = target.launched
    assert "resident = 0" in form.source.body
    assert (form.warps, root.warps, root.scratch_bytes > 0) == (2, 2, True)


def test_negative_eigenvalues_are_above_the_cut(target):
    a = np.array([[-4, 0, 0], [5, 1, 1], [0, -1, 1]], "float32")
    q = np.linalg.qr(gaussian((9, 3, 3), "float32")).Q
    for dtype in ["float32"] + ["complex64"] * (target.device != "host"):
        for function, expected in ((linalg.sqrtm, 2), (linalg.logm, np.pi)):
            traces = np.linalg.trace(target.run(function, (q @ a @ q.mT).astype(dtype)))
            np.testing.assert_allclose(traces.imag, expected, rtol=1e-5)
        assert target.run(linalg.sqrtm, np.diag([-4, 1, 1]).astype(dtype).conj())[0, 0] == 2j


@at_sizes((3, 8, 33))
def test_roots_of_semidefinite_matrices(target, dtype, n):
    """Their zeros come out as noise, some of it far below rounding."""
    v = np.stack([np.ones((n, 1)), np.zeros((n, 1)), *gaussian((5, n, 1), dtype)]).astype(dtype)
    a, lengths = v @ adjoint(v), np.linalg.norm(v, axis=1, keepdims=True)
    error = norm(target.run(linalg.sqrtm, a) - a / np.maximum(lengths, 1e-9))
    assert (error <= 4 * n * np.sqrt(eps(dtype)) * lengths.ravel()).all()


_GOOD = np.array([[0.5, 1, 0], [0, 0.25, 1], [0.01, 0, 0.125]], "float32")
_ROTATION = np.array([[0.6, -0.8, 0], [0.8, 0.6, 0], [0, 0, 0.5]])


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("sqrtm", np.eye(3, k=1), "has no principal square root"),
        ("sqrtm", np.eye(3, k=-2) / extreme_scale("float32"), "has no principal square root"),
        ("logm", np.diag([1, 0, 2]), "has no principal logarithm"),
        ("logm", np.full((3, 3), np.inf), "holds NaN or inf"),
        ("solve_sylvester", np.diag([1, 2, -3]), "gives a singular Sylvester operator"),
        ("solve_sylvester", np.full((3, 3), np.nan), "holds NaN or inf"),
        ("solve_continuous_lyapunov", _ROTATION - _ROTATION.T, "gives a singular Lyapunov"),
        ("solve_discrete_lyapunov", _ROTATION, "gives a singular Lyapunov"),
    ],
)
def test_a_matrix_fails_alone_with_its_cause(target, name, bad, cause):
    function, a = getattr(linalg, name), np.stack([_GOOD] * 3)
    others = [] if name.endswith("m") else [_GOOD]
    if name == "solve_sylvester":
        others = [3 * np.eye(2, dtype="float32"), _GOOD[:, :2]]
    clean = target.run(function, a, *others)
    a[1] = bad
    with errstate("nan"):
        assert_failed_alone(target.run(function, a, *others), clean, np.arange(3) == 1)
    with errstate("raise"), pytest.raises(LinAlgError, match=rf"{name}: matrix \[1\] {cause}"):
        target.run(function, a, *others)


@targets.repeats(lambda target, n: n > 6 and "jax" in target)
@targets.only([name for name in TARGETS if name != HOST])
@pytest.mark.parametrize("n", [6, 24])
def test_an_eigenvalue_that_has_cancelled_makes_an_equation_singular(target, n):
    """A graph's Laplacian has an eigenvalue of 0, and its random walk one of 1."""
    links = np.random.default_rng(0).integers(1, 4, (8, n, n)).astype("float32")
    degrees, identity = links.sum(-1)[..., None], np.eye(n, dtype="float32")
    laplacians = links - degrees * identity
    with errstate("nan"):
        assert_all_nan(target.run(linalg.solve_continuous_lyapunov, laplacians, identity))
        assert_all_nan(target.run(linalg.solve_continuous_lyapunov, laplacians[0], identity))
        assert_all_nan(target.run(linalg.solve_sylvester, laplacians, laplacians.mT, identity))
        assert_all_nan(target.run(linalg.solve_discrete_lyapunov, links / degrees, identity))
        graph = links + links.mT  # Without a diagonal, and with two nodes that have the same links
        graph[:, 0], graph[:, :2, :2] = graph[:, 1], 0
        graph = np.triu(graph, 1) + np.triu(graph, 1).mT
        assert_all_nan(target.run(linalg.solve_continuous_lyapunov, graph, identity))
    rates = np.geomspace(1e-9, 1, n, dtype="float32")  # These are as small, but exact.
    found = target.run(linalg.solve_continuous_lyapunov, np.diag(rates), identity)
    np.testing.assert_allclose(found, np.diag(0.5 / rates), rtol=1e-6)


@targets.only([HOST])
@pytest.mark.slow
def test_a_form_that_does_not_converge_fails_its_function(target, impatient_kernels):
    a, q = gaussian((2, 3, 3), "float32"), np.ones((3, 1), "float32")
    with errstate("nan"):
        assert_all_nan(target.run(linalg.solve_sylvester, a, q[:1], q))
    with errstate("raise"), pytest.raises(LinAlgError, match="did not converge"):
        target.run(linalg.solve_sylvester, a, q[:1], q)
