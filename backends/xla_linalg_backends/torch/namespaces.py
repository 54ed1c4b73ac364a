"""The Array API for watched tensors: torch's, but for what its transforms or compiler get wrong."""

from collections.abc import Sequence
from types import SimpleNamespace

import array_api_compat.torch
import torch

from ..core.types import Array, Axes
from ._compat import transforms_are_active, values_are_fake
from .tracing import in_memory


def _conj(x: Array) -> Array:
    # torch.func.vmap cannot batch the copy, and the older vmap cannot batch the view's tangent.
    return x.conj() if transforms_are_active() else x.conj_physical()


def _eye(rows: int, columns: int, *, dtype: torch.dtype, device: torch.device) -> Array:
    # Inductor writes a complex identity's diagonal in place, and may move that after its readers.
    made_in = dtype.to_real() if values_are_fake() else dtype
    return torch.eye(rows, columns, dtype=made_in, device=device).to(dtype)


def _imag(x: Array) -> Array:
    # vmap cannot take the imaginary part of a lazy conjugate.
    return -x.conj().imag if x.is_conj() and not in_memory(x) else x.imag


def _sign(x: Array) -> Array:
    # vmap cannot batch the masked assignment with which array_api_compat keeps NaN.
    return torch.where(x.isnan(), x, x.sgn())


def _any(x: Array, axis: int | Axes | None = None, keepdims: bool = False) -> Array:
    return x.any() if axis is None else x.any(axis, keepdims)


def _concat(arrays: Sequence[Array], axis: int = 0) -> Array:
    return torch.cat(list(arrays), axis)


def _take_along_axis(x: Array, indices: Array, axis: int) -> Array:
    """It takes no negative indices, and broadcasts only the indices."""
    shape = list(x.shape)
    shape[axis] = -1
    return x.gather(axis, indices.expand(shape))


def _namespace(base: object, **functions: object) -> SimpleNamespace:
    return SimpleNamespace(**{**vars(base), **functions})


# vmap knows `moveaxis` only as `movedim`.
FOR_COMPOSITES = _namespace(
    array_api_compat.torch,
    conj=_conj,
    eye=_eye,
    moveaxis=torch.movedim,
    sign=_sign,
    linalg=_namespace(
        array_api_compat.torch.linalg, diagonal=lambda x, offset=0: x.diagonal(offset, -2, -1)
    ),
)
# Batched gradients pass through the older vmap, which knows few functions and none of their other
# names. These forms also take no more launches than they must: our kernels read a lazy conjugate.
FOR_DERIVATIVES = _namespace(
    FOR_COMPOSITES,
    any=_any,
    broadcast_to=torch.Tensor.expand,
    concat=_concat,
    conj=torch.conj,
    imag=_imag,
    take_along_axis=_take_along_axis,
    maximum=torch.maximum,
    minimum=torch.minimum,
    where=torch.where,
)
