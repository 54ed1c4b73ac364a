"""A QR iteration that runs out of rounds."""

import ctypes
import shutil

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg
from xla_linalg_backends.cpu import extension

from ..support import targets
from ..support.calls import assert_all_nan
from .builds import PACKAGE, build_baseline


@targets.only(["numpy-cpu-baseline"])
@pytest.mark.slow
def test_running_out_of_rounds_fails_that_matrix_alone(target, monkeypatch, impatient_library):
    """No known input needs all the rounds, so this build allows none."""
    monkeypatch.setattr(extension, "library", lambda instruction_set: impatient_library)
    a = np.stack([np.diag([3, 1, 2]), np.diag([1, 2, 4]) + 1, np.eye(3)]).astype("float32")
    for function in (linalg.eigh, linalg.svd, linalg.eig):
        with errstate("nan"):
            for y in target.run(function, a):
                assert_all_nan(y[1])
                assert np.isfinite(y[::2]).all()
        with pytest.raises(LinAlgError, match=r"matrix \[1\] did not converge"):
            target.run(function, a)


@pytest.fixture
def impatient_library(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("*.so"))
    for header in (
        package / "kernels" / name for name in ("spectral/deflation.hpp", "eig/schur.hpp")
    ):
        header.write_text(header.read_text().replace("most_sweeps = 30", "most_sweeps = 0"))
    entry = '#include "driver.hpp"\nDEFINE_ENTRY(run_float32, Pack<float>)\n'
    (package / "cpu" / "native" / "real.cpp").write_text(entry)
    return ctypes.CDLL(build_baseline(tmp_path / "impatient.so", ["real"], ["-O0"], package))
