"""Matrix functions at the edges of a dtype's range."""

import numpy as np

from xla_linalg import linalg

from .support import targets

pytestmark = targets.only(
    ["numpy-cpu-library", "torch-cpu-simd", *targets.GPU_KERNELS, *targets.JAX_KERNELS]
)


def test_the_exponential_keeps_a_diagonal_beside_a_huge_entry(target):
    result = target.run(linalg.matrix_exp, np.array([[-1, 1e25], [0, -1]]))
    np.testing.assert_allclose(result, np.array([[1, 1e25], [0, 1]]) / np.e, rtol=1e-7)


def test_a_floor_below_the_range_is_still_positive(target):
    result = target.run(linalg.powmh, np.zeros((2, 2), "float32"), -0.25, floor=1e-50)
    np.testing.assert_allclose(result, np.eye(2) * 2**31.5, rtol=1e-6)
