"""The structures of native/fused/, as ctypes sees them."""

import ctypes

from ..extension import VECTOR_BYTES
from ..job import Axes, Index, Job, indices

SUM_KINDS = ("float32", "float64", "int32", "int64")  # `Total::Kind` of sums.hpp
OUT_OF_RANGE = 1  # of `Status` in machine.hpp
WINDOW_BYTES = 16  # of one problem, which are transposed together


def block_size(instruction_set: str) -> int:
    """Return the problems that share a slot: two packs of float32."""
    return VECTOR_BYTES[instruction_set] // 2


class Instruction(ctypes.Structure):
    _fields_ = (*indices("run table rows columns state"), ("arguments", Index * 3))


class Array(ctypes.Structure):
    _fields_ = (*indices("is_even stride is_prefetched"), ("strides", Axes), ("bytes", Index))


class Stage(ctypes.Structure):
    _fields_ = (("first", ctypes.POINTER(Instruction)), ("count", Index))


class Program(ctypes.Structure):
    _fields_ = (
        ("stages", Stage * 3),
        *indices("count batch_rank"),
        ("extents", Axes),
        *indices("row_length chunk_length blocks block_bytes states array_count"),
        ("arrays", ctypes.POINTER(Array)),
        ("pool", ctypes.c_size_t),
    )


class Site(ctypes.Structure):
    _fields_ = (
        ("job", Job),
        ("input_columns", Index * 4),
        ("output_columns", Index * 3),
        ("code_column", Index),
        ("integer_input", Index * 2),
        ("integer_output", Index * 2),
    )
