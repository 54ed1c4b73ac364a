"""Works out, once for each kind of call, all of a launch but its pointers."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..core.backend import Backend
from ..core.dtypes import ITEM_BYTES
from ..core.operation import Primitive
from ..core.plan.call import Call
from ..core.plan.operands import Operand, batched
from ..core.shapes import Problem
from ..core.types import Array, Layout, Outcome, Runner, Shape, dense_strides
from .kernel import Kernel
from .source import Access, Source, instantiate
from .warp_tuning import chunk_bytes


class Launch(NamedTuple):
    source: Source
    tasks: int
    warps: int  # of each task, or 0 for a kernel whose tasks are single warps
    room_bytes: int  # of dynamic shared memory
    scratch_bytes: int  # of global memory, whose pointer follows those of the outputs
    pointers: int  # how many lead the arguments
    sizes: tuple[int, ...]  # the rest of `SpectralArguments` in batch.hpp


Start = Callable[[int, Sequence[int]], None]  # launches on a stream, with these pointers


class Launcher(Protocol):
    """Runs kernels on one device."""

    name: str
    shared_bytes: int  # the most that a block may have
    processors: int

    def bind(self, launch: Launch) -> Start:
        """Load a kernel."""


def plan_launch(
    kernel: Kernel, call: Call, primitive: Primitive, problem: Problem, layouts: Sequence[Layout]
) -> Launch:
    extents, operands = batched(primitive, problem, layouts)
    accesses = [
        _access(operand, layout, extents, tiled=position not in kernel.untiled)
        for position, (operand, layout) in enumerate(zip(operands, layouts, strict=True))
    ]
    tasks = -(-call.count // kernel.matrices_per_task)
    if kernel.sides_per_task:
        tasks *= max(1, -(-call.sides // kernel.sides_per_task))
    sizes = call.rows, call.columns, call.sizes.get("t", 0), call.sides, kernel.sides_per_task
    strides = [stride for x in operands for stride in x.batch_strides + x.strides]
    outputs = len(primitive.outputs) + bool(kernel.scratch_bytes)
    (tolerance_bits,) = struct.unpack("q", struct.pack("d", call.tolerance))
    room_per_matrix = kernel.room_bytes // kernel.matrices_per_task
    of_spectra = room_per_matrix, bool(call.square_order), tolerance_bits
    return Launch(
        instantiate(kernel, len(extents), accesses, outputs),
        tasks,
        kernel.warps,
        kernel.room_bytes,
        kernel.scratch_bytes * tasks,
        len(operands) + outputs + 1,
        (tasks, call.count, *sizes, kernel.scratch_bytes, *extents, *strides, *of_spectra),
    )


def runner(
    backend: Backend,
    primitive: Primitive,
    problem: Problem,
    layout: Layout,
    start: Start,
    scratch_bytes: int,
) -> Runner:
    allocators = [
        backend.allocator(problem.shape(output.core), output.dtype(layout.dtype), layout.device)
        for output in primitive.outputs
        if not primitive.in_place
    ]
    allocate_codes = backend.allocator(problem.batch, "int32", layout.device)
    pointer, stream = backend.pointer, backend.stream_getter(layout.device)

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        # For so few arrays, plain loops are quicker than `map` or comprehensions.
        outputs, pointers = [], []
        for x in arrays:
            pointers.append(pointer(x))
        for allocate in allocators:
            outputs.append(y := allocate())
            pointers.append(pointer(y))
        codes = allocate_codes() if with_codes else None
        pointers.append(pointer(codes) if with_codes else 0)
        start(stream(), pointers)
        return outputs, codes

    if not scratch_bytes:
        return run
    allocators.append(backend.scratch_allocator(scratch_bytes, layout.device))

    def run_with_scratch(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        outputs, codes = run(arrays, with_codes)
        return outputs[:-1], codes

    return run_with_scratch


def _access(operand: Operand, layout: Layout, extents: Shape, tiled: bool) -> Access:
    shape = extents + operand.shape
    strides = operand.batch_strides + operand.strides
    contiguous = all(
        extent == 1 or stride == dense
        for extent, stride, dense in zip(shape, strides, dense_strides(shape), strict=True)
    )
    item_bytes = 4 if layout.dtype == "int32" else ITEM_BYTES[layout.dtype]
    aligned = layout.alignment >= chunk_bytes(shape[-1], item_bytes)
    row_stride, column_stride = map(abs, operand.strides)
    if tiled and contiguous and aligned and not layout.conjugated:
        order = "dense"
    else:
        order = "by_columns" if tiled and 0 < row_stride < column_stride else "by_rows"
    return Access(layout.dtype, order, layout.conjugated)
