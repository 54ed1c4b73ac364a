"""The battery for large batches just above 32x32, whose spectra take no second warp."""

import pytest

from xla_linalg_backends.cuda.tuning import eig as eig_tuning
from xla_linalg_backends.cuda.tuning import spectral as tuning

from . import test_accuracy_eig as eig
from . import test_accuracy_spectral as spectral
from .digits import test_hermitian as hermitian
from .digits import test_least_squares as least_squares
from .digits import test_singular_values as singular_values
from .support import targets


@pytest.fixture
def in_one_warp(target, monkeypatch):
    """Any batch counts as large."""
    monkeypatch.setattr(tuning, "LARGE_BATCH", 0)
    yield target
    assert {launch.warps for launch in target.launched} == {1}


def up_to(limit):
    cases = [targets.parameter("numpy-host-kernels", 33)]
    cases += [targets.parameter(name, n) for name in targets.GPU_KERNELS for n in (33, limit)]
    return pytest.mark.parametrize(("target", "n"), cases, indirect=["target"])


@up_to(tuning.EIGH_IN_A_WARP.float32[0])
def test_eigh(in_one_warp, n):
    spectral.test_eigh_and_eigvalsh(in_one_warp, "float32", n, n)
    hermitian.test_the_values_of_a_larger_one_are_positive(in_one_warp, "float32", n)


@up_to(tuning.SVD_IN_A_WARP.float32[0])
def test_svd(in_one_warp, n):
    least_squares.test_columns_in_mixed_units(in_one_warp, "float32", n, 33, None)
    singular_values.test_rows_and_columns_that_rise_in_size(in_one_warp, "float32", n)
    spectral.test_svd(in_one_warp, "float32", 33, n)


@targets.only(targets.GPU_KERNELS)
def test_eig(in_one_warp):
    eig.test_hard_matrices(in_one_warp, "float32", eig_tuning.ONE_WARP.float32)
