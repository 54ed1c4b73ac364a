"""Broadcast operands and large least-squares problems stay within the bound on scratch memory."""

import tracemalloc

import numpy as np
import pytest

from xla_linalg import errstate, linalg
from xla_linalg_backends.core.ops.least_squares import lstsq

from .support import targets
from .support.calls import assert_close, outputs
from .support.families import gaussian, well_conditioned


def peak_bytes(function, *arrays):
    tracemalloc.start()
    try:
        function(*arrays)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@targets.only(["numpy-cpu-library", "numpy-host-kernels"])
@pytest.mark.parametrize("name", ["eigvalsh", "svdvals", "matrix_rank", "cond"])
def test_a_repeated_matrix_is_worked_on_once(target, name):
    function, a = getattr(linalg, name), well_conditioned((2, 1, 33, 33), "float32")
    repeated = np.broadcast_to(a, (2, 3000, 33, 33))
    result = function(repeated)
    assert result.flags.c_contiguous
    assert result.flags.writeable
    np.testing.assert_array_equal(result, np.repeat(function(a), 3000, axis=1))
    assert peak_bytes(function, repeated) < 2 * result.nbytes + 2**20
    assert all(launch.tasks <= 2 for launch in target.launched)


@targets.only(["numpy-cpu-library"])
def test_residuals_of_a_shared_right_hand_side(target):
    a, b = gaussian((500, 512, 2), "float32"), gaussian((512, 512), "float32")
    assert peak_bytes(linalg.lstsq, a, b) < 2**28


@targets.only(["numpy-cpu-library", "torch-cpu-simd", *targets.GPU_KERNELS])
@pytest.mark.parametrize("b_shape", [(5,), (4, 5, 2), (3, 1, 5, 2)])
def test_lstsq_in_pieces(target, monkeypatch, b_shape):
    a, b = gaussian((3, 1, 5, 3), "float64"), gaussian(b_shape, "float64")
    a[1, 0, 0, 0], rtol = np.nan, np.array([1e-9, 0.5, 0.7, 0.9])
    if target.on_gpu:  # So short a batch would be one generated kernel.
        target.run_by_parts(monkeypatch)
    with errstate("nan"):
        whole = target.run(linalg.lstsq, a, b, rtol=rtol)
        monkeypatch.setattr(lstsq, "_SCRATCH_BYTES", 0)
        pieces = target.run(linalg.lstsq, a, b, rtol=rtol)
    assert (pieces.rank[1] == -1).all()
    assert_close(*(tuple(map(np.nan_to_num, outputs(y))) for y in (pieces, whole)))
