"""Works out, once for each kind of call, all of a launch but its pointers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ..core.backend import Backend
from ..core.dtypes import ITEM_BYTES
from ..core.operation import Primitive
from ..core.shapes import Cores, Problem
from ..core.types import Array, Layout, Options, Outcome, Route, Runner, Shape, dense_strides
from . import tuning
from .source import Access, Source, instantiate

_WARPS_TO_FILL_A_GPU = 8192
_LEAST_COLUMNS_PER_WARP = 128  # Each warp that shares a matrix's columns factors it again.


class Launch(NamedTuple):
    source: Source
    warps: int
    pointers: int  # how many lead the arguments
    sizes: tuple[int, ...]  # the rest of `LaunchArguments` in batch.hpp


class Launcher(Protocol):
    """Runs kernels on one device."""

    name: str

    def bind(self, launch: Launch) -> Callable[..., None]:
        """Load a kernel, and return the function of a stream and the pointers that launches it."""


class _Operand(NamedTuple):
    batch_strides: Shape
    shape: Shape  # of one matrix
    strides: Shape


@dataclass(frozen=True)
class WarpKernels:
    """The kernels that keep each matrix within one warp."""

    launcher: Launcher

    def route(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        options: Options,
    ) -> Route | str:
        kernel = tuning.select(primitive.routine, problem, layouts[0].dtype, options)
        if isinstance(kernel, str):
            return kernel

        def prepare() -> Runner:
            start = self.launcher.bind(plan_launch(kernel, primitive, problem, layouts))
            return _runner(backend, primitive, problem, layouts[0], start)

        team = "one thread" if kernel.lanes == 1 else f"{kernel.lanes} lanes"
        reason = f"each matrix fits our kernel, in {team}"
        return Route(f"{self.launcher.name}:{primitive.routine}", reason, False, prepare)


def plan_launch(
    kernel: tuning.Kernel, primitive: Primitive, problem: Problem, layouts: Sequence[Layout]
) -> Launch:
    assert isinstance(primitive.shapes, Cores)
    operands = [
        _operand(layout, core, problem)
        for layout, core in zip(layouts, primitive.shapes.operands, strict=True)
    ]
    extents, operands = _merge_batch_axes(problem.batch, operands)
    accesses = [_access(*pair, extents) for pair in zip(operands, layouts, strict=True)]
    count = math.prod(extents)
    warps = -(-count // kernel.matrices_per_warp)
    columns = columns_per_warp = problem.sizes.get("k", 0)
    if kernel.name == "SolveColumns":
        accesses[1] = accesses[1]._replace(order="by_rows")  # It has no tile: one kernel serves.
        wanted = -(-columns * warps // _WARPS_TO_FILL_A_GPU)
        columns_per_warp = -(-max(1, wanted) // _LEAST_COLUMNS_PER_WARP) * _LEAST_COLUMNS_PER_WARP
        warps *= max(1, -(-columns // columns_per_warp))
    strides = [stride for x in operands for stride in x.batch_strides + x.strides]
    return Launch(
        instantiate(kernel, layouts[0].dtype, len(extents), accesses),
        warps,
        len(operands) + len(primitive.outputs) + 1,
        (warps, count, columns, columns_per_warp, *extents, *strides),
    )


def _runner(
    backend: Backend,
    primitive: Primitive,
    problem: Problem,
    layout: Layout,
    start: Callable[..., None],
) -> Runner:
    allocators = [
        backend.allocator(problem.shape(output.core), output.dtype(layout.dtype), layout.device)
        for output in primitive.outputs
    ]
    allocate_codes = backend.allocator(problem.batch, "int32", layout.device)
    pointer, stream = backend.pointer, backend.stream_getter(layout.device)

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        outputs = [allocate() for allocate in allocators]
        codes = allocate_codes() if with_codes else None
        codes_pointer = pointer(codes) if with_codes else 0
        start(stream(), *map(pointer, arrays), *map(pointer, outputs), codes_pointer)
        return outputs, codes

    return run


def _operand(layout: Layout, core: str, problem: Problem) -> _Operand:
    """Broadcast an operand to the whole batch, and give a vector its missing axis."""
    strides = [
        stride * (extent != 1) for extent, stride in zip(layout.shape, layout.strides, strict=True)
    ]
    if len(strides) == 1:
        strides.insert(core[1] in problem.missing, 0)
    padding = (0,) * (len(problem.batch) + 2 - len(strides))
    shape = tuple(problem.sizes[axis] for axis in core)
    return _Operand(padding + tuple(strides[:-2]), shape, tuple(strides[-2:]))


def _merge_batch_axes(batch: Shape, operands: Sequence[_Operand]) -> tuple[Shape, list[_Operand]]:
    """Use as few batch axes as will do, since each costs a division and a kernel of its own."""
    axes: list[tuple[int, Shape]] = []
    for extent, *strides in zip(batch, *(x.batch_strides for x in operands), strict=True):
        if extent == 1:
            continue
        continues_last = bool(axes) and axes[-1][1] == tuple(stride * extent for stride in strides)
        axes.append((extent * (axes.pop()[0] if continues_last else 1), tuple(strides)))
    axes = axes or [(1, (0,) * len(operands))]
    return tuple(extent for extent, _ in axes), [
        x._replace(batch_strides=tuple(strides[position] for _, strides in axes))
        for position, x in enumerate(operands)
    ]


def _access(operand: _Operand, layout: Layout, extents: Shape) -> Access:
    shape = extents + operand.shape
    strides = operand.batch_strides + operand.strides
    contiguous = all(
        extent == 1 or stride == dense
        for extent, stride, dense in zip(shape, strides, dense_strides(shape), strict=True)
    )
    aligned = layout.alignment >= tuning.chunk_bytes(shape[-1], ITEM_BYTES[layout.dtype])
    if contiguous and aligned and not layout.conjugated:
        return Access("dense", False)
    row_stride, column_stride = map(abs, operand.strides)
    return Access("by_columns" if 0 < row_stride < column_stride else "by_rows", layout.conjugated)
