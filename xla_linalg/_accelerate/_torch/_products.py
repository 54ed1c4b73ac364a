"""torch's norms, products and functions of a matrix."""

from typing import Any

from torch import Tensor

from xla_linalg_backends.core.dtypes import ITEM_BYTES
from xla_linalg_backends.torch import BACKEND

from ... import linalg
from .._serving import NotCovered, NotThisTime, Ours, require
from ._table import require_full_precision, serves

# torch's matrix_exp errs by up to eps times the norm, which costs a digit from such an entry on.
_STIFF = 64


@serves("linalg.cond")
def _cond(ours: Ours, input: Tensor, p: float | str | None = None) -> Any:
    return ours(linalg.cond, input, p=p)


@serves("linalg.matrix_norm")
def _matrix_norm(
    ours: Ours, input: Tensor, ord: float | str = "fro", dim: Any = (-2, -1), keepdim: bool = False
) -> Any:
    require(tuple(dim) == (-2, -1))
    return ours(linalg.matrix_norm, input, ord=ord, keepdims=keepdim)


@serves("linalg.matrix_power", "matrix_power")
def _matrix_power(ours: Ours, input: Tensor, n: int) -> Any:
    require_full_precision(input)
    return ours(linalg.matrix_power, input, n)


@serves("linalg.matrix_exp", "matrix_exp", any_size=True)
def _matrix_exp(ours: Ours, input: Tensor) -> Any:
    try:
        ours.check(linalg.matrix_exp, input)
    except NotCovered as refusal:
        if not _is_stiff(input):
            raise NotThisTime(refusal.reason) from None
    return ours.at_any_size(linalg.matrix_exp, input)


def _is_stiff(x: Tensor) -> bool:
    """Read the entries only on the CPU, where that needs no wait."""
    readable = x.is_cpu and BACKEND.is_plain(x) and x.numel() > 0
    inexact = BACKEND.dtype_name(x.dtype) in ITEM_BYTES
    return readable and inexact and bool(abs(x.numpy(force=True)).max() > _STIFF)


@serves("linalg.matmul", "matmul", "__matmul__")
def _matmul(ours: Ours, input: Tensor, other: Tensor) -> Any:
    return ours(linalg.matmul, input, other)


@serves("bmm")
def _bmm(ours: Ours, input: Tensor, mat2: Tensor) -> Any:
    require(input.ndim == mat2.ndim == 3 and len(input) == len(mat2))
    return _matmul(ours, input, mat2)


@serves("einsum")
def _einsum(ours: Ours, equation: str, /, *operands: Any) -> Any:
    require(isinstance(equation, str))
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    require(len(operands) > 1, "one operand")  # torch may return a view of it.
    return ours(linalg.einsum, equation, *operands)
