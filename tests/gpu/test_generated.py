"""Generated composites and backward passes at many sizes, against the CPU in double precision.

The host platform runs their source, but not what the GPU's compiler makes of it.
"""

import numpy as np
import pytest
import torch

from xla_linalg_backends.core.dtypes import DOUBLE_OF_SINGLE

from ..support import targets
from ..training.cases import PLAIN, SIBLINGS

TARGETS = targets.GPU_KERNELS[:1]
# These cases have sizes that cannot be changed, or no generated kernel of their own.
LEFT_OUT = {"lu_solve", "cross", "norm", "vector_norm", "diagonal", "matrix_transpose"}
LEFT_OUT |= {"tensordot", "einsum", "inv_ex", "solve_ex", "cholesky_ex", "outer"}
LEFT_OUT |= {"ldl_solve", "solve_tridiagonal"}  # fusion/test_kernels_gradients.py has them.
CASES = [case for case in PLAIN + SIBLINGS if case.name not in LEFT_OUT]
# Between them they take every number of lanes.
KINDS = [(2, "float64"), (3, "float32"), (4, "complex64"), (6, "float32"), (8, "float32")]
KINDS += [(7, "complex128"), (15, "float64"), (16, "complex64"), (31, "float32")]


def resized(case, n):
    """Its matrices have 3 or 4 rows, and a batch of 2."""

    def shape(given):
        batch = (37,) * (given[0] == 2)
        return batch + tuple({3: n, 4: n + 1}.get(x, x) for x in given[len(batch) :])

    return case._replace(shapes=tuple(map(shape, case.shapes)))


def results(case, tensors):
    with torch.no_grad():
        values = case(*tensors)
    return *values, *torch.autograd.grad(case.loss(*tensors), tensors)


@pytest.mark.parametrize(("n", "dtype"), KINDS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_gradients(target, case, n, dtype):
    case, wide = resized(case, n), getattr(torch, DOUBLE_OF_SINGLE.get(dtype, dtype))
    tensors = case.tensors(target, dtype)
    found = results(case, tensors)
    assert n > 8 or any("fused" in launch.source.entry for launch in target.launched)
    expected = results(case, [x.detach().to("cpu", wide).requires_grad_() for x in tensors])
    for y, reference in zip(map(target.get, found), expected, strict=True):
        reference = reference.numpy(force=True)
        # Close eigenvalues and small pivots take digits. A wrong kernel has none left.
        tolerance = 3e4 * np.finfo(dtype).eps * abs(reference).max()
        np.testing.assert_allclose(y, reference, 0, tolerance)
