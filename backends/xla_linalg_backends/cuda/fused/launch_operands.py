"""Works out how a generated kernel reaches each of its arrays."""

import math

import numpy as np

from ...core.types import Shape, dense_strides
from ...fusion.strides import Strided
from ..launch_plan import chunk_bytes

TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


def item_bytes(dtype: str) -> int:
    return int(np.dtype(dtype).itemsize)


def operand_type(x: Strided, batch: Shape, first_stride: int) -> tuple[str, Shape]:
    """Return an `Operand` of launch/fused_kernel.hpp, and the strides that it takes."""
    size, item = math.prod(x.core), item_bytes(x.layout.dtype)
    chunk = chunk_bytes(size, item)
    contiguous = x.core_strides == (1,) and x.layout.alignment >= chunk and not x.layout.conjugated
    strides, axes = x.batch_strides, ""
    if contiguous and (not batch or strides == dense_strides((*batch, size))[:-1]):
        spacing, strides = "dense", ()
    elif contiguous and all(stride * item % chunk == 0 for stride in strides):
        spacing = "contiguous"
    else:
        spacing, strides, axes = "strided", strides + x.core_strides, _core_axes(x)
    is_shared = bool(batch) and not any(x.batch_strides)  # A lone problem takes a batch's kernel.
    flags = f"{x.layout.conjugated:d}, {is_shared:d}"
    fields = f"{TYPES[x.layout.dtype]}, {size}, Spacing::{spacing}, {flags}, {first_stride}{axes}"
    return f"Operand<{fields}>", strides


def summed_type(dtype: str, size: int) -> str:
    return f"Operand<{TYPES[dtype]}, {size}, Spacing::summed, 0, 0, 0>"


def _core_axes(x: Strided) -> str:
    order = sorted(range(len(x.core)), key=lambda axis: -abs(x.core_strides[axis]))
    paces = dict(zip(order, dense_strides(tuple(x.core[axis] for axis in order)), strict=True))
    steps = dense_strides(x.core)
    return "".join(f", CoreAxis<{n}, {steps[k]}, {paces[k]}>" for k, n in enumerate(x.core))
