"""What the extension needs to know of a call, and the call itself."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import partial

from ...core.dtypes import ITEM_BYTES, real_of
from ...core.plan.operands import Operand
from ...core.types import Layout, Shape
from .. import extension
from ..job import Axes, indices
from .library import ALL_ROUTINES, Lapack, pool

SOME_DECLINED, OUT_OF_MEMORY = 1, 2  # `Status` of native/lapack/entries.cpp
BYTES = {**ITEM_BYTES, "int32": 4, "int64": 8}
MOST_ARRAYS = 7


class _Input(ctypes.Structure):
    _fields_ = (
        *indices("rows columns row_stride column_stride conjugated is_floating"),
        ("batch_bytes", Axes),
    )


class _Output(ctypes.Structure):
    _fields_ = indices("bytes is_floating")


class Job(ctypes.Structure):
    """`Job` of native/lapack/job.hpp."""

    _fields_ = (
        ("routine", ctypes.c_char * 24),
        *indices("is_complex is_double widens count complete"),
        *indices("upper forward backward forward_adjoint backward_adjoint pivoted right adjoint"),
        *indices("with_slogdet logarithmic first wanted"),
        ("tolerance", ctypes.c_double),
        ("library", ctypes.c_size_t * len(ALL_ROUTINES)),
        ("pool", ctypes.c_size_t * 2),
        *indices("input_count output_count batch_rank"),
        ("extents", Axes),
        ("inputs", _Input * 3),
        ("outputs", _Output * 4),
    )


def job_on(
    lapack: Lapack,
    dtype: str,
    extents: Shape,
    operands: Sequence[Operand],
    layouts: Sequence[Layout],
    **fields: object,
) -> Job:
    """`dtype` is the one computed in."""
    inputs = [
        _Input(
            *operand.shape,
            *operand.strides,
            layout.conjugated,
            layout.dtype in ITEM_BYTES,
            tuple(stride * BYTES[layout.dtype] for stride in operand.batch_strides),
        )
        for operand, layout in zip(operands, layouts, strict=True)
    ]
    return Job(
        is_complex=dtype != real_of(dtype),
        is_double=real_of(dtype) == "float64",
        pool=pool(lapack),
        input_count=len(inputs),
        batch_rank=len(extents),
        extents=extents,
        inputs=tuple(inputs),
        **fields,
    )


def bound(entry: str, job: Job) -> tuple[Callable[[bytes], int], Callable[..., bytes]]:
    """Return the entry for a job, and the function that packs its `Arguments`.

    That takes the threads, the address of the marks for declined matrices, and those of the arrays.
    """
    count = job.input_count + job.output_count
    arguments = struct.Struct(f"q{1 + count}P{8 * (MOST_ARRAYS - count)}x")
    return partial(extension.lapack_entry(entry), bytes(job)), arguments.pack
