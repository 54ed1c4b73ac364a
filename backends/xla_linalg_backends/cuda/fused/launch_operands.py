"""Works out how a generated kernel reaches each of its arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.types import Layout, Shape, dense_strides
from ...fusion.part import Access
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


class Strided(NamedTuple):
    """An array as a kernel sees it. Strides count elements."""

    layout: Layout
    batch_strides: Shape
    core: Shape
    core_strides: Shape


def item_bytes(dtype: str) -> int:
    return int(np.dtype(dtype).itemsize)


def strided(access: Access, layout: Layout, batch_rank: int) -> Strided:
    batch_strides = [0] * batch_rank
    core, core_strides = [], []
    for factors, stride in zip(access.axes, layout.strides, strict=True):
        steps = dense_strides(tuple(extent for extent, _ in factors))
        for (extent, batch_axis), step in zip(factors, steps, strict=True):
            if batch_axis is None:
                core.append(extent)
                core_strides.append(step * stride)
            else:
                batch_strides[batch_axis] = step * stride
    extents, (strides,) = merged(core, [core_strides])
    return Strided(layout, tuple(batch_strides), extents, strides)


def merged(extents: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[Shape, list[Shape]]:
    """Merge the axes along which every array continues evenly. At least one axis remains."""
    axes: list[tuple[int, Shape]] = []
    for extent, *own in zip(extents, *strides, strict=True):
        continues = bool(axes) and axes[-1][1] == tuple(stride * extent for stride in own)
        axes.append((extent * (axes.pop()[0] if continues else 1), tuple(own)))
    axes = axes or [(1, (1,) * len(strides))]
    return tuple(extent for extent, _ in axes), [*zip(*(own for _, own in axes), strict=True)]


def operand_type(x: Strided, batch: Shape, first_stride: int) -> tuple[str, Shape]:
    """Return an `Operand` of launch/fused_kernel.hpp, and the strides that it takes."""
    size, item = math.prod(x.core), item_bytes(x.layout.dtype)
    chunk = chunk_bytes(size, item)
    contiguous = x.core_strides == (1,) and x.layout.alignment >= chunk and not x.layout.conjugated
    strides, axes = x.batch_strides, ""
    if contiguous and (batch == (1,) or strides == dense_strides((*batch, size))[:-1]):
        spacing, strides = "dense", ()
    elif contiguous and all(stride * item % chunk == 0 for stride in strides):
        spacing = "contiguous"
    else:
        spacing, strides, axes = "strided", strides + x.core_strides, _core_axes(x)
    flags = f"{x.layout.conjugated:d}, {not any(x.batch_strides):d}"
    fields = f"{TYPES[x.layout.dtype]}, {size}, Spacing::{spacing}, {flags}, {first_stride}{axes}"
    return f"Operand<{fields}>", strides


def summed_type(dtype: str, size: int) -> str:
    return f"Operand<{TYPES[dtype]}, {size}, Spacing::summed, 0, 0, 0>"


def _core_axes(x: Strided) -> str:
    order = sorted(range(len(x.core)), key=lambda axis: -abs(x.core_strides[axis]))
    paces = dict(zip(order, dense_strides(tuple(x.core[axis] for axis in order)), strict=True))
    steps = dense_strides(x.core)
    return "".join(f", CoreAxis<{n}, {steps[k]}, {paces[k]}>" for k, n in enumerate(x.core))
