"""The battery for the warp kernels that take a crowd of matrices a little larger than 32x32."""

import numpy as np
import pytest

from xla_linalg import explain, linalg
from xla_linalg_backends.cuda import warp_tuning

from . import test_accuracy_direct as direct
from . import test_accuracy_qr as qr
from . import test_failures as failures
from .support import families, ratios, targets

HOST = "numpy-host-kernels"


@pytest.fixture
def crowded(target, monkeypatch):
    """Any batch counts as a crowd."""
    monkeypatch.setattr(warp_tuning, "_CROWD", 1)
    target.largest_in_a_warp = 48
    yield target
    assert not any(launch.warps for launch in target.launched)


def at_limits(kernel):
    """Each limit, and one row more than a warp has lanes. Each costs the host a build."""
    limits = warp_tuning.TWO_ROW_LIMITS[kernel]
    cases = [targets.parameter(HOST, "float32", 33)] + [
        targets.parameter(name, dtype, n)
        for name in targets.GPU_KERNELS
        for dtype, limit in limits.items()
        for n in (33, limit)
    ]
    return pytest.mark.parametrize(("target", "dtype", "n"), cases, indirect=["target"])


@at_limits("Inverse")
def test_inverses(crowded, dtype, n):
    direct.test_inv(crowded, dtype, n)
    direct.test_inv_slogdet(crowded, dtype, n)
    direct.test_solve_several_columns(crowded, dtype, n)


@at_limits("SolveVector")
def test_solve(crowded, dtype, n):
    direct.test_solve_one_column(crowded, dtype, n)


@at_limits("Det")
def test_determinants(crowded, dtype, n):
    direct.test_slogdet(crowded, dtype, n)
    direct.test_det(crowded, dtype, n)


@at_limits("CholeskyFactor")
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky(crowded, dtype, n, upper):
    direct.test_cholesky(crowded, dtype, n, upper)
    failures.test_not_positive_definite(crowded, dtype, n, upper)


@at_limits("Qr")
def test_qr(crowded, dtype, n):
    qr.test_qr(crowded, dtype, n)
    a, labels = families.rectangular(n, n, dtype)
    packed, tau = crowded.run(linalg.geqrf, a)
    qr.assert_factors(a, labels, ratios.unpacked_q(packed, tau).astype(dtype), np.triu(packed))


@at_limits("Inverse")
def test_failures(crowded, dtype, n):
    for columns in (None, 1, 3):
        failures.test_zero_pivot(crowded, dtype, n, columns)
    failures.test_singular_is_no_failure_for_determinants(crowded, dtype, n)


@targets.only([HOST, *targets.GPU_KERNELS])
@pytest.mark.parametrize(
    ("shape", "launches"), [((512, 48, 48), 1), ((511, 48, 48), 2), ((512, 49, 49), 2)]
)
def test_only_a_crowd_takes_them(target, shape, launches):
    route = explain(linalg.inv, target.put(np.zeros(shape, "float32"))).route
    assert route.count(target.route_prefix) == launches
