"""Where values repeat, a fused derivative is exact or NaN."""

import numpy as np
import pytest
import torch

from xla_linalg import fuse, linalg

from ..support import targets
from ..support.families import gaussian

TARGETS = ["torch-cpu-simd", "torch-cuda-kernels"]
DTYPES = pytest.mark.parametrize("dtype", ["float64", "complex128"])

# Each gives V f V^H x, for a vector f.
SPELLINGS = {
    "diagonal": lambda v, f, x: v @ torch.diag_embed(f).to(v.dtype) @ v.mH @ x,
    "columns": lambda v, f, x: (v * f[..., None, :]) @ v.conj().transpose(-1, -2) @ x,
    "rows": lambda v, f, x: v @ (f.unsqueeze(-1) * v.mH) @ x,
    "einsum": lambda v, f, x: torch.einsum("bij,bj,bkj->bik", v, f.to(v.dtype), v.conj()) @ x,
    "inverse": lambda v, f, x: (v * f[:, None]) @ torch.linalg.inv(v) @ x,
    "from the right": lambda v, f, x: v @ (f[..., None] * (v.mH @ x)),
    "from the left": lambda v, f, x: (x.mH @ v @ torch.diag_embed(f).to(v.dtype) @ v.mH).mH,
    "conjugate": lambda v, f, x: (v.conj() @ (f[..., None] * (v.mH @ x).conj())).conj(),
}


def with_values(dtype, values, seeds):
    """Return diagonal matrices, and the same between two rotations."""
    left, right = (np.linalg.qr(gaussian((3, 3), dtype, seed)).Q for seed in seeds)
    diagonals = np.array([*map(np.diag, values)], dtype)
    return np.concatenate([diagonals, left @ diagonals @ right.conj().T])


def derivatives(target, function, *arrays):
    leaves = [target.put(x).requires_grad_() for x in arrays]
    y = function(*leaves)
    weights = target.put(gaussian(y.shape, arrays[0].dtype.name, 9))
    return y, *torch.autograd.grad(y, leaves, weights)


def by_eigh(spelling):
    def function(a, x):
        w, v = torch.linalg.eigh(a)
        return spelling(v, w.log(), x)

    return fuse(function)


def hermitian_case(dtype):
    values = [(1, 1, 1), (2, 2, 2), (1, 3, 3), (2, 2, 5), (1, 2, 3)]
    return with_values(dtype, values, (0, 0)), gaussian((3, 2), dtype, 1)


def check_logarithm(target, name, dtype):
    found = derivatives(target, by_eigh(SPELLINGS[name]), *hermitian_case(dtype))
    expected = derivatives(target, lambda a, x: linalg.logmh(a) @ x, *hermitian_case(dtype))
    torch.testing.assert_close(found, expected)


@DTYPES
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_function_of_a_matrix_is_exact(target, name, dtype):
    check_logarithm(target, name, dtype)


@targets.only(["torch-host-kernels"])
def test_it_is_exact_in_generated_kernels(target):
    check_logarithm(target, "from the right", "float64")
    assert "fused" in target.launched[0].source.entry


@DTYPES
def test_a_spelling_that_is_not_recognised_gives_nan(target, dtype):
    def summed(v, f, x):
        return (v[:, :, None] * f[:, None, None] * v.conj()[:, None]).sum(-1) @ x

    found = derivatives(target, by_eigh(summed), *hermitian_case(dtype))[1]
    expected = derivatives(target, lambda a, x: linalg.logmh(a) @ x, *hermitian_case(dtype))[1]
    is_known = ~found.isnan()
    assert is_known[4::5].all()
    torch.testing.assert_close(found[is_known], expected[is_known])


@targets.only([*TARGETS, "torch-host-kernels"])
def test_kabsch_is_exact(target):
    @fuse
    def rotation(a):
        u, _, vh = linalg.svd(a)
        sign = linalg.det(u @ vh).sign()[..., None, None]
        return torch.cat([u[..., :2], sign * u[..., 2:]], -1) @ vh

    a = with_values("float64", [(2, 2, 2), (3, 3, 1), (3, 1, 1), (3, 3, 0)], (0, 1))
    a *= np.where(np.linalg.det(a) < 0, -1, 1)[:, None, None]
    a[1, 2, 2] = -1  # a reflection
    found = derivatives(target, rotation, a)
    assert target.is_simd or len(target.launched) == 2
    torch.testing.assert_close(found, derivatives(target, linalg.nearest_rotation, a))
