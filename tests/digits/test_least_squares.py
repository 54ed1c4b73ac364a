"""lstsq is as accurate as QR in any units, and its derivatives and pinv's lose no more digits."""

from functools import cache, partial

import array_api_strict
import dask.array as da
import numpy as np
import pytest
import torch
from scipy.linalg import get_lapack_funcs

from xla_linalg import linalg

from ..support import targets
from ..support.families import adjoint, eps, gaussian
from ..support.transforms import autograd, double, grad, jvp, library_of
from .nist import PROBLEMS
from .reference import assert_within_a_digit, exactly, relative_error

on_each_route = targets.only(targets.ARITHMETIC)
on_any_kernels = targets.only(targets.TORCH + targets.JAX_KERNELS)
with_derivatives = targets.only([x for x in targets.TORCH if "host" not in x] + targets.JAX_KERNELS)

# In registers, in a part of a warp, wide, and in a block.
SHAPES = [("float32", 13, 3), ("complex128", 20, 5), ("complex128", 5, 20), ("float32", 150, 4)]


def by_qr(a, b):
    (m, n), (gels,) = a.shape, get_lapack_funcs(["gels"], [a])
    return gels(a, np.pad(b, [(0, max(0, n - m)), (0, 0)]))[1][:n]


def exact_solution(a, b):
    def solve(a, b):
        return (a.H * a) ** -1 * (a.H * b) if a.rows >= a.cols else a.H * ((a * a.H) ** -1 * b)

    return exactly(solve, a, b)


def error_in_any_units(a, x, exact):
    """Weigh each unknown by its column."""
    norms = np.linalg.norm(a.astype(complex), axis=-2)[..., None]
    return np.linalg.matrix_norm(norms * (x - exact)) / np.linalg.matrix_norm(norms * exact)


@cache
def in_mixed_units(dtype, m, n):
    """Return four problems, of which the first is well scaled, and their solutions."""
    units = np.geomspace(1, 0.03 / eps(dtype), n)
    units = np.array([np.ones(n), units, units[::-1], np.random.default_rng(0).permutation(units)])
    a, b = (
        (gaussian((4, m, n), dtype) * units[:, None]).astype(dtype),
        gaussian((4, m, 1), dtype, 1),
    )
    return a, b, np.array([*map(exact_solution, a, b)])


def assert_as_accurate_as_qr(lstsq, dtype, m, n):
    a, b, exact = in_mixed_units(dtype, m, n)
    x, _, rank, values = lstsq(a, b)
    assert (np.asarray(rank) == min(m, n)).all()
    peer = np.array([*map(by_qr, a, b)])
    errors = (error_in_any_units(a, np.asarray(y), exact) for y in (x, peer))
    assert_within_a_digit(*errors, dtype)
    expected = np.linalg.svdvals(a.astype(complex))
    assert (relative_error(np.asarray(values), expected, expected[:, :1]) < 30 * eps(dtype)).all()


@on_each_route
@pytest.mark.parametrize("rtol", [None, 0.0])
@pytest.mark.parametrize(("dtype", "m", "n"), SHAPES)
def test_columns_in_mixed_units(target, dtype, m, n, rtol):
    assert_as_accurate_as_qr(partial(target.run, linalg.lstsq, rtol=rtol), dtype, m, n)
    assert len(target.launched) == 1 or target.device == "cpu" or not target.has_kernels


@pytest.mark.parametrize(
    "convert", [array_api_strict.asarray, partial(da.from_array, chunks=(2, -1, -1))]
)
@pytest.mark.parametrize(("dtype", "m", "n"), SHAPES)
def test_mixed_units_in_other_libraries(convert, dtype, m, n):
    assert_as_accurate_as_qr(lambda a, b: linalg.lstsq(convert(a), convert(b)), dtype, m, n)


@targets.only(["numpy-host-kernels", *targets.SIMD, *targets.GPU_KERNELS, *targets.JAX_KERNELS])
def test_care_for_one_matrix_changes_no_bit_of_another(target):
    a, b, _ = in_mixed_units(*SHAPES[0])
    for i, x in enumerate(target.run(linalg.lstsq, a, b).solution):
        assert (
            target.run(linalg.lstsq, a[i : i + 1], b[i : i + 1]).solution.tobytes() == x.tobytes()
        )


@cache
def nist_solution(name):
    return exact_solution(*PROBLEMS[name])


@targets.only(["numpy-host-kernels", *targets.GPU_KERNELS])
@pytest.mark.parametrize("phase", [1, 1j])
def test_a_large_residual_does_not_leak_into_the_solution(target, phase):
    a, b = PROBLEMS["wampler4"]
    phases = phase ** np.arange(21)[:, None]
    x = target.run(linalg.lstsq, phases * a, phases * b).solution
    assert abs(x - 1).max() < 1e-9


@on_each_route
@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("rtol", [None, 0.0])
def test_the_problems_of_nist(target, name, rtol):
    (a, b), exact = PROBLEMS[name], nist_solution(name)
    result = target.run(linalg.lstsq, np.stack([a, a]), b[:, 0], rtol=rtol)
    assert (result.rank == a.shape[1]).all()
    # QR's own error varies tenfold with the order of the rows.
    peer = max(relative_error(by_qr(a[::k], b[::k]), exact).max() for k in (1, -1))
    assert_within_a_digit(relative_error(result.solution, exact[:, 0]), peer, "float64")
    assert name != "wampler4" or abs(result.solution - 1).max() < 1e-8
    assert relative_error(result.solution, exact[:, 0]).max() < 1e-5


def test_the_data_give_the_values_that_nist_certifies():
    np.testing.assert_allclose(nist_solution("wampler4"), 1, rtol=1e-15)
    np.testing.assert_allclose(nist_solution("longley")[0], -3482258.63459582, rtol=1e-13)


@on_each_route
@pytest.mark.parametrize("m", [150, 3000, 100_000])
def test_the_cut_off_does_not_grow_with_the_rows(target, m):
    if target.device == "host":
        m = min(m, 3000)
    x, y, z = gaussian((3, m), "float32")
    one = np.ones_like(x)
    offset, dummies = np.stack([one, x, 100 + y, z], 1), np.stack([one, x, y > 0, y <= 0], 1)
    a = np.stack([offset, dummies])
    result = target.run(linalg.lstsq, a, a @ np.array([[3], [2], [1], [2]], "float32"))
    assert result.rank.tolist() == [4, 3]
    errors = abs(result.solution[..., 0] - [3, 2, 1, 2]).max(axis=1)
    assert (errors < [1e-3, 1e-5]).all()


@on_each_route
@pytest.mark.parametrize("nrhs", [1, 9])  # So many are solved with the factors.
@pytest.mark.parametrize(("dtype", "m"), [("float32", 13), ("complex128", 20), ("float32", 150)])
def test_dependent_columns_give_the_shortest_solution_in_the_units_given(target, dtype, m, nrhs):
    c, t, noise = gaussian((3, m), dtype)
    units, zero = [2.0**-16, 1, 2.0**16], np.zeros_like(c)
    a = [[c, unit * t, 2 * c, zero] for unit in units]
    a += [[c, t, 2 * c, noise * eps(dtype) / 2], [c, 4096 * t, 2 * c, 8192 * t]]
    exact = [[1, 5 / unit, 2, 0] for unit in units] + [[1, 5, 2, 0], [1, 2**-12, 2, 2**-11]]
    b = np.tile((5 * c + 5 * t)[:, None], nrhs)
    result = target.run(linalg.lstsq, np.array(a).mT, b)
    assert (result.rank == 2).all()
    x = result.solution[..., -1]
    np.testing.assert_allclose(x[:-1], exact[:-1], rtol=30 * eps(dtype), atol=eps(dtype))
    # To round the two large columns is to turn their null vector by 4096 eps towards the others.
    np.testing.assert_allclose(x[-1], exact[-1], rtol=0, atol=4096 * eps(dtype))


@on_each_route
@pytest.mark.parametrize(("m", "nrhs"), [(13, 1), (150, 1), (150, 9)])
def test_large_dependent_columns_leave_a_small_one_its_unknown(target, m, nrhs):
    """What is left of the last two columns after rounding is larger than the first."""
    c, t, u = gaussian((3, 8, m), "float32")
    a = np.stack([c, 2**13 * t, 2**26 * u, 2**27 * u], axis=-1)
    result = target.run(linalg.lstsq, a, np.tile((c + t + 5 * u)[..., None], nrhs))
    assert (result.rank == 3).all()
    exact = 2.0 ** np.array([0, -13, -26, -25])
    assert relative_error(result.solution[..., -1], exact).max() < 30 * eps("float32")


@on_each_route
@pytest.mark.parametrize(("dtype", "m", "n"), SHAPES)
def test_many_right_hand_sides_in_mixed_units(target, dtype, m, n):
    def lstsq(a, b):
        x, *others = target.run(linalg.lstsq, a, np.tile(b, 9))
        return x[..., -1:], *others

    assert_as_accurate_as_qr(lstsq, dtype, m, n)
    if target.has_kernels and target.device != "cpu":
        assert sum("svd" in launch.source.entry for launch in target.launched) == 1


@on_each_route
@pytest.mark.parametrize("nrhs", [1, 9])
@pytest.mark.parametrize(
    ("dtype", "m", "n", "ends"),
    [
        ("float32", 13, 3, [1e-4, 1e4]),
        ("float32", 150, 4, [1e-3, 1e3]),
        ("complex128", 20, 5, [1e-6, 1e5]),
    ],
)
def test_powers_that_span_more_than_the_precision(target, dtype, m, n, ends, nrhs):
    a = np.array([np.vander(np.linspace(0, end, m), n) for end in ends]).astype(dtype)
    b = np.cos(np.linspace(0, 3, m)).astype(dtype)[:, None]
    exact = np.array([exact_solution(x, b) for x in a])
    result = target.run(linalg.lstsq, a, np.tile(b, (2, 1, nrhs)))
    assert (result.rank == n).all()
    solutions = result.solution[..., -1:], np.array([by_qr(x, b) for x in a])
    assert_within_a_digit(*(error_in_any_units(a, x, exact) for x in solutions), dtype)


@on_each_route
def test_noise_below_columns_of_several_sizes_counts_as_zero(target):
    a = gaussian((2, 150, 4), "float32") * np.float32(
        [[[1e3, 1, 1e-6, 1e-7]], [[1e8, 1e4, 1, 1e-7]]]
    )
    result = target.run(linalg.lstsq, a, gaussian((2, 150, 1), "float32", 1))
    assert result.rank.tolist() == [2, 3]
    assert (result.solution[..., 0] == 0).tolist() == [[0, 0, 1, 1], [0, 0, 0, 1]]


@on_each_route
def test_rows_of_falling_weight(target):
    """Only the first two have much weight, so the last unknown rests on the light ones."""
    weights = np.array([1, 1] + [1e-4] * 11, "float32")[:, None]
    a, b = (gaussian((8, 13, k), "float32", k) * weights for k in (3, 1))
    exact = np.array([*map(exact_solution, a, b)])
    ours, peer = target.run(linalg.lstsq, a, b).solution, np.array([*map(by_qr, a, b)])
    errors, peer_errors = (error_in_any_units(a, x, exact) for x in (ours, peer))
    assert_within_a_digit(errors, peer_errors.max(), "float32")


@on_each_route
def test_a_tolerance_that_is_given_is_for_the_matrix_as_it_is(target):
    a, b, _ = in_mixed_units(*SHAPES[0])
    result = target.run(linalg.lstsq, a, b, rtol=1e-4)
    assert result.rank.tolist() == [3, 2, 2, 2]
    expected = np.linalg.pinv(a.astype(float), rtol=1e-4) @ b
    assert (
        np.linalg.matrix_norm(result.solution - expected) < 1e-3 * np.linalg.matrix_norm(expected)
    ).all()


def through_pinv(a, b):
    return linalg.pinv(a) @ b


def through_lstsq(a, b):
    return linalg.lstsq(a, b).solution


def by_torch(derivative, *arrays):
    """Return the derivative of torch's own solution, in double precision."""
    return derivative(
        lambda a, b: torch.linalg.pinv(a) @ b, *(torch.tensor(double(x)) for x in arrays)
    )


def assert_near(found, exact, bound):
    exact = exact.numpy(force=True)
    assert (np.linalg.matrix_norm(found - exact) < bound * np.linalg.matrix_norm(exact)).all()


@with_derivatives
@pytest.mark.parametrize("solve", [through_pinv, through_lstsq])
def test_the_gradient_of_a_nearly_singular_system(target, solve):
    a = np.array([[1, 1], [1, 1 + 2**-10]], "float32")
    gradient = target.evaluate(autograd(lambda a, b: solve(a, b)[0, 0]), a, a.sum(1, keepdims=True))
    np.testing.assert_allclose(gradient, [[-1025, -1025], [1024, 1024]], rtol=2e-3)


@with_derivatives
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("solve", [through_pinv, through_lstsq])
@pytest.mark.parametrize(("m", "n"), [(4, 4), (9, 4), (4, 9), (70, 34)])
def test_derivatives_lose_eps_times_the_condition(target, solve, dtype, m, n):
    condition, rank = 1e4, min(m, n)
    u, v = (
        np.linalg.qr(gaussian((3, k, rank), dtype, k + seed)).Q for seed, k in enumerate((m, n))
    )
    a = ((u * np.geomspace(1, 1 / condition, rank)) @ adjoint(v)).astype(dtype)
    x, direction = v @ gaussian((3, rank, 1), dtype), gaussian(a.shape, dtype, 1)

    def derivatives(solve, a, b, direction, weights):
        gradient = grad(lambda a: (solve(a, b) * weights.conj()).real.sum())(a)
        return jvp(partial(solve, b=b))(a, direction), gradient

    arrays = [a, a @ x, direction, gaussian(x.shape, dtype, 2)]
    found = target.evaluate(partial(derivatives, solve), *arrays)
    for ours, exact in zip(found, by_torch(derivatives, *arrays), strict=True):
        assert_near(ours, exact, 10 * eps(dtype) * condition)


@with_derivatives
@pytest.mark.parametrize("solve", [through_pinv, through_lstsq])
@pytest.mark.parametrize(("m", "n"), [(20, 4), (4, 20)])
def test_second_derivatives_lose_no_more(target, solve, m, n):
    u, v = (np.linalg.qr(gaussian((3, k, 4), "float32", k)).Q for k in (m, n))
    a = (u * np.geomspace(1, 1e-4, 4, dtype="float32")) @ v.mT
    arrays = a, a @ gaussian((3, n, 1), "float32"), gaussian(a.shape, "float32", 1)

    def curvature(solve, a, b, direction):
        return jvp(grad(lambda a: solve(a, b).sum()))(a, direction)

    found = target.evaluate(partial(curvature, solve), *arrays)
    assert_near(found, by_torch(curvature, *arrays), 10 * eps("float32") * 1e4)


def gradient_of_sum(solve, a, b, weights=1):
    return autograd(lambda a: (solve(a, b) * weights).sum())(a)


@on_any_kernels
def test_gradients_at_a_deficient_rank(target):
    c, t, b = gaussian((3, 13), "float32")
    a = np.array([[c, t, 0 * c], [c, 64 * t, 2 * c], [c, t, c + t]]).mT.copy()
    a[2] = np.round(a[2, :, :2] * 64) @ [[1, 0, 1], [0, 1, 1]]
    found = target.evaluate(partial(gradient_of_sum, through_lstsq), a, b)
    assert_near(found, by_torch(gradient_of_sum, a, b), 100 * eps("float32"))


@on_any_kernels
def test_gradients_in_mixed_units(target):
    a, b, _ = in_mixed_units(*SHAPES[0])
    norms = np.linalg.norm(a, axis=1, keepdims=True)
    found = target.evaluate(partial(gradient_of_sum, through_lstsq), a, b, norms.mT)
    assert_near(found * norms, by_torch(gradient_of_sum, double(a) / norms, b), 30 * eps("float32"))


@on_any_kernels
@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize(("n", "rank"), [(6, 2), (6, 6), (20, 5), (130, 20), (130, 130)])
@targets.repeats(lambda target, n, **_: target == "jax-cpu-simd" and n > 32)
def test_half_precision_has_its_own_cut_off(target, name, watched, n, rank):
    (u, v), xp = np.linalg.qr(gaussian((2, n, rank), "float32")).Q, target.xp
    half, values = getattr(xp, name), np.linspace(1, 3, rank, dtype="float32")

    def results(a, identity):
        def inverses(a):
            result = linalg.lstsq(a, xp.astype(identity, half))
            return (linalg.pinv(a), result.solution), (linalg.matrix_rank(a), result.rank)

        a = xp.astype(a, half)
        if target.library == "torch":
            found, ranks = inverses(a.requires_grad_(watched))
        else:
            found, ranks = (
                library_of(a).vjp(inverses, a, has_aux=True)[::2] if watched else inverses(a)
            )
        assert all(y.dtype == half for y in found)
        return *(xp.astype(y, xp.float32) for y in found), *ranks

    found = target.evaluate(results, u * values @ v.T, np.eye(n, dtype="float32"))
    assert found[2:] == [rank, rank]
    for inverse in found[:2]:
        assert np.linalg.norm(inverse - v / values @ u.T, 2) < float(xp.finfo(half).eps) / 2


def test_half_precision_in_numpy_and_dask():
    a = (gaussian((6, 2), "float32") @ gaussian((2, 6), "float32", 1)).astype("float16")
    for x in (a, da.from_array(a)):
        assert linalg.matrix_rank(x) == linalg.lstsq(x, x).rank == 2
        assert linalg.matrix_rank(x, rtol=0.0) == 6
