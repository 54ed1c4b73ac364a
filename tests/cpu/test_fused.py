"""What only the CPU's fused programs have: tiles, threads, branches, and a choice to decline."""

import itertools
import math
import operator
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import xla_linalg
from xla_linalg import errstate, explain, fuse, linalg
from xla_linalg_backends.cpu import extension, tuning
from xla_linalg_backends.fusion.evaluate import Evaluator
from xla_linalg_backends.numpy import BACKEND

from ..fusion.reference import without_kernels
from ..support import targets
from ..support.families import eps, gaussian, invertible, well_conditioned
from .test_memory import before_a_guard_page

TARGETS = [name for name in targets.SIMD if name.startswith("numpy")]
on_one_set = targets.only(["numpy-cpu-simd"])
on_torch = targets.only(["torch-cpu-simd"])


def passes(target):
    """Return the threads of each pass since the last look, none of which may be a plain call."""
    found = [*target.launched]
    target.launched.clear()
    assert all(isinstance(x, targets.Pass) for x in found)
    return found


def sums(x, weights):
    """Over the last batch axis, and over the whole batch."""
    terms = x @ weights
    return terms.sum(1), terms.sum((0, 1)), terms


@pytest.mark.parametrize(
    ("batch", "dtype"),
    [
        ((3, 20_001), "float32"),  # Several chunks share each row.
        ((700, 131), "complex128"),  # Rows end within a block.
        ((9001, 3), "float64"),  # A block has several rows.
        ((40, 37), "int32"),
    ],
    ids=str,
)
def test_sums_are_accurate_and_do_not_depend_on_the_threads(target, monkeypatch, batch, dtype):
    kind = "float64" if dtype == "int32" else dtype
    x = (9 + 3 * gaussian((*batch, 2, 3), kind)).astype(dtype)
    weights = (9 + gaussian((batch[0], 1, 3, 2), kind)).astype(dtype)
    monkeypatch.setattr(tuning, "THREAD_NANOSECONDS", 1)
    monkeypatch.setattr(tuning, "CHUNK_NANOSECONDS", 1000)
    fused, found = fuse(sums), []
    for threads in (1, 3, 2):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        found.append(fused(x, weights))
        assert passes(target) == [threads]
    assert len({b"".join(y.tobytes() for y in results) for results in found}) == 1
    wide = "int64" if dtype == "int32" else np.result_type(dtype, np.longdouble)
    terms = x.astype(wide) @ weights.astype(wide)
    rows = terms.transpose(2, 3, 0, 1).copy()  # NumPy sums pairwise only along these.
    expected = rows.sum(3).transpose(2, 0, 1), rows.sum((2, 3)), terms
    for y, exact in zip(found[0], expected, strict=True):
        np.testing.assert_allclose(y, exact, 0 if dtype == "int32" else 4 * eps(dtype))


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_sum_keeps_inf_and_nan(target, bad):
    x = np.ones((3, 5000))
    x[1, 77] = bad
    np.testing.assert_array_equal(fuse(lambda x: (2 * x).sum(1))(x), [1e4, bad, 1e4])
    assert len(passes(target)) == 1


def test_numpys_scalars_pass_between_programs(target):
    def standardised(x, scale):
        return (x - x.mean()) / (x * x).sum() * scale, x.sum()

    arrays = gaussian(999, "float32"), np.float32(3)
    for y, expected in zip(fuse(standardised)(*arrays), standardised(*arrays), strict=True):
        assert type(y) is type(expected)
        np.testing.assert_allclose(y, expected, 1e-5, 1e-8)
    assert len(passes(target)) == 2


def entrywise(x, y, scale):
    return x * scale + y, np.sum(x * y), x > y


@pytest.mark.parametrize("shape", [(301, 3, 3), (100,), (2, 5)], ids=str)
def test_an_elementwise_step_takes_any_layout(target, shape):
    x, y = (gaussian((*shape, 2), "float64", seed) for seed in range(2))
    for arrays in [(x[..., 0], y[..., 1].copy()), (x[::-1, ..., 0], y[..., 0].T.copy().T)]:
        for z, expected in zip(fuse(entrywise)(*arrays, 0.3), entrywise(*arrays, 0.3), strict=True):
            np.testing.assert_allclose(z, expected, 1e-13, strict=True)
    assert len(passes(target)) == 2


def orders(x, places):
    xp = xla_linalg.namespace(x)
    return [
        *(f(x, axis=-1, descending=down) for f in (xp.sort, xp.argsort) for down in (False, True)),
        *(f(x, axis=-1) for f in (xp.argmax, xp.argmin, xp.max, xp.min, xp.cumulative_sum)),
        xp.take_along_axis(x, places % x.shape[-1], axis=-1),
    ]


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((50, 2, 31), "float32"), ((50, 3, 10), "int64"), ((50, 1), "float64")],
    ids=str,
)
def test_ties_and_nan_in_sorts(target, shape, dtype):
    rng = np.random.default_rng(0)
    x, places = rng.integers(4, size=shape).astype(dtype), rng.integers(99, size=shape)
    if dtype == "float32":
        x[::3, 2::7] = np.nan
    for y, expected in zip(fuse(orders)(x, places), orders(x, places), strict=True):
        np.testing.assert_array_equal(y, expected, strict=True)
    assert len(passes(target)) == 1


@pytest.mark.parametrize("index", [4, -5])
def test_an_index_that_is_out_of_range_raises(target, index):
    places, fused = np.arange(100) % 4, fuse(lambda table, places: 2 * table[places])
    np.testing.assert_array_equal(fused(np.arange(4.0), places - 4), 2 * places)
    places[77] = index
    with pytest.raises(IndexError, match="out of bounds"):
        fused(np.arange(4.0), places)
    assert len(passes(target)) == 3  # The last finds the cause.


@targets.only(["numpy-cpu-simd", "torch-cpu-simd"])
@pytest.mark.parametrize("step", [operator.floordiv, operator.mod, operator.pow])
@pytest.mark.parametrize("rare", [0, -1])
def test_integer_arithmetic_raises_where_the_library_does(target, step, rare):
    def function(x, y, places):
        xp = xla_linalg.namespace(x)
        return step(xp.astype(xp.take_along_axis(x, places, axis=1), y.dtype), y) + 1

    x = np.arange(400).reshape(100, 4) % 7 + 1
    y, places = x[:, :1] % 3 + 1, x[:, 1:2] % 4
    y[77] = rare
    arrays = [*map(target.put, (x * 1.0, y, places))]
    try:
        with np.errstate(divide="ignore"):
            expected = function(*arrays)
    except (RuntimeError, ValueError) as error:
        with pytest.raises(type(error), match=f"fuse: {error}"):
            fuse(function)(*arrays)
    else:
        np.testing.assert_array_equal(fuse(function)(*arrays), expected)
    with pytest.raises(IndexError, match="out of bounds"):
        fuse(function)(*arrays[:2], arrays[2] + 1)
    assert passes(target)


@on_torch
def test_torch_refuses_a_negative_number_as_an_integers_exponent(target):
    with pytest.raises(RuntimeError, match="negative integer powers"):
        fuse(lambda x: x**-2 + 1)(torch.arange(1, 5))


def test_the_inverse_root_of_either_zero_is_inf(target):
    found = fuse(lambda x: x**-0.5)(np.array([-0.0, 0.0, 4.0]))
    np.testing.assert_array_equal(found, [np.inf, np.inf, 0.5])
    assert len(passes(target)) == 1


@on_one_set
@pytest.mark.parametrize("shape", [(2, 40, 36), (3, 200, 5)])
def test_a_large_composite_stays_one_call(target, shape):
    def function(a):
        others = (linalg.pinv(a), linalg.matrix_rank(a)) if min(shape[1:]) > 32 else ()
        return *linalg.lstsq(a, a[..., :2]), *others

    a, fused = gaussian(shape, "float64"), fuse(function)
    for found, expected in zip(fused(a), function(a), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert "fused" not in explain(fused, a).route
    a[1, 0, 0] = np.nan
    with errstate("nan"):
        for found, expected in zip(fused(a), function(a), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


def pairwise(x, limit):
    """It has equal entries, a branch, and a mask that overwrites."""
    gaps = x[..., None] - x[..., None, :]
    near, is_far = np.exp(-np.abs(gaps)) + gaps, x.max(-1)[..., None, None] > limit
    return np.where(is_far, np.sin(gaps**2) @ gaps, near), np.where(is_far, np.cos(near), gaps)


@pytest.mark.parametrize("limit", [-9.0, 3.0, 9.0], ids=["all", "few", "none"])
def test_a_branch_changes_no_result(target, limit):
    x = gaussian((3000, 5), "float64")
    assert (x.max(-1) > limit).mean() == pytest.approx({-9: 1, 3: 0.01, 9: 0}[limit], 0.9)
    for y, expected in zip(fuse(pairwise)(x, limit), pairwise(x, limit), strict=True):
        np.testing.assert_allclose(y, expected, 0, 1e-12, strict=True)
    assert len(passes(target)) == 1


def test_each_exponential_is_squared_as_often_as_it_needs(target):
    x = gaussian((70, 3, 3), "float64")
    x = (x - x.mT) * np.geomspace(1e-3, 1e3, 70)[:, None, None]
    x[40] = np.diag([-1e6, 1e-9, 2.0])
    fused = fuse(lambda x: linalg.matrix_exp(-x))
    found = fused(x)
    assert found[3].tobytes() == fused(x[:5])[3].tobytes()
    assert len(passes(target)) == 2
    np.testing.assert_allclose(found, linalg.matrix_exp(-x), 1e-14, 1e-11)


@on_torch
def test_the_gradient_of_det_is_careful_where_it_must_be(target):
    a = invertible((300, 3, 3), "float32")
    a[5, 0], a[100], a[299] = 0, a[100] * 1e-15, a[299] * 1e15
    x = torch.tensor(a, requires_grad=True)
    (found,) = torch.autograd.grad(fuse(lambda x: linalg.det(-x))(x).sum(), x)
    assert len(passes(target)) == 2
    a = a.astype("float64")
    cofactors = np.cross(np.roll(a, -1, 1), np.roll(a, -2, 1))
    scales = abs(cofactors).max((1, 2), keepdims=True)
    np.testing.assert_allclose(found.numpy() / scales, -cofactors / scales, 0, 30 * eps("float32"))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_one_factorisation_serves_every_call_on_a_matrix(target, dtype):
    def calls(a, b):
        solved = [linalg.solve(x, b) for x in (a, a.mT, a.conj(), a.mT.conj())]
        return *solved, linalg.inv(a.mT.conj()), *linalg.inv_slogdet(a), *linalg.slogdet(a)

    a, b = invertible((21, 13, 13), dtype), gaussian((21, 13, 3), dtype)
    a[4, 2] = 0
    with errstate("nan"):
        found = (fused := fuse(calls))(a, b)
        assert len(passes(target)) == explain(fused, a, b).source.count("x call") == 1
        for y, expected in zip(found, calls(a, b), strict=True):
            tolerance = 1000 * eps(dtype)
            np.testing.assert_allclose(y, expected, tolerance, tolerance, strict=True)


@on_one_set
@pytest.mark.parametrize(("dtype", "upper"), [("float32", False), ("complex128", True)])
def test_a_cholesky_factor_is_not_factored_again(target, dtype, upper):
    def calls(a, b):
        factor = linalg.cholesky(a, upper=upper)
        return *linalg.inv_ex(factor), linalg.solve(factor, b), linalg.solve(factor.mT.conj(), b)

    x, b = gaussian((21, 5, 5), dtype), gaussian((21, 5, 3), dtype)
    a = x @ x.mT.conj() + np.eye(5, dtype=dtype)
    a[4, 2, 2] = -1
    with errstate("nan"):
        found = (fused := fuse(calls))(a, b)
        assert len(passes(target)) == explain(fused, a, b).source.count("x call") == 1
        for y, expected in zip(found, calls(a, b), strict=True):
            np.testing.assert_allclose(y, expected, 30 * eps(dtype), 30 * eps(dtype), strict=True)


def of_factors(a, b):
    return (
        linalg.solve(a, b),
        linalg.solve(a.mT, b),
        linalg.inv(a),
        linalg.det(a),
        *linalg.slogdet(a),
    )


@pytest.mark.parametrize(("dtype", "n"), [("float32", 13), ("float64", 6)])
def test_definite_matrices_need_no_pivoting_whatever_their_neighbours(target, dtype, n):
    x, b = gaussian((80, n, n), dtype), gaussian((80, n, 2), dtype)
    a = x @ x.mT + np.eye(n, dtype=dtype)
    a = a + a.mT
    a[64, 0, -1] += 1
    a[65, -1, -1] *= -1
    a[66] *= np.finfo(dtype).max / 1000
    a[67, 2], a[67, :, 2] = a[67, 4], a[67, :, 4]
    a[67, 2, 2] = a[67, 2, 4] = a[67, 4, 2] = a[67, 4, 4]
    a[68, 1, 3] = a[68, 3, 1] = np.inf
    a[69, -1, -1] = np.inf
    fused, order = fuse(of_factors), np.random.default_rng(0).permutation(80)
    with errstate("nan"):
        found, shuffled = fused(a, b), fused(a[order], b[order])
        alone = fused(a[[64] * 80], b[[64] * 80])
        assert len(passes(target)) == 3
        expected = of_factors(a, b)
    for y, same, lone, reference in zip(found, shuffled, alone, expected, strict=True):
        np.testing.assert_array_equal(y[order], same)
        np.testing.assert_array_equal(y[64], lone[0])
        np.testing.assert_allclose(y, reference, 300 * eps(dtype), 30 * eps(dtype), strict=True)
    assert np.isnan(found[0][67:70]).all()
    # Only the way without pivoting gives an inverse that is exactly symmetric.
    assert (found[2] == found[2].mT).all((1, 2)).tolist() == [not 64 <= k < 70 for k in range(80)]


@on_one_set
def test_a_kernel_with_noise_needs_no_pivoting_if_that_is_symmetric(target):
    def inverse(t, noise):
        return linalg.inv(np.exp(-((t[..., None] - t[..., None, :]) ** 2)) + noise)

    t, fused = gaussian((80, 6), "float32"), fuse(inverse)
    noise = np.stack([np.eye(6, dtype="float32")] * 80)
    noise[7, 0, 3] = noise[50, 5, 4] = 0.5
    for own, general in ((noise, [7, 50]), (noise[0], []), (noise[7], [*range(80)])):
        found = fused(t, own)
        assert len(passes(target)) == 1
        np.testing.assert_allclose(found, inverse(t, own), 0, 30 * eps("float32"))
        assert np.flatnonzero((found != found.mT).any((1, 2))).tolist() == general
        target.launched.clear()


@pytest.mark.parametrize(("dtype", "n"), [("float64", 5), ("complex64", 8)])
def test_rows_are_exchanged_whether_or_not_they_are_needed_again(target, dtype, n):
    def solutions(a, b):
        return linalg.solve(a, b), linalg.solve(a.mT, b), linalg.solve(a, 2 * b), linalg.inv(a)

    orders = np.random.default_rng(0).permuted(np.tile(np.arange(n), (80, 1)), axis=1)
    orders[:40], orders[3, :2] = np.arange(n), (1, 0)
    a = (4 * n * np.eye(n)[orders] + gaussian((80, n, n), dtype)).astype(dtype)
    b = gaussian((80, n, 3), dtype)
    found = fuse(solutions)(a, b)
    assert len(passes(target)) == 1
    for y, expected in zip(found, solutions(a, b), strict=True):
        np.testing.assert_allclose(y, expected, 0, 4 * eps(dtype))


def links(x, y):
    z = abs(y - (x + y) * x / y) - x
    return np.exp(-(y / (z * z)) * 60) + y[..., :1, :]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_chain_in_registers_rounds_as_its_steps_do(target, dtype):
    x, y = (gaussian((40, 3, 3), dtype, seed) for seed in range(2))
    found = fuse(links)(x, y)  # Three entries are too few for a chain.
    assert found[:, :1].tobytes() == fuse(links)(x[:, :1], y[:, :1]).tobytes()
    assert len(passes(target)) == 2
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(found, links(x, y), 4 * eps(dtype), 4 * eps(dtype))


@on_torch
def test_the_gradient_of_a_slice_of_a_product_skips_the_zeros(target):
    def corners(a, b):
        return (a @ b)[..., 1:3, :].sum(-2) * (b.mT @ a.mT)[..., 2:].sum(-1)

    a, b = (
        torch.tensor(gaussian(x, "complex128"), requires_grad=True) for x in ((9, 4, 3), (3, 5))
    )
    found, expected = (
        torch.autograd.grad(f(a, b).abs().sum(), (a, b)) for f in (fuse(corners), corners)
    )
    torch.testing.assert_close(found, expected)
    assert len(passes(target)) == 2


def step(a, b, counts):
    y = linalg.solve(a, b)
    return y.mT @ a[..., 1:], y * y, counts + 1


@pytest.mark.parametrize(("dtype", "n", "count"), [("float32", 3, 64), ("complex128", 5, 7)])
def test_nothing_past_an_array_is_touched(target, monkeypatch, dtype, n, count):
    a, b = invertible((count, n, n), dtype), gaussian((count, n, 1), dtype)
    arrays = a, b, np.arange(count, dtype="int8")
    expected, guarded = fuse(step)(*arrays), [before_a_guard_page(x.shape, x.dtype) for x in arrays]
    for copy, x in zip(guarded, arrays, strict=True):
        copy[...] = x
    monkeypatch.setattr(
        BACKEND, "allocator", lambda shape, dtype, device: lambda: before_a_guard_page(shape, dtype)
    )
    for y, reference in zip(fuse(step)(*guarded), expected, strict=True):
        assert y.tobytes() == reference.tobytes()
    assert len(passes(target)) == 2


def test_no_intermediate_is_stored(target):
    a, fused = invertible((4000, 8, 8), "float64"), fuse(lambda a: (linalg.inv(a) @ a.mT).sum())
    with errstate("nan"):
        fused(a)
        tracemalloc.start()
        fused(a)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < a.nbytes / 100
    assert len(passes(target)) == 2


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (lambda a: linalg.eigvalsh(a @ a) * 2, (1, 32, 32), "lanes idle"),
        (lambda a: linalg.eigvalsh(a + a) * 2, (3, 200, 200), "large matrices"),
        (lambda a: linalg.matrix_norm(linalg.inv(a)), (40, 40), "large matrices"),
        (lambda a: linalg.inv(a), (9000, 4, 4), "too little"),
        (lambda a: linalg.inv(a) * 2, (9000, 4, 4), "too little"),
        (lambda a: linalg.eigvalsh(a @ a) * 2, (64, 32, 32), ""),
        (lambda a: linalg.eigvalsh(a @ a) * 2, (4, 4), ""),
    ],
)
def test_it_declines_where_the_ordinary_calls_are_quicker(function, shape, reason):
    a = well_conditioned(shape, "float32")
    plan = explain(fuse(function), a)
    assert (plan.route == f"{extension.instruction_sets()[0]}:fused") == (not reason)
    assert reason in plan.reason
    x = torch.tensor(a, requires_grad=True)
    found, expected = (
        (y := f(x), *torch.autograd.grad(y.sum(), x)) for f in (fuse(function), function)
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@dataclass
class Parts:
    view: object
    named: dict


def test_a_declined_function_runs_as_written_and_its_results_are_their_own(monkeypatch):
    def function(a):
        y = np.linalg.inv(a) * 1e38
        return Parts(a[:1], {"same": a, "twice": [y, y], "transposed": y.mT}), 3

    a, fused = np.eye(40, dtype="float32") / 8, fuse(function)
    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "__call__", None)
        for _ in range(2):
            parts, number = fused(a)
            arrays = [a, parts.view, *parts.named["twice"], parts.named["transposed"]]
            assert (parts.named["same"] is a, number) == (True, 3)
            assert all(x.flags.c_contiguous for x in arrays)
            assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
    a[0] = 0
    with pytest.raises(np.linalg.LinAlgError):
        fused(a)
    with errstate("nan"):
        assert np.isnan(fused(a)[0].named["transposed"]).all()


def test_a_declined_function_keeps_the_exact_rule_for_repeated_values():
    def exponential(a):
        values, vectors = linalg.eigh(a)
        return (vectors * values.exp()[..., None, :]) @ vectors.mT

    x, fused = torch.zeros(2, 90, 90, dtype=torch.float64, requires_grad=True), fuse(exponential)
    assert "ordinary call" in explain(fused, x).reason
    torch.testing.assert_close(torch.autograd.grad(fused(x).sum(), x)[0], torch.ones_like(x))


@on_one_set
def test_it_fuses_the_shapes_and_dtypes_that_a_gpu_does(target):
    def function(a, b, counts):
        wide = linalg.solve(a, b), linalg.solve_triangular(a, b, upper=True)
        return *wide, linalg.svdvals(b), np.reciprocal(counts)

    a, b = well_conditioned((20, 12, 12), "float64"), gaussian((20, 12, 100), "float64")
    arrays = a + 9 * np.eye(12), b, np.arange(-19, 21, 2)
    found = fuse(function)(*arrays)
    assert len(passes(target)) == 1
    for y, expected in zip(found, function(*arrays), strict=True):
        np.testing.assert_allclose(y, expected, 1e-12, 1e-13, strict=True)


@pytest.mark.parametrize(("shape", "is_generated"), [((70, 3, 3), True), ((2, 17, 17), False)])
@pytest.mark.parametrize("function", [linalg.sqrtmh, linalg.matrix_exp])
def test_a_composite_of_small_matrices_is_one_pass_each_way(
    monkeypatch, function, shape, is_generated
):
    def results():
        y = function(x)
        return y, *torch.autograd.grad((y * y.detach()).sum(), x)

    x, launched = torch.tensor(well_conditioned(shape, "float64"), requires_grad=True), []
    with without_kernels():
        expected = results()
    targets.record_simd_calls(monkeypatch, launched)
    torch.testing.assert_close(results(), expected)
    kinds = [isinstance(x, targets.Pass) for x in launched]
    assert kinds == [True, True] if is_generated else not any(kinds)
