"""Works out, once for each kind of call, all of a launch but its pointers."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from ..core.dtypes import ITEM_BYTES
from ..core.plan.call import variant_constants
from ..core.plan.operands import Operand, batched
from ..core.types import Array, Layout, Outcome, Route, Runner, Shape, dense_strides
from .device import Device
from .source import Access, Source, instantiate
from .spec import Config, GridSpec, KernelSpec, Request, ceil_div
from .status import COOPERATIVE_LAUNCH_TOO_LARGE, DriverError


class Launch(NamedTuple):
    source: Source
    tasks: int
    warps: int  # of each task, or 0 for a kernel whose tasks are single warps
    shared_bytes: int  # dynamic
    scratch_bytes: int  # of global memory, whose pointer follows those of the outputs
    pointers: int  # how many lead the arguments
    sizes: tuple[int, ...]  # the rest of `SpectralArguments` in launch/batch.hpp
    cooperative: bool = False  # Its blocks wait for each other, so all must be resident at once.
    begins_early: bool = False  # Its kernel itself waits for the launch before it.


Start = Callable[[int, Sequence[int]], None]  # launches on a stream, with these pointers
Series = Sequence[tuple[Launch, Sequence[int]]]  # with the places of their pointers among a call's


class Launcher(Protocol):
    """Runs kernels on one device."""

    name: str
    device: Device

    def bind(self, launch: Launch) -> Start:
        """A kernel may be compiled only at the first launch, with the others that are bound."""

    def bind_series(self, series: Series) -> Start:
        steps = [(self.bind(launch), places) for launch, places in series]

        def start(stream: int, pointers: Sequence[int]) -> None:
            for step, places in steps:
                step(stream, [pointers[k] for k in places])

        return start


def kernel_route(spec: KernelSpec | GridSpec, request: Request, launcher: Launcher) -> Route:
    name = f"{launcher.name}:{request.call.routine}"
    if isinstance(spec, GridSpec):
        return Route(name, spec.summary, False, partial(_grid_runner, spec, request, launcher))
    config = spec.configure(request.call, launcher.device)
    assert config is not None

    def prepare() -> Runner:
        launch = _plan_launch(spec, config, request)
        return _runner(request, launcher.bind(launch), launch.scratch_bytes)

    threads = config.constants.get("lanes", 0) * max(1, config.warps) or 32 * config.warps
    reason = spec.summary + f" ({threads} thread{'s' * (threads > 1)} a matrix)" * bool(threads)
    return Route(name, reason, spec.blocks_host, prepare)


def _grid_runner(spec: GridSpec, request: Request, launcher: Launcher) -> Runner:
    """A stream of a green context has only some of the multiprocessors.

    If it refuses a cooperative launch, the call starts again as if the device had half as many.
    """

    def planned_for(device: Device) -> tuple[Device, Runner]:
        schedule = spec.schedule(request, device)
        # A schedule numbers the pointers as if there were always scratch memory.
        return device, _runner(request, schedule.bind(launcher), max(1, schedule.scratch_bytes))

    whole = planned_for(launcher.device)
    stream = request.backend.stream_getter(request.layouts[0].device)
    of_streams: dict[int, tuple[Device, Runner]] = {}

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        device, runner = of_streams.get(stream(), whole) if of_streams else whole
        try:
            return runner(arrays, with_codes)
        except DriverError as error:
            if error.status != COOPERATIVE_LAUNCH_TOO_LARGE or device.multiprocessors == 1:
                raise
        half = device._replace(multiprocessors=device.multiprocessors // 2)
        of_streams[stream()] = planned_for(half)
        return run(arrays, with_codes)

    return run


def chunk_bytes(columns: int, item_bytes: int) -> int:
    """Return the width of a tile's copies, as `chunk_width` in fragment.hpp has it."""
    return math.gcd(columns * item_bytes, 16)


def _plan_launch(spec: KernelSpec, config: Config, request: Request) -> Launch:
    call, _, primitive, problem, layouts, _ = request
    extents, operands = batched(primitive, problem, layouts)
    accesses = [
        _access(operand, layout, extents, tiled=position in spec.tiled)
        for position, (operand, layout) in enumerate(zip(operands, layouts, strict=True))
    ]
    outputs = len(primitive.outputs) + bool(config.scratch_bytes)
    constants = {"batch_rank": len(extents), "inputs": len(operands), "outputs": outputs}
    constants["in_scratch"] = bool(config.scratch_bytes and not config.shared_bytes)
    constants |= {**config.constants, **variant_constants(call)}
    tasks = ceil_div(call.count, config.matrices_per_task)
    if config.nrhs_per_task:
        tasks *= max(1, ceil_div(call.nrhs, config.nrhs_per_task))
    sizes = call.rows, call.columns, call.sizes.get("t", 0), call.nrhs, config.nrhs_per_task
    strides = [stride for x in operands for stride in x.batch_strides + x.strides]
    (tolerance_bits,) = struct.unpack("q", struct.pack("d", call.tolerance))
    shared_per_matrix = config.shared_bytes // config.matrices_per_task
    of_spectra = shared_per_matrix, bool(call.square_order), tolerance_bits
    return Launch(
        instantiate(spec, config._replace(constants=constants), accesses),
        tasks,
        config.warps,
        config.shared_bytes,
        config.scratch_bytes * tasks,
        len(operands) + outputs + 1,
        (tasks, call.count, *sizes, config.scratch_bytes, *extents, *strides, *of_spectra),
    )


def _runner(request: Request, start: Start, scratch_bytes: int) -> Runner:
    _, backend, primitive, problem, (layout, *_), _ = request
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
