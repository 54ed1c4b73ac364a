"""Works out, once for each kind of call, all that a kernel needs but its pointers."""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence

from ..core.backend import Backend
from ..core.dtypes import ITEM_BYTES
from ..core.operation import Primitive
from ..core.plan.call import SUBSTITUTIONS, Call, variant_constants
from ..core.plan.operands import batched
from ..core.shapes import Problem
from ..core.types import Array, Layout, Outcome, Runner
from .tuning import LEAST_PANEL

_SOME_FAILED, _OUT_OF_MEMORY = 1, 2  # `Status` of driver.hpp
MOST_ARRAYS = 5  # inputs and outputs together
_PIVOT_BYTES = 4

Index = ctypes.c_int64
Axes = Index * 64


def indices(names: str) -> list[tuple[str, type[Index]]]:
    return [(name, Index) for name in names.split()]


class _Operand(ctypes.Structure):
    _fields_ = (*indices("conjugated row_stride column_stride"), ("batch_strides", Axes))


class Job(ctypes.Structure):
    """`Job` of job.hpp."""

    _fields_ = (
        ("routine", ctypes.c_char * 24),
        *indices("inputs count rows columns reflectors nrhs panel panels complete"),
        *indices("upper forward backward forward_adjoint backward_adjoint pivoted right adjoint"),
        *indices("with_det with_slogdet logarithmic batch_rank"),
        ("extents", Axes),
        ("tolerance", ctypes.c_double),
        ("output_bytes", Index * 3),
        ("operands", _Operand * 4),
        ("strict", Index),
        ("pool", ctypes.c_size_t),
    )


def plan_job(call: Call, primitive: Primitive, problem: Problem, layouts: Sequence[Layout]) -> Job:
    extents, operands = batched(primitive, problem, layouts)
    panels = panel_count(call)
    described = [
        _Operand(layout.conjugated, *operand.strides, operand.batch_strides)
        for layout, operand in zip(layouts, operands, strict=True)
    ]
    return Job(
        routine=call.routine.encode(),
        inputs=len(operands),
        count=call.count,
        rows=call.rows,
        columns=call.columns,
        reflectors=call.sizes.get("t", 0),
        nrhs=call.nrhs,
        panel=-(-call.nrhs // panels),
        panels=panels,
        complete=primitive.outputs[0].core == "mm",
        batch_rank=len(extents),
        extents=extents,
        tolerance=call.tolerance,
        output_bytes=tuple(
            math.prod(problem.shape(y.core)) * ITEM_BYTES.get(y.dtype(call.dtype), _PIVOT_BYTES)
            for y in primitive.outputs
        ),
        operands=tuple(described),
        **variant_constants(call),
    )


def panel_count(call: Call) -> int:
    """Return the lanes that share a matrix's right-hand sides.

    Each of them factors it, so each gets enough columns to pay for that.
    """
    if call.routine not in ("solve", "ormqr", *SUBSTITUTIONS):
        return 1
    return max(1, -(-call.nrhs // max(LEAST_PANEL, call.columns)))


def runner(
    backend: Backend,
    primitive: Primitive,
    problem: Problem,
    dtype: str,
    job: Job,
    entry: Callable[..., int],
    threads: Callable[[], int] | None,
    pool: Callable[[], int],
) -> Runner:
    allocators = [
        backend.allocator(problem.shape(output.core), output.dtype(dtype), "cpu")
        for output in primitive.outputs
    ]
    allocate_codes = backend.allocator(problem.batch, "int32", "cpu")
    has_scalars = backend.has_scalars and not all(problem.shape(y.core) for y in primitive.outputs)
    padding = (None,) * (MOST_ARRAYS - job.inputs - len(allocators))
    pointer, packed = backend.pointer, bytes(job)

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        outputs = [*map(operator.call, allocators)]
        codes = allocate_codes() if with_codes else None
        pointers = map(pointer, (*arrays, *outputs))
        count, own = threads() if threads else 1, packed
        if count > 1:
            job.pool = pool()
            own = bytes(job)
        status = entry(own, count, pointer(codes) if with_codes else 0, *pointers, *padding)
        if status == _OUT_OF_MEMORY:
            raise MemoryError(f"{primitive.name}: there is no memory for its workspace.")
        if has_scalars:
            outputs = [*map(backend.finish, outputs)]
        return outputs, codes if status == _SOME_FAILED else None

    return run
