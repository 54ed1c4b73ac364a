"""The grid tier on the batteries' matrices, at orders that take several panels and tiles.

The other batteries run on it too, on a GPU. The host takes small panels and one dtype a test.
"""

import numpy as np
import pytest
import scipy.linalg

from xla_linalg import errstate, linalg
from xla_linalg_backends.cuda.grid.schedule import Schedule
from xla_linalg_backends.cuda.specs import exponential
from xla_linalg_backends.cuda.status import COOPERATIVE_LAUNCH_TOO_LARGE, DriverError
from xla_linalg_backends.cuda.tuning import ByDtype
from xla_linalg_backends.cuda.tuning import grid as tuning

from . import test_accuracy_pivoted, test_matrix_exp
from .digits.test_exponential import assert_accurate
from .support import families, ratios, targets
from .support.calls import assert_failed_alone
from .support.devices import H100
from .support.families import DTYPES, adjoint, gaussian, well_conditioned
from .test_accuracy_factors import assert_lu, assert_solves
from .test_accuracy_qr import assert_factors

HOST = "numpy-host-grid"
_ORDER_ON_THE_HOST, _ORDERS = 36, (135, 200)


def on_the_host_in(host_dtype):
    cases = [targets.parameter(HOST, host_dtype, _ORDER_ON_THE_HOST)]
    cases += [targets.parameter(*targets.GRID, dtype, n) for dtype in DTYPES for n in _ORDERS]
    return pytest.mark.parametrize(
        ("target", "dtype", "n"), targets.collected(cases), indirect=["target"]
    )


@pytest.fixture(autouse=True)
def _only_the_grid_tier(target, monkeypatch, host_launcher):
    if not target.on_gpu:
        card = H100._replace(shared_bytes=host_launcher.shared_bytes, multiprocessors=16)
        monkeypatch.setattr(type(host_launcher), "device", card)
        monkeypatch.setattr(tuning, "TRIANGLE", ByDtype(*[16] * 4))
        monkeypatch.setattr(tuning, "PANELS", ByDtype(*[(8,)] * 4))
        monkeypatch.setattr(tuning, "THREAD_BYTES", 128)
        monkeypatch.setattr(tuning, "REFLECTORS_AT_ONCE", 24)
        monkeypatch.setattr(exponential, "block_bytes", lambda call: card.shared_bytes)
    yield
    assert target.launched
    assert all(isinstance(x, targets.GridCall) for x in target.launched)


def one_of_each(batch):
    matrices, labels = batch
    some = np.unique(labels, return_index=True)[1]
    return matrices[some], labels[some]


@on_the_host_in("complex64")
def test_cholesky(target, dtype, n):
    a, labels = one_of_each(families.positive_definite(n, dtype))
    lower = target.run(linalg.cholesky, np.where(np.tri(n, dtype=bool), a, np.nan))
    assert (np.triu(lower, 1) == 0).all()
    ratios.assert_small(ratios.reconstruction(a, lower, adjoint(lower)), labels)
    for x in (target.put(adjoint(np.tril(a))), target.put(np.tril(a).conj()).mT):
        upper = target.call(linalg.cholesky, x, upper=True)
        assert (np.tril(upper, -1) == 0).all()
        ratios.assert_small(ratios.reconstruction(a, adjoint(upper), upper), labels)
    bad, codes = a.copy(), np.zeros(len(a), np.int32)
    bad[0, n // 2, n // 2] = bad[0, -1, -1] = bad[2, -1, -1] = -1
    bad[3, 0, 0], bad[3, -1, 1] = -1, np.inf
    bad[4, 20, 20] += complex(0, np.inf) if bad.dtype.kind == "c" else np.inf
    codes[[0, 2, 3, 4]] = n // 2 + 1, n, n + 1, n + 1
    result, info = target.run(linalg.cholesky_ex, bad)
    np.testing.assert_array_equal(info, codes)
    assert_failed_alone(result, lower, codes != 0)


@on_the_host_in("float32")
def test_lu_of_any_shape_and_rank(target, dtype, n):
    for shape in (n + 9, n), (n, n + 12):
        assert_lu(target, *one_of_each(families.rectangular(*shape, dtype)))
    a = np.round(gaussian((1, n, n), dtype) * 2)
    a[0, :, 0] = 1  # The first of equal candidates wins.
    assert target.run(linalg.lu_factor, a).pivots[0, 0] == 1


@on_the_host_in("float32")
def test_inverse_and_solves(target, dtype, n):
    a, labels = one_of_each(families.nonsingular(n, dtype))
    inverse = target.run(linalg.inv, a)
    ratios.assert_small(ratios.inverse(a, inverse), labels)
    assert_solves(a, labels, 40, lambda b: target.run(linalg.solve, a, b))
    factors = target.run(linalg.lu_factor, a)
    assert_solves(
        adjoint(a), labels, 40, lambda b: target.run(linalg.lu_solve, *factors, b, adjoint=True)
    )
    bad, codes = a.copy(), np.zeros(len(a), np.int32)
    bad[1, :, n // 2], bad[4, -1, 0] = 0, np.nan
    codes[[1, 4]] = n // 2 + 1, n + 1
    result, info = target.run(linalg.inv_ex, bad)
    np.testing.assert_array_equal(info, codes)
    assert_failed_alone(result, inverse, codes != 0)


@on_the_host_in("float32")
def test_qr_of_any_shape_and_rank(target, dtype, n):
    for shape, mode in ((n + 12, n), "complete"), ((n, n + 12), "reduced"):
        a, labels = one_of_each(families.rectangular(*shape, dtype))
        assert_factors(a, labels, *target.run(linalg.qr, a, mode=mode))


@on_the_host_in("float32")
def test_a_long_sum_is_shared_among_blocks(target, dtype, n, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_TERMS", 1)
    a = gaussian((1, n + 72, n), dtype)
    assert_factors(a, None, *target.run(linalg.qr, a))
    assert any("sum_of_runs" in x.source.entry for x in target.launched[0].launches)


@on_the_host_in("float32")
def test_qr_keeps_the_digits_of_each_column(target, dtype, n):
    scales = np.resize([families.extreme_scale(dtype) ** power for power in (1, -1, 0, -1, 0)], n)
    a = gaussian((3, n, n), dtype)
    good = (a * scales).astype(dtype)
    packed, tau = target.run(linalg.geqrf, good)
    q = target.run(linalg.orgqr, packed, tau)
    assert_factors(a, None, q, (np.triu(packed) / scales).astype(dtype))
    bad = good.copy()
    bad[1, 3, -1] = np.inf
    with errstate("nan"):
        assert_failed_alone(target.run(linalg.geqrf, bad), (packed, tau), np.arange(3) == 1)


def share_among_blocks(target, monkeypatch, launcher):
    if not target.on_gpu:
        monkeypatch.setattr(type(launcher), "device", launcher.device._replace(multiprocessors=18))


@on_the_host_in("float32")
def test_qr_pivoted(target, dtype, n, monkeypatch, host_launcher):
    share_among_blocks(target, monkeypatch, host_launcher)
    for shape in (n + 3, n), (n, n + 3):
        test_accuracy_pivoted.assert_pivoted_qr(target, shape, dtype)
    assert any(launch.cooperative for launch in target.launched[0].launches)
    clean = [gaussian((3, n, n), dtype)]
    spoiled = test_accuracy_pivoted.with_second(clean, 0, (2, -1), np.inf)
    test_accuracy_pivoted.assert_fails_alone(target, "holds NaN", linalg.qr_pivoted, clean, spoiled)


@on_the_host_in("complex64")
def test_ldl(target, dtype, n, monkeypatch, host_launcher):
    share_among_blocks(target, monkeypatch, host_launcher)
    test_accuracy_pivoted.assert_ldl(target, dtype, n)
    assert any(launch.cooperative for launch in target.launched[0].launches)
    a, b = test_accuracy_pivoted.indefinite(n, dtype)[6:], gaussian((3, n, 3), dtype)
    ld, pivots = target.run(linalg.ldl_factor, a)
    repeated = target.put(np.where(np.tri(n, dtype=bool), ld[0].conj(), np.nan)).conj()
    np.testing.assert_array_equal(
        target.call(linalg.ldl_solve, repeated, target.put(pivots[0]), target.put(b)),
        target.run(linalg.ldl_solve, ld[[0, 0, 0]], pivots[[0, 0, 0]], b),
    )
    for function, clean in ((linalg.ldl_factor, [a]), (linalg.ldl_solve, [ld, pivots, b])):
        spoiled = test_accuracy_pivoted.with_second(clean, 0, (-1, 2), np.inf)
        test_accuracy_pivoted.assert_fails_alone(target, "holds NaN", function, clean, spoiled)


@on_the_host_in("complex64")
def test_cholesky_update(target, dtype, n):
    n += 32 * (not target.on_gpu)  # Two blocks then share the first panel.
    test_accuracy_pivoted.assert_updates(target, dtype, n)
    clean = np.stack([np.eye(n, dtype=dtype)] * 3), gaussian((3, n, 19), dtype) / (4 * n)
    new = target.run(linalg.cholesky_update, *clean)  # It has more columns than a block has warps.
    ratios.assert_small(
        ratios.reconstruction(clean[0] + clean[1] @ adjoint(clean[1]), new, adjoint(new))
    )
    for change, message in (
        ((1, (n - 1, 18), np.inf), "holds NaN"),
        ((0, (n - 1, 0), np.nan), "holds NaN"),
        ((1, (34, 17), 1), r"is not positive .* downdate \(pivot 35"),
    ):
        spoiled = test_accuracy_pivoted.with_second(clean, *change)
        test_accuracy_pivoted.assert_fails_alone(
            target, message, linalg.cholesky_update, clean, spoiled, downdate=True
        )


@on_the_host_in("float32")
def test_each_exponential_takes_its_own_squarings(target, dtype, n, monkeypatch):
    # A block has one tile in the first launches, and several in the last.
    monkeypatch.setattr(tuning, "EXPONENTIAL_LAUNCHES", 5)
    a, labels = test_matrix_exp.families(n, dtype)
    result = target.run(linalg.matrix_exp, a)
    ratios.assert_small(test_matrix_exp.forward_ratios(a, result), labels)
    few = target.run(linalg.matrix_exp, a[:4])  # They take smaller tiles, and fewer launches.
    ratios.assert_small(test_matrix_exp.forward_ratios(a[:4], few), labels[:4])
    a[1, -1, 0] = np.inf
    with errstate("nan"):
        assert_failed_alone(target.run(linalg.matrix_exp, a[:4]), few, np.arange(4) == 1)


@on_the_host_in("float32")
def test_a_stream_with_few_multiprocessors(target, dtype, n, monkeypatch):
    """As that of a green context does, it refuses a cooperative launch that it cannot hold."""
    a, bind, refused = gaussian((n, n), dtype) / n, Schedule.bind, []

    def refuse(stream, pointers):
        refused.append(stream)
        raise DriverError("too large", COOPERATIVE_LAUNCH_TOO_LARGE)

    def bind_or_refuse(on, launcher):
        return refuse if on.device.multiprocessors > 4 else bind(on, launcher)

    monkeypatch.setattr(Schedule, "bind", bind_or_refuse)
    result, count = target.run(linalg.matrix_exp, a), len(refused)
    ratios.assert_small(test_matrix_exp.forward_ratios(a[None], result[None]))
    np.testing.assert_array_equal(target.run(linalg.matrix_exp, a), result)
    assert 0 < count == len(refused)


@on_the_host_in("float32")
def test_exponentials_of_stiff_matrices(target, dtype, n):
    assert_accurate(lambda a: target.run(linalg.matrix_exp, a), n, dtype)


@on_the_host_in("float32")
@pytest.mark.parametrize("plain", [False, True])
def test_a_view_is_solved_as_accurately_as_by_lapack(target, dtype, n, plain, monkeypatch):
    if plain:  # As on a card without float64 tensor cores.
        monkeypatch.setattr(tuning, "uses_tensor_cores", lambda device: False)
    a = np.linalg.cholesky(well_conditioned((2, 2, n, n), dtype))
    b = a @ gaussian((n, 37), dtype)
    view = target.put(a.swapaxes(0, 1).mT).swapaxes(0, 1).mT
    x = target.call(linalg.solve_triangular, view, target.put(b), upper=False)
    peer = scipy.linalg.solve_triangular(a, b, lower=True)
    assert ratios.solution(a, b, x).max() < 2 * ratios.solution(a, b, peer).max()
