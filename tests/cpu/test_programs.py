"""Composites and backward rules as one native call, against the same code run by parts."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from xla_linalg import LinAlgError, errstate, explain, linalg
from xla_linalg_backends.core.ops.spectral import spectrum
from xla_linalg_backends.cpu import routing, tuning
from xla_linalg_backends.cpu.lapack import programs

from ..support.calls import CALLS, assert_close, assert_failed_alone, directly, outputs
from ..support.families import DTYPES, gaussian, invertible, well_conditioned
from ..support.targets import Target
from ..training.cases import named
from ..training.test_closed_forms import unitary
from .test_lapack import VIEWS, N, has_lapack

COMPOSITES = ("sqrtmh", "logmh", "expmh", "powmh", "polar", "nearest_rotation", "matrix_rank")
COMPOSITES += ("eigvalsh_generalized", "matrix_power")
RULES = named(
    *("inv", "inv_slogdet", "det", "slogdet", "lu_factor", "lu_factor-tall", "qr", "qr-wide"),
    *("solve", "solve_triangular", "cholesky", "cholesky_solve-upper", "eigh", "eig", "eigvals"),
    *("svd", "svd-tall-True", "svdvals", "pinv-wide", "polar-tall", "powmh", "logmh", "orgqr"),
    *("matrix_exp", "eigvalsh_generalized"),
)


@dataclass
class Programs(Target):
    runs: int = 0
    branches: int = 0  # that have been added
    declined: int = 0  # matrices

    def put(self, x):
        return torch.from_numpy(x) if self.library == "torch" else x

    def by_parts(self, compute):
        plans = import_module(f"xla_linalg_backends.{self.library}").BACKEND.planner.plans
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(routing.CpuKernels, "generated", lambda *arguments: None)
            plans.clear()
            result = compute()
        plans.clear()
        return result


@pytest.fixture(params=["numpy", "torch"])
def route(request, monkeypatch):
    if not has_lapack(request.param):
        pytest.skip(f"this {request.param} has another LAPACK")
    route = Programs(request.param, "cpu", "lapack")
    runner, grow, amended = programs._runner, programs._Program.grow, programs.amended

    def recording(*arguments):
        prepared = runner(*arguments)

        def run(*call):
            route.runs += 1
            return prepared(*call)

        return run

    def growing(*arguments):
        route.branches += 1
        return grow(*arguments)

    def counting(backend, marks, *others):
        total = route.declined + marks.sum()
        results = amended(backend, marks, *others)
        route.declined = total  # A part may have declined them again.
        return results

    monkeypatch.setattr(programs, "_runner", recording)
    programs._program.cache_clear()
    monkeypatch.setattr(programs._Program, "grow", growing)
    monkeypatch.setattr(programs, "amended", counting)
    monkeypatch.setattr(routing, "library_is_faster", lambda *arguments: True)
    route.by_parts(list)
    yield route
    route.by_parts(list)


on_torch = pytest.mark.parametrize("route", ["torch"], indirect=True)


def gradient(function, x, cotangents=None):
    x = x.detach().requires_grad_()
    results = outputs(function(x))
    return torch.autograd.grad(results, x, cotangents or results)[0].numpy()


@pytest.mark.parametrize("call", [x for x in CALLS if x.name in COMPOSITES], ids=str)
def test_a_composite_agrees_with_its_parts(route, call):
    if call.name == "matrix_power" and call.extra == (0,):
        call = call._replace(extra=(5,))
    dtypes = DTYPES[route.library == "torch" :: 2]
    for dtype, batch, view in zip(dtypes, [(), (2, 3)], ["reversed", "columns"], strict=True):
        view = VIEWS["strided" if route.library == "torch" and view == "reversed" else view]
        arrays = [route.put(view(x)) for x in call.arrays(batch, N, dtype)]
        assert call.on(explain, arrays).route == "lapack:program"
        found = route.get(call.on(directly, arrays))
        assert_close(found, route.get(route.by_parts(lambda x=arrays: call.on(directly, x))))
        assert all(y.flags.c_contiguous for y in outputs(found))
    assert (route.runs, route.branches, route.declined) == (2, 0, 0)


@on_torch
@pytest.mark.parametrize("case", RULES, ids=str)
def test_a_backward_rule_agrees_with_its_parts(route, monkeypatch, case):
    monkeypatch.setattr(routing, "SAME_BITS_UP_TO", 0)
    monkeypatch.setattr(tuning, "LEAST_FUSED_ROW", 2 + 2 * (RULES.index(case) % 3 == 0))
    tensors = case.tensors(route, DTYPES[RULES.index(case) % 4])
    loss = case.loss(*tensors)

    def gradients():
        return tuple(map(route.get, torch.autograd.grad(loss, tensors, retain_graph=True)))

    route.runs = 0
    found = gradients()
    assert route.runs
    assert not route.declined
    assert_close(found, route.by_parts(gradients))


@on_torch
def test_gradients_may_be_lazy_conjugates_or_repeat_one_number(route):
    x, g = (route.put(invertible((2, N, N), "complex64", seed)) for seed in (0, 1))
    for cotangent in (g.conj(), g.mH, g[0, 0, 0].expand(2, N, N), g[:, :1].conj().expand(2, N, N)):
        found = gradient(linalg.inv, x, [cotangent])
        assert_close(found, gradient(torch.linalg.inv, x, [cotangent]), ulps=1000)
    assert route.runs == 4


@on_torch
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_only_a_matrix_with_close_values_takes_the_careful_branch(route, monkeypatch, dtype):
    monkeypatch.setattr(tuning, "LEAST_FUSED_ROW", N + (dtype != "float32"))
    values = np.stack([np.arange(1.0, N + 1)] * 3)
    values[1, :3] = 1
    q = unitary(N, dtype)
    x = route.put(((q * values[:, None]) @ q.conj().T).astype(dtype))
    weights = route.put(gaussian((N, N), dtype))

    def projector(x):
        vectors = linalg.eigh(x).eigenvectors[..., :3]
        return vectors @ vectors.mH * weights

    before, found = (gradient(projector, y) for y in (x[[0, 0, 2]], x))
    np.testing.assert_array_equal(found, gradient(projector, x))
    assert (route.runs, route.branches, route.declined) == (3, 1, 0)
    assert_close(found, route.by_parts(lambda: gradient(projector, x)))
    np.testing.assert_array_equal(found[::2], before[::2])


@on_torch
@pytest.mark.parametrize(("rows", "dtype"), [(0, "float32"), (53, "complex64")])
def test_a_band_of_pairs_decides_as_the_whole_table_does(route, monkeypatch, rows, dtype):
    values = np.stack([np.linspace(1, 2, 50)] * 5)
    values[0, 1], values[0, 20:23], values[0, -1] = 1, values[0, 20], values[0, -2]
    values[1, 11], values[2, :2], values[3, 5:12] = values[1, 10] + 2e-5, (0, 1e-6), values[3, 5]
    u, v = unitary(rows or 50, dtype)[:, :50], unitary(50, dtype)
    x = route.put(((u * values[:, None]) @ v.conj().T).astype(dtype))
    weights = route.put(gaussian(x.shape[1:], dtype))

    def gradients():
        leaf, found = x.detach().requires_grad_(), []
        w, left = (None, None) if rows else linalg.eigh(leaf)
        left, w, right = linalg.svd(leaf, full_matrices=False) if rows else (left, w, left.mH)
        for y in (left[..., :25] @ right[:, :25], left * w[:, None].exp() @ right, left.abs()):
            loss = (y * weights).real.sum() + w.sum()
            found.append(torch.autograd.grad(loss, leaf, retain_graph=True)[0].numpy())
        return np.stack(found)

    bands, examine = [], spectrum.examine
    monkeypatch.setattr(spectrum, "examine", lambda *given: bands.append(1) or examine(*given))
    found = gradients()
    assert bands
    assert not route.declined
    expected = route.by_parts(gradients)
    is_unknown = np.isnan(expected).any((2, 3))
    assert is_unknown[2, 0] > is_unknown[0, 0]
    np.testing.assert_array_equal(np.isnan(found).any((2, 3)), is_unknown)
    errors = abs(found - expected).max((2, 3)) / abs(expected).max((2, 3))
    assert (errors[~is_unknown] < 1e-3).all()


@pytest.mark.parametrize("flaw", [np.nan, -1.0])
def test_a_matrix_fails_alone(route, flaw):
    good, failed = well_conditioned((2, 2, N, N), "float32"), np.array([[0, 1], [0, 0]], bool)
    bad = good.copy()
    bad[0, 1, 2, 2] = flaw
    with errstate("nan"):
        found, clean = (route.get(linalg.logmh(route.put(x))) for x in (bad, good))
    assert route.declined == 1
    assert_failed_alone(found, clean, failed)
    with pytest.raises(LinAlgError, match=r"^logmh: matrix \[0, 1\]"), errstate("raise"):
        linalg.logmh(route.put(bad))
    with pytest.raises(LinAlgError, match=r"^logmh: "), errstate("raise"):
        linalg.logmh(route.put(bad[0, 1]))


@on_torch
@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, linalg.sqrtmh])
def test_a_failed_matrix_that_the_loss_leaves_out_gets_zero(route, function):
    good, cotangent = (route.put(well_conditioned((3, N, N), "float64", k)) for k in (0, 1))
    bad = good.clone()
    bad[1], cotangent[1] = np.nan, 0
    found, clean = (gradient(function, x, [cotangent]) for x in (bad, good))
    assert route.runs >= 2
    np.testing.assert_array_equal(found, clean)


@on_torch
def test_the_gradient_of_a_determinant_that_overflows(route):
    n = 40
    x = np.stack([unitary(n, "float32") * 9.4] * 2).astype("float32")  # 9.4^40 is beyond the range.
    x[1, 0] = 0
    found = gradient(linalg.det, route.put(x), [torch.ones(2)])
    assert route.declined == 2  # the singular one, in each pass
    expected = gradient(torch.linalg.det, route.put(x[0]).double(), [torch.ones(()).double()])
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[:, 0], [expected[0]] * 2, atol=1e-4 * abs(expected).max())
    np.testing.assert_allclose(found[0], expected, atol=1e-4 * abs(expected).max())


def test_a_shared_matrix_is_left_to_the_parts(route):
    a, b = (route.put(well_conditioned(shape, "float64")) for shape in ((3, N, N), (N, N)))
    assert explain(linalg.eigvalsh_generalized, a, b).route != "lapack:program"
    assert explain(linalg.sqrtmh, route.xp.broadcast_to(b, a.shape)).route != "lapack:program"


@on_torch
def test_the_number_of_threads_does_not_matter(route):
    x, before = route.put(well_conditioned((40, N, N), "float64")), torch.get_num_threads()
    found = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(route.get(linalg.sqrtmh(x)))
    finally:
        torch.set_num_threads(before)
    assert route.runs == 2
    np.testing.assert_array_equal(*found)


@on_torch
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_well_conditioned_least_squares_is_one_step(route, dtype):
    a, b = gaussian((2, 4 * N, N), dtype), route.put(gaussian((2, 4 * N, 2), dtype, 1))
    x, ill = route.put(a), route.put(a * np.geomspace(1, 1e-3, N).astype(dtype))

    def solved(x, rtol=None):
        solution, squares, _, values = linalg.lstsq(x, b, rtol=rtol)
        return solution, squares, values

    steps = [type(solved(y.clone().requires_grad_())[0].grad_fn).__name__ for y in (x, ill)]
    assert ["FullRank" in name for name in steps] == [True, False]
    route.runs = 0
    found = gradient(solved, x)
    assert route.runs == 1
    assert_close(found, gradient(lambda x: solved(x, 1e-9), x))


@on_torch
@pytest.mark.parametrize("function", [linalg.pinv, lambda x: linalg.lstsq(x, x[:, :1])[0]])
def test_a_checkpoint_may_repeat_the_call_under_a_mode(route, function):
    x = route.put(gaussian((4 * N, N), "float64"))[: 32 if function is linalg.pinv else None]
    loss = checkpoint(function, x.requires_grad_(), use_reentrant=False).sum()
    with FlopCounterMode(display=False):
        (found,) = torch.autograd.grad(loss, x)
    assert_close(found.numpy(), gradient(lambda x: function(x).sum(), x, [torch.ones(()).double()]))


@on_torch
def test_threads_share_the_rows_of_one_large_matrix(route):
    x, before = route.put(well_conditioned((300, 300), "float32")), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        found = gradient(linalg.logmh, x)
    finally:
        torch.set_num_threads(before)
    assert (route.runs, route.declined) == (2, 0)
    assert_close(found, route.by_parts(lambda: gradient(linalg.logmh, x)))


@on_torch
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8])
def test_other_dtypes_are_left_to_the_parts(route, dtype):
    x = torch.eye(N).flip(0).to(dtype)
    torch.testing.assert_close(linalg.matrix_power(x, 3), x)
    assert linalg.trace(x) == 1
