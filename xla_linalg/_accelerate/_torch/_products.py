"""torch's norms, products and functions of a matrix."""

import math
from typing import Any

from torch import Tensor

from xla_linalg_backends.core.ops.norms.norms import MATRIX_ORDERS
from xla_linalg_backends.torch import BACKEND
from xla_linalg_backends.torch.routines import autocasts

from ... import linalg
from .._serving import Ours
from ._table import older, require, serves, theirs

# The least batch and the longest axis at which our product is the faster.
_SMALL_ON_CPU = 256, 8
# H100, us for x @ x without and with us, at a batch of 16384 and of 65536. float32, n = 4: 59/71,
# 110/68; n = 8: 73/69, 156/72; n = 16: 69/69, 195/112. complex64, n = 4 or 8: 90/69 (4096: 44/68).
_SMALL_ON_CUDA = 16384, 16
# By device, the least batch and the largest order at which our matrix_exp is the faster.
_EXPONENTIALS = {"cpu": (4096, 64), "cuda": (1, 64)}
# torch's matrix_exp errs by up to eps times the norm, which costs a digit from such an entry on.
_STIFF = 64


@serves(theirs.cond)
def _cond(ours: Ours, input: Tensor, p: float | str | None = None) -> Any:
    return ours(linalg.cond, input, p=p)


@serves(theirs.vector_norm)
def _vector_norm(
    ours: Ours, x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False
) -> Any:
    require(dim not in ((), []))  # To torch, no axes are all of them.
    require(ord != 0)  # torch counts a NaN, where we return it.
    return ours(linalg.vector_norm, x, ord=ord, axis=dim, keepdims=keepdim)


@serves(theirs.matrix_norm)
def _matrix_norm(
    ours: Ours, input: Tensor, ord: float | str = "fro", dim: Any = (-2, -1), keepdim: bool = False
) -> Any:
    require(ord in MATRIX_ORDERS and len(dim) == 2)
    if tuple(dim) == (-2, -1):
        return ours(linalg.matrix_norm, input, ord=ord, keepdims=keepdim)
    return ours(linalg.norm, input, ord=ord, axis=dim, keepdims=keepdim)


@serves(theirs.norm)
def _norm(
    ours: Ours, input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False
) -> Any:
    require(ord != 0)
    return ours(linalg.norm, input, ord=ord, axis=dim, keepdims=keepdim)


@serves(theirs.matrix_power, *older("matrix_power"))
def _matrix_power(ours: Ours, input: Tensor, n: int) -> Any:
    require(not autocasts(input))  # torch lowers the precision of the products within it.
    return ours(linalg.matrix_power, input, n)


@serves(theirs.matrix_exp, *older("matrix_exp"))
def _matrix_exp(ours: Ours, input: Tensor) -> Any:
    least_batch, largest = _EXPONENTIALS.get(input.device.type, (0, 0))
    require(input.ndim >= 2)
    is_faster = input.shape[-1] <= largest and math.prod(input.shape[:-2]) >= least_batch
    require(is_faster or _is_stiff(input))
    return ours(linalg.matrix_exp, input)


def _is_stiff(x: Tensor) -> bool:
    """Read the entries only on the CPU, where that needs no wait."""
    readable = x.is_cpu and BACKEND.is_plain(x) and x.numel() > 0
    inexact = x.is_floating_point() or x.is_complex()
    return readable and inexact and bool(x.detach().abs().max() > _STIFF)


@serves(theirs.cross)
def _cross(ours: Ours, input: Tensor, other: Tensor, *, dim: int = -1) -> Any:
    require(input.ndim == other.ndim and dim < input.ndim)
    return ours(linalg.cross, input, other, axis=dim - input.ndim * (dim >= 0))


@serves(theirs.vecdot)
def _vecdot(ours: Ours, x: Tensor, y: Tensor, *, dim: int = -1) -> Any:
    rank = max(x.ndim, y.ndim)
    require(dim < rank)
    return ours(linalg.vecdot, x, y, axis=dim - rank * (dim >= 0))


@serves(theirs.diagonal)
def _diagonal(ours: Ours, A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    require((dim1, dim2) == (-2, -1))
    return ours(linalg.diagonal, A, offset=offset)


@serves(theirs.matmul, *older("matmul"), Tensor.__matmul__)
def _matmul(ours: Ours, input: Tensor, other: Tensor) -> Any:
    # Against a lone matrix, torch folds the batch into one large product.
    require(isinstance(other, Tensor) and input.ndim > 2 and other.ndim > 2)
    (*left, m, k), (*right, _, n) = input.shape, other.shape
    least_batch, longest_axis = _SMALL_ON_CUDA if input.is_cuda else _SMALL_ON_CPU
    require(max(m, k, n) <= longest_axis and max(math.prod(left), math.prod(right)) >= least_batch)
    return ours(linalg.matmul, input, other)


@serves(*older("bmm"))
def _bmm(ours: Ours, input: Tensor, mat2: Tensor) -> Any:
    require(input.ndim == mat2.ndim == 3 and len(input) == len(mat2))
    return _matmul(ours, input, mat2)
