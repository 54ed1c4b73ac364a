"""The extension's calls of LAPACK, against the portable code around the library's own routines."""

import itertools
import platform
import sys
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest
import torch

from xla_linalg import LinAlgError, errstate, explain, linalg
from xla_linalg_backends.cpu import routing
from xla_linalg_backends.cpu.lapack import routes

from ..support import ratios
from ..support.calls import CALLS, Call, assert_close, assert_failed_alone, directly, outputs
from ..support.families import DTYPES, eps, extreme_scale, gaussian, invertible, well_conditioned
from ..support.targets import Target
from .test_memory import before_a_guard_page

N = 19  # It leaves a remainder beside any number of lanes.
NAMES = {*routes._ROUTINES, "inv_ex", "solve_ex", "cholesky_ex"}
OURS = [call for call in CALLS if call.name in NAMES]
OURS += [
    Call("solve_triangular", "fb", options={"upper": True, "unit_diagonal": True}),
    Call("cholesky_solve", "fb", options={"upper": True}),
    Call("lu_solve", "fb", options={"adjoint": True}),
    Call("ormqr", "fta", options={"left": False, "adjoint": True}, can_fail=False),
]
VIEWS = {
    "columns": lambda x: x.swapaxes(0, -1).copy().swapaxes(0, -1) if x.ndim < 3 else x.mT.copy().mT,
    "padded": lambda x: np.concatenate([x, x], axis=-1)[..., : x.shape[-1]],
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
}


class Route(Target):
    """Every call that LAPACK can take goes to it."""

    declined = 0  # matrices

    def put(self, x):
        return torch.from_numpy(x) if self.library == "torch" else x

    def found(self, call, arrays, declined=0):
        arrays = [self.put(x) if isinstance(x, np.ndarray) else x for x in arrays]
        assert call.on(explain, arrays).route == f"lapack:{call.name.removesuffix('_ex')}"
        self.declined = 0
        result = self.get(call.on(directly, arrays))
        assert self.declined == declined
        assert all(y.flags.c_contiguous for y in outputs(result))
        return result

    def expected(self, call, arrays):
        with patch.object(self.backend, "kernels", lambda device: "a test forces the library"):
            self.backend.planner.plans.clear()
            result = self.get(call.on(directly, map(self.put, arrays)))
        self.backend.planner.plans.clear()
        return result

    def check(self, call, arrays, declined=0):
        assert_close(self.found(call, arrays, declined), self.expected(call, arrays), ulps=1000)

    @property
    def backend(self):
        return import_module(f"xla_linalg_backends.{self.library}").BACKEND


def has_lapack(library):
    """The wheels of these builds say that their integers have 64 bits."""
    if library == "torch":
        return torch.backends.mkl.is_available() and sys.platform == "linux"
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
    return blas == "scipy-openblas" and platform.architecture()[0] == "64bit"


@pytest.fixture(params=["numpy", "torch"])
def route(request, monkeypatch):
    if not has_lapack(request.param):
        pytest.skip(f"this {request.param} has another LAPACK")
    route, portably = Route(request.param, "cpu", "lapack"), routes.Request._portably

    def counting(self, arrays, with_codes):
        total = route.declined + np.prod(arrays[0].shape[:-2], dtype=int)
        outcome = portably(self, arrays, with_codes)
        route.declined = total  # A part may have declined them again.
        return outcome

    monkeypatch.setattr(routes.Request, "_portably", counting)
    monkeypatch.setattr(routing, "library_is_faster", lambda *arguments: True)
    route.backend.planner.plans.clear()
    yield route
    route.backend.planner.plans.clear()


def arrays_for(call, batch, dtype, n=N):
    """Their values are well apart, so that the vectors are accurate too."""
    first, *others = call.arrays(batch, n, dtype)
    if call.name in ("eig", "eigh", "svd"):
        first = first / 8 + np.diag(np.arange(1, n + 1)).astype(dtype)
    return [first, *others]


@pytest.mark.parametrize("call", OURS, ids=str)
def test_every_dtype_agrees_with_the_portable_route(route, call):
    for dtype, batch in zip(DTYPES, [(), (2, 3), (2,), (1,)], strict=True):
        route.check(call, arrays_for(call, batch, dtype))


@pytest.mark.parametrize("call", OURS, ids=str)
def test_a_view_gives_the_result_of_a_copy(route, call):
    for dtype in ("float32", "complex128"):
        arrays = arrays_for(call, (2,), dtype)
        expected, views = route.found(call, arrays), dict(VIEWS)
        if route.library == "torch":
            views["reversed"] = lambda x: torch.from_numpy(x.conj()).conj()
            views["adjoint"] = lambda x: torch.from_numpy(VIEWS["columns"](x.conj())).conj()
        for view in views.values():
            assert_close(route.found(call, [*map(view, arrays)]), expected)


@pytest.mark.parametrize("call", OURS, ids=str)
def test_nothing_past_an_array_is_touched(route, monkeypatch, call):
    def guarded(x):
        copy = before_a_guard_page(x.shape, x.dtype)
        copy[...] = x
        return copy

    arrays = arrays_for(call, (2,), "float32" if route.library == "torch" else "complex64")
    expected, copies = route.found(call, arrays), [*map(guarded, arrays)]
    monkeypatch.setattr(
        route.backend,
        "allocator",
        lambda shape, dtype, device: lambda: route.put(before_a_guard_page(shape, dtype)),
    )
    route.backend.planner.plans.clear()
    assert_close(route.found(call, copies), expected, ulps=1000)
    assert [x.tobytes() for x in copies] == [x.tobytes() for x in arrays]


@pytest.mark.parametrize("shape", [(70, N), (N, 41), (67, 67)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_other_shapes(route, shape, dtype):
    a = gaussian((2, *shape), dtype)
    for call in (Call("qr"), Call("qr", options={"mode": "complete"}), Call("geqrf")):
        route.check(call, [a])
    route.check(Call("lu_factor"), [a + 20 * np.eye(*shape, dtype=dtype)[::-1]])
    route.check(Call("pinv", options={"rtol": 0.4}), [a])
    for full in (False, True):
        u, s, vh = route.found(Call("svd", options={"full_matrices": full}), [a])
        left, right = u[..., : s.shape[-1]] * s[..., None, :], vh[..., : s.shape[-1], :]
        ratios.assert_small(ratios.reconstruction(a, left, right))
        ratios.assert_small(ratios.orthonormality(u) + ratios.orthonormality(vh.mT))
    packed, tau = route.found(Call("geqrf"), [a])
    route.check(Call("orgqr"), [packed, tau[..., :5]])
    route.check(Call("matmul"), [a, gaussian((1, shape[1], 3), dtype)])
    route.check(Call("matmul"), [gaussian(shape[0], dtype), a])


def test_a_stack_times_a_matrix_is_left_to_torchs_one_tall_product(route):
    a, b = gaussian((2, 70, N), "float32"), gaussian((N, 3), "float32")
    operands, owner = [route.put(a), route.put(b)], route.library.replace("numpy", "lapack")
    assert explain(linalg.matmul, *operands).route == f"{owner}:matmul"
    assert_close(route.get(linalg.matmul(*operands)), a @ b)


@pytest.mark.parametrize("nrhs", [1, 5, N, 37])
@pytest.mark.parametrize("name", ["solve", "lu_solve", "cholesky_solve", "lstsq"])
def test_any_number_of_right_hand_sides(route, name, nrhs):
    for dtype in ("float64", "complex64"):
        a, b = well_conditioned((3, N, N), dtype), gaussian((3, N, nrhs), dtype)
        if name == "lstsq":
            a, b = gaussian((3, 4 * N, N), dtype), gaussian((3, 4 * N, nrhs), dtype)
        route.check(Call(name), [a, b])
        route.check(Call(name), [a, b[0]])


@pytest.mark.parametrize("name", ["solve", "lu_solve", "cholesky_solve"])
def test_a_shared_matrix_is_used_once(route, monkeypatch, name):
    counts, job = [], routes.Request._job
    monkeypatch.setattr(routes.Request, "_job", lambda x: counts.append(x.call.count) or job(x))
    a, b = well_conditioned((2, 1, N, N), "float64"), gaussian((2, 50, N, 2), "float64")
    route.check(Call(name), [a, b])
    assert counts == [2]


@pytest.mark.parametrize("call", [x for x in OURS if x.can_fail or "gqr" in x.name], ids=str)
def test_a_matrix_that_is_not_finite_fails_alone(route, call):
    good, *others = arrays_for(call, (2, 2), "complex64")
    bad, failed = good.copy(), np.array([[False, True], [False, False]])
    bad[0, 1, 3, 1] = bad[0, 1, 1, 3] = np.inf
    found, clean = route.found(call, [bad, *others], 1), route.found(call, [good, *others])
    if call.name.endswith("_ex"):
        assert found.info.tolist() == [[0, N + 1], [0, 0]]
    for y, expected in zip(outputs(found), outputs(clean), strict=True):
        if y.dtype.kind != "i":
            assert_failed_alone(y, expected, failed)


@pytest.mark.parametrize("name", ["inv", "solve", "cholesky", "lu_solve", "cholesky_solve"])
def test_a_zero_pivot_is_named(route, name):
    call = Call(name, "hb" if "solve" in name else "h")
    a, *others = call.arrays((3,), N, "float64")
    a[1, :, 4] = a[1, 4] = 0
    with pytest.raises(LinAlgError, match=rf"^{name}: matrix \[1\].*pivot 5"):
        route.found(call, [a, *others])
    with pytest.raises(LinAlgError, match=r"the matrix.*pivot 5"):
        route.found(call, [a[1], *(x[1] for x in others)])


def test_singular_factors_are_no_failure_and_bad_pivots_are(route):
    a, b = invertible((2, N, N), "float32"), route.put(np.ones((N, 1), "float32"))
    a[1, :, 4] = 0
    lu, pivots = route.found(Call("lu_factor"), [a])
    assert (lu[:, 4, 4] == 0).tolist() == [False, True]
    assert route.found(Call("det"), [a], 1)[1] == 0
    for wrong in (0, N + 1, 2**31 - 1):
        pivots[0, 2] = wrong
        with pytest.raises(LinAlgError, match="pivots that are not LAPACK's"):
            linalg.lu_solve(route.put(lu[0]), route.put(pivots[0]), b)


@pytest.mark.parametrize("column", [0, 2])
def test_inf_that_the_solution_hides(route, column):
    """A substitution may skip a zero of the solution, and an infinite pivot gives one."""
    call = Call("solve_triangular", options={"upper": False})
    a, b = invertible((3, N, N), "float32"), gaussian((3, N, 1), "float32")
    a[:, 0, 1], b[:, 0] = np.nan, column  # The other triangle is not read.
    bad = a.copy()
    bad[1, 2, column] = np.inf
    found, expected = route.found(call, [bad, b], 1), route.found(call, [a, b])
    assert_failed_alone(found, expected, np.arange(3) == 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_subnormal_pivot_does_not_overflow(route, dtype):
    a = np.stack([np.eye(N, dtype=dtype)] * 2)
    a[1, :2, 0] = np.finfo(dtype).smallest_subnormal * np.array([4, 2])
    assert route.found(Call("lu_factor"), [a], 1)[0][:, 1, 0].tolist() == [0, 0.5]
    if route.library == "numpy":  # Its portable route divides.
        solved = route.found(Call("solve_triangular", options={"upper": False}), [a, a], 1)
        assert (solved == np.eye(N)).all()


@pytest.mark.parametrize("name", ["det", "slogdet", "qr", "svdvals", "eigvalsh", "eigvals", "pinv"])
def test_a_matrix_near_the_end_of_the_range_is_declined(route, name):
    a, scale = well_conditioned((3, N, N), "float64"), extreme_scale("float64")
    a *= np.array([1 / scale, 1, scale])[:, None, None]
    found, expected = route.found(Call(name), [a], 2), route.expected(Call(name), [a[::2].copy()])
    for y, reference in zip(outputs(found), outputs(expected), strict=True):
        np.testing.assert_array_equal(y[::2], reference)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_each_entry_of_an_exponential_keeps_its_digits(route, dtype):
    rates, path = -np.logspace(-6, 1.5, N), np.eye(N, k=1)
    family = [np.diag(rates), np.diag(rates) + path, path / 2, 0 * path, np.diag(rates * 9)]
    a = np.stack(family).astype(dtype)
    found, expected = (
        route.found(Call("matrix_exp"), [a], 1),
        route.expected(Call("matrix_exp"), [a]),
    )
    limits = np.finfo(dtype)
    np.testing.assert_allclose(found, expected, rtol=50 * limits.eps, atol=limits.tiny)


def test_a_determinant_may_leave_the_range_on_its_way(route):
    exponents = np.r_[[400] * 9, 3, [-400] * 9]
    assert route.found(Call("det"), [np.diag(2.0**exponents)[::-1].copy()]) == -8
    sign, log = route.found(Call("slogdet"), [np.eye(N) * 2.0**-400 * 1j])
    assert (sign, log) == (-1j, pytest.approx(N * -400 * np.log(2), rel=1e-15))


def test_what_needs_care_is_declined(route):
    units = np.stack([np.ones(N), np.logspace(0, -6, N)]).astype("float32")
    a = well_conditioned((2, N, N), "float32")
    graded, unbalanced = (
        a * units[:, None] * units[..., None],
        a * units[:, None] / units[..., None],
    )
    tall = [gaussian((2, 4 * N, N), "float32") * units[:, None], gaussian((4 * N, 1), "float32")]
    for name, arrays in (("eigh", [graded]), ("eig", [unbalanced]), ("lstsq", tall)):
        found = route.found(Call(name), arrays, 1)
        expected = route.expected(Call(name), [arrays[0][1:], *arrays[1:]])
        for y, reference in zip(found, expected, strict=True):
            np.testing.assert_allclose(y[1:], reference, rtol=1e-3 if name == "lstsq" else 0)


@pytest.mark.parametrize("n", [1, 2, 5])
def test_a_few_small_matrices_without_a_kernel(route, n):
    for dtype in ("float32", "complex128"):
        a, b = gaussian((3, 6 * n, n), dtype), gaussian((3, 6 * n, 2), dtype, seed=1)
        route.check(Call("lstsq"), [a, b])
        route.check(Call("matrix_exp"), [a[:, :n]])
    many = route.put(np.ones((1000, n, n)))
    assert "lapack:matrix_exp" not in explain(linalg.matrix_exp, many).route
    tall = [gaussian((70, 65, k), "float32", seed=k) for k in (n, 3)]
    route.check(Call("lstsq"), tall)


@pytest.mark.parametrize("route", ["torch"], indirect=True)
@pytest.mark.parametrize("dtype", DTYPES)
def test_least_squares_finds_each_singular_value_to_its_own_precision(route, dtype):
    rows = 2**22 // (150 * np.dtype(dtype).itemsize) + 1  # LAPACK then factors it.
    shapes = [(1, 1, 1), (9, 3, 2), (37, 37, 4), (130, 33, 1)]
    shapes += [(rows, 150, 9)] if dtype == "complex128" else []
    for m, n, nrhs in shapes:
        u, v = (np.linalg.qr(gaussian((k, n), dtype, seed=k))[0] for k in (m, n))
        a, b = (u * np.logspace(0, -1.4, n) @ v).astype(dtype), gaussian((m, nrhs), dtype)
        exact = np.linalg.lstsq(a.astype("complex128"), b)
        for scale in (1, 2.0**-23, 2.0**40) if m < rows else (1,):
            x, _, rank, values = route.found(Call("lstsq"), [a * scale, b])
            np.testing.assert_allclose(values / scale, exact[3], 60 * eps(dtype))
            np.testing.assert_allclose(
                x * scale, exact[0], 0, 200 * eps(dtype) * abs(x * scale).max()
            )
            assert rank == n
    a = np.eye(12, 9, dtype=dtype) * np.array([3, 3, 7, 1, 2, 0.3, 5, 3, 1], dtype)
    values = route.found(Call("lstsq"), [a, a])[3]
    np.testing.assert_array_equal(values, np.sort(abs(a.diagonal()))[::-1])
    a[2, 3] = 3000  # The diagonal does not show how ill conditioned it is.
    route.found(Call("lstsq"), [a, a], declined=1)


@pytest.mark.parametrize("route", ["torch"], indirect=True)
@pytest.mark.parametrize(("dtype", "n"), [("float32", 24), ("float32", 29), ("float64", 19)])
def test_one_right_hand_side_reads_only_the_triangle(route, dtype, n):
    a, b = gaussian((n, n), dtype) / n + 2 * np.eye(n, dtype=dtype), gaussian((n, 1), dtype)
    for upper, unit, layout in itertools.product((False, True), (False, True), "CF"):
        is_read = np.tri(n, k=-unit, dtype=bool).T if upper else np.tri(n, k=-unit, dtype=bool)
        call = Call("solve_triangular", options={"upper": upper, "unit_diagonal": unit})
        x = route.found(call, [np.where(is_read, a, np.nan).copy(layout), b])
        ratios.assert_small(ratios.solution(a * is_read + unit * np.eye(n, dtype=dtype), b, x))


def test_an_inverse_by_panels_of_unequal_widths(route):
    for dtype, n in (("float32", 131), ("complex128", 197)):
        a = gaussian((n, n), dtype)
        ratios.assert_small(ratios.solution(a, np.eye(n), route.found(Call("inv"), [a])))


@pytest.mark.parametrize("route", ["torch"], indirect=True)
def test_torchs_threads_share_a_batch(route, monkeypatch):
    given, bound = [], routes.bound

    def recording(*arguments):
        entry, pack = bound(*arguments)
        return entry, lambda threads, *pointers: given.append(threads) or pack(threads, *pointers)

    monkeypatch.setattr(routes, "bound", recording)
    # From about this order MKL's LU would start threads of its own.
    a, before = gaussian((4, 200, 200), "float64"), torch.get_num_threads()
    a[2] = 0
    try:
        with errstate("nan"):
            found = [torch.set_num_threads(k) or route.found(Call("inv"), [a], 1) for k in (1, 3)]
    finally:
        torch.set_num_threads(before)
    assert given == [1, 3]
    np.testing.assert_array_equal(*found)
    assert np.isnan(found[1]).any(axis=(1, 2)).nonzero() == ([2],)


@pytest.mark.parametrize("route", ["torch"], indirect=True)
def test_threads_claim_runs_that_cover_the_batch(route):
    a, before = gaussian((37, N, N), "float64"), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert_close(route.found(Call("matmul", "ab"), [a, a]), a @ a)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("route", ["torch"], indirect=True)
@pytest.mark.parametrize("name", ["inv", "solve", "slogdet", "lu_factor"])
def test_large_lus_on_several_threads(route, name):
    """torch's own routines corrupt the heap here."""
    call, before = Call(name, "ab" if name == "solve" else "a"), torch.get_num_threads()
    arrays = call.arrays((2, 1), 260, "float64")
    torch.set_num_threads(2)
    try:
        route.check(call, arrays)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("route", ["torch"], indirect=True)
def test_torch_records_a_product_unless_an_operand_is_broadcast(route):
    a, b = (route.put(gaussian((2, N, N), "float32", seed)).requires_grad_() for seed in (0, 1))
    for other, is_ours in ((b, False), (b[:1], True), (b[:1].expand(2, N, N), True)):
        found, expected = linalg.matmul(a, other), a @ other
        assert found.grad_fn.name().startswith("XlaLinalg") == is_ours
        gradients = (torch.autograd.grad(y, (a, other), a) for y in (found, expected))
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_svd_keeps_the_small_values_that_divide_and_conquer_loses(route, dtype):
    n, tiny = 30, np.finfo(dtype).eps ** 1.5
    scales, dense = np.geomspace(1, tiny, n), np.eye(n) + gaussian((n, n), dtype) / n
    bidiagonal = np.eye(n) + tiny ** (-1 / n) * np.eye(n, k=1)
    x = np.stack([np.diag(scales), scales[:, None] * dense, dense * scales, bidiagonal, dense])
    x = x.astype(dtype)
    u, s, vh = route.get(linalg.svd(route.put(x)))
    assert route.declined == 4
    np.testing.assert_allclose((u * s[:, None]) @ vh, x, atol=100 * np.finfo(dtype).eps)
    np.testing.assert_allclose(s[0], scales, rtol=100 * np.finfo(dtype).eps)
    # The product of the values is the determinant's modulus.
    plain, scaled = np.linalg.slogdet(dense.astype(complex))[1], np.log(scales).sum()
    expected = [scaled, scaled + plain, scaled + plain, 0, plain]
    logarithms = np.log(s.astype(float)).sum(-1)
    np.testing.assert_allclose(logarithms, expected, rtol=0, atol=3000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_an_update_takes_any_phases_and_declines_a_zero_pivot(route, dtype):
    factor = np.linalg.qr(well_conditioned((3, N, N), dtype)).R.mT * gaussian((N,), dtype)
    v = factor @ gaussian((N, 2), dtype, seed=1) / N
    factor[1], v[1] = 0, 0
    route.check(Call("cholesky_update", "fb"), [factor, v], declined=1)
    downdate, arrays = Call("cholesky_update", "fb", options={"downdate": True}), [factor[0], v[0]]
    found = route.get(downdate.on(directly, map(route.put, arrays)))
    assert downdate.on(explain, [*map(route.put, arrays)]).route == "lapack:cholesky_downdate"
    assert route.declined == 1  # Only that zero factor was.
    assert_close(found, route.expected(downdate, arrays), ulps=1000)


@pytest.mark.parametrize(
    ("library", "dtype", "upper"),
    [(np, "float32", True), (np, "complex128", True), (torch, "complex64", False)],
)
def test_a_large_cholesky_inverse_is_one_routine(library, dtype, upper):
    """The second has a complex diagonal if it can, and the third is singular."""
    n = 100
    lower = np.tril(gaussian((3, n, n), dtype)) / n + np.eye(n, dtype=dtype)
    lower[0, range(n), range(n)], lower[2, 5, 5] = np.geomspace(1, 9, n), 0
    given = np.where(np.tri(n, dtype=bool), lower, np.nan)
    given = library.asarray(given.mT.conj() if upper else given)
    assert explain(linalg.cholesky_inverse, given, upper=upper).route == "lapack:cholesky_inverse"
    with errstate("nan"):
        found = np.asarray(linalg.cholesky_inverse(given, upper=upper))
    assert_close(found[:2], np.linalg.inv(lower[:2] @ lower[:2].mT.conj()))
    assert np.isnan(found[2]).all()
    with pytest.raises(LinAlgError, match=r"cholesky_inverse: matrix \[2\] is singular \(pivot 6"):
        linalg.cholesky_inverse(given, upper=upper)
