"""The block kernels that keep a matrix in registers, beside those that work by panels."""

import numpy as np
import pytest

from xla_linalg import errstate, linalg
from xla_linalg_backends import registry
from xla_linalg_backends.cuda.tuning import ByDtype
from xla_linalg_backends.cuda.tuning import block as tuning

from . import test_accuracy_direct as direct
from . import test_accuracy_factors as factors
from . import test_accuracy_qr as qr
from . import test_failures as failures
from .support import families, targets

pytestmark = targets.only(["numpy-host-kernels", *targets.GPU_KERNELS])


@pytest.fixture(autouse=True)
def with_windows(monkeypatch):
    """They are tested whether or not the tuning has a use for them."""
    windows = ByDtype(((48, 2, 16), (64, 1, 16)), (), ((48, 1, 16),), ())
    routines = [
        "lu_factor",
        "lu_solve",
        "lu_inverse",
        "solve_triangular",
        "cholesky",
        "qr",
        "geqrf",
    ]
    monkeypatch.setattr(tuning, "WINDOWS", dict.fromkeys(routines, windows))


def in_registers(launch):
    return "in_registers = 1" in launch.source.body


@pytest.fixture
def both_ways(target, monkeypatch):
    def run(function, *arrays, **options):
        results = []
        for least_lines in (tuning.LEAST_LINES, 1000):
            monkeypatch.setattr(tuning, "LEAST_LINES", least_lines)
            registry.find(type(target.put(arrays[0]))).planner.plans.clear()
            with errstate("nan"):
                results.append(target.run(function, *arrays, **options))
            assert in_registers(target.launched[-1]) == (len(results) == 1)
        return results

    return run


@pytest.mark.parametrize(("m", "n"), [(33, 48), (64, 33), (49, 49)])
def test_lu_has_the_same_bits(both_ways, m, n):
    a = families.rectangular(m, n, "float32")[0]
    a[1] = families.gaussian((m, n), "float32").round()  # Its pivots tie.
    a[2, -1, -1] = np.inf
    for ours, by_panels in zip(*both_ways(linalg.lu_factor, a), strict=True):
        np.testing.assert_array_equal(ours, by_panels)


@pytest.mark.parametrize(("upper", "unit"), [(False, False), (True, True)])
def test_a_triangular_solve_has_the_same_bits(both_ways, upper, unit):
    a, b = families.invertible((4, 49, 49), "float32"), families.gaussian((4, 49, 35), "float32")
    a[1, 7, 7], a[2, 0, -1], a[3, -1, 0] = 0, np.nan, np.inf
    options = {"upper": upper, "unit_diagonal": unit}
    ours, by_panels = both_ways(linalg.solve_triangular, a, b, **options)
    assert np.isnan(ours).all(axis=(1, 2)).tolist() == [False, not unit, upper, not upper]
    np.testing.assert_array_equal(ours, by_panels)


def test_solves_with_more_columns_than_a_block_has_threads(target):
    factors.lu_solves(target, "float32", 49, tuning.MOST_LINES + 3)
    assert all(map(in_registers, target.launched))


@pytest.mark.parametrize(("m", "n", "mode"), [(48, 33, "reduced"), (33, 50, "complete")])
def test_qr_of_rectangles(target, m, n, mode):
    qr.test_qr_of_rectangles(target, "float32", m, n, mode)
    assert all(map(in_registers, target.launched))


def test_complex_matrices(target):
    direct.test_inv(target, "complex64", 33)
    qr.test_qr(target, "complex64", 33)
    direct.test_cholesky(target, "complex64", 33, upper=True)
    failures.test_not_positive_definite(target, "complex64", 33, upper=True)
    assert all(map(in_registers, target.launched))
