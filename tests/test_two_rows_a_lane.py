"""The battery for the warp kernels for large batches of matrices a little larger than 32x32."""

import numpy as np
import pytest

from xla_linalg import explain, linalg
from xla_linalg_backends.cuda.tuning import warp as warp_tuning

from . import test_accuracy_direct as direct
from . import test_accuracy_qr as qr
from . import test_failures as failures
from .support import families, ratios, targets

HOST = "numpy-host-kernels"


@pytest.fixture
def in_two_rows(target, monkeypatch):
    """Any batch counts as large."""
    monkeypatch.setattr(warp_tuning, "LARGE_BATCH", 1)
    target.largest_in_a_warp = 48
    yield target
    assert not any(launch.warps for launch in target.launched)


def at_limits(tuning):
    """Each limit, and one row more than a warp has lanes. Each costs the host a build."""
    cases = [targets.parameter(HOST, "float32", 33)] + [
        targets.parameter(name, dtype, n)
        for name in targets.GPU_KERNELS
        for dtype, limit in zip(families.DTYPES, tuning.two_rows, strict=False)
        if limit > 32
        for n in (33, limit)
    ]
    return pytest.mark.parametrize(("target", "dtype", "n"), cases, indirect=["target"])


@at_limits(warp_tuning.INVERSE)
def test_inverses(in_two_rows, dtype, n):
    direct.test_inv(in_two_rows, dtype, n)
    direct.test_inv_slogdet(in_two_rows, dtype, n)
    direct.test_solve_several_columns(in_two_rows, dtype, n)


@at_limits(warp_tuning.SOLVE)
def test_solve(in_two_rows, dtype, n):
    direct.test_solve_one_column(in_two_rows, dtype, n)


@at_limits(warp_tuning.DET)
def test_determinants(in_two_rows, dtype, n):
    direct.test_slogdet(in_two_rows, dtype, n)
    direct.test_det(in_two_rows, dtype, n)


@at_limits(warp_tuning.CHOLESKY)
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky(in_two_rows, dtype, n, upper):
    direct.test_cholesky(in_two_rows, dtype, n, upper)
    failures.test_not_positive_definite(in_two_rows, dtype, n, upper)


@at_limits(warp_tuning.QR)
def test_qr(in_two_rows, dtype, n):
    qr.test_qr(in_two_rows, dtype, n)
    a, labels = families.rectangular(n, n, dtype)
    packed, tau = in_two_rows.run(linalg.geqrf, a)
    qr.assert_factors(a, labels, ratios.unpacked_q(packed, tau).astype(dtype), np.triu(packed))


@at_limits(warp_tuning.INVERSE)
def test_failures(in_two_rows, dtype, n):
    for columns in (None, 1, 3):
        failures.test_zero_pivot(in_two_rows, dtype, n, columns)
    failures.test_singular_is_no_failure_for_determinants(in_two_rows, dtype, n)


@targets.only([HOST, *targets.GPU_KERNELS])
@pytest.mark.parametrize(
    ("shape", "launches"), [((512, 48, 48), 1), ((511, 48, 48), 2), ((512, 49, 49), 2)]
)
def test_only_a_large_batch_takes_them(target, shape, launches):
    route = explain(linalg.inv, target.put(np.zeros(shape, "float32"))).route
    assert route.count(target.route_prefix) == launches
