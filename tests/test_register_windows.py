"""The block kernels that keep a matrix in registers, beside those that work by panels."""

import numpy as np
import pytest

from xla_linalg import errstate, linalg
from xla_linalg_backends import registry
from xla_linalg_backends.cuda.tuning import block as tuning

from . import test_accuracy_qr as qr
from .support import families, targets

pytestmark = targets.only(["numpy-host-kernels", *targets.GPU_KERNELS])


def in_registers(launch):
    return "in_registers = 1" in launch.source.body


@pytest.fixture
def both_ways(target, monkeypatch):
    def run(function, *arrays, **options):
        results = []
        for most_lines in (tuning.MOST_LINES, 0):
            monkeypatch.setattr(tuning, "MOST_LINES", most_lines)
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


@pytest.mark.parametrize(("m", "n", "mode"), [(48, 33, "reduced"), (33, 50, "complete")])
def test_qr_of_rectangles(target, m, n, mode):
    qr.test_qr_of_rectangles(target, "float32", m, n, mode)
    assert all(map(in_registers, target.launched))


def test_complex_matrices(target, both_ways):
    qr.test_qr(target, "complex64", 33)
    assert all(map(in_registers, target.launched))
    a = families.gaussian((2, 41, 41), "complex64")
    for ours, by_panels in zip(*both_ways(linalg.lu_factor, a), strict=True):
        np.testing.assert_array_equal(ours, by_panels)


@pytest.mark.parametrize("n", [48, 64, 80])
def test_a_matrix_in_each_window(target, n):
    qr.test_qr(target, "float32", n)
    assert all(map(in_registers, target.launched))
