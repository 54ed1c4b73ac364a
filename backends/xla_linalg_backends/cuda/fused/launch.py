"""Wraps a generated program in launch/fused_kernel.hpp, and works out all of its launch."""

from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from ...core.backend import Backend
from ...core.types import Array, Layout, Outcome, Runner, Shape, dense_strides
from ...fusion.graph import Graph
from ...fusion.part import Part
from ...fusion.partition import Kernel, Partition
from ...fusion.schedule import Binding
from ...fusion.strides import merged, strided
from ..device import Device
from ..launch_plan import Launch, Launcher
from ..source import Source
from ..spec import STATIC_BYTES, ceil_div, rounded_up
from ..tuning import fused as tuning
from . import coverage
from .emit import Emitted, TooLarge, emit
from .launch_operands import operand_type, summed_type
from .launch_sums import PartialSums, divide, second_pass, unfinished_sums

_MOST_WORDS = 4096 // 8 - 8  # of a launch's arguments, beside those that every launch has
_WORD_MASK = 2**64 - 1


class FusedKernels:
    """Generates and launches the kernels of one device."""

    keeps_iterations = has_branches = False
    most_numbers = 96  # of at most two words each, among a launch's arguments
    compiles, longest_side, quick_products = True, tuning.LONGEST_SIDE, tuning.QUICK_PRODUCTS

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._device = launcher, launcher.device
        self.name = launcher.name

    why_not = staticmethod(coverage.why_not)

    def emit(self, part: Part) -> Emitted | str:
        rank = max(1, len(part.batch))
        factors = (
            sum(at is None for axis in x.axes for _, at in axis) for x in part.inputs + part.outputs
        )
        words = sum(1 + rank + max(1, count) for count in factors) + 2 * len(part.scalars) + rank
        if words > _MOST_WORDS:
            return "one kernel would have more operands than a launch can take"
        summed = frozenset(place for place, y in enumerate(part.outputs) if y.summed)
        return _emitted(
            part.body, self._device, part.repeated, summed, part.can_split, tuning.FORCED_LANES
        )

    def may_repeat(self, name: str, work: int, run: float) -> bool:
        return name == "matmul" or work <= tuning.MOST_REPEATED_WORK

    def why_slower(self, partition: Partition) -> str:
        return ""

    def sources(self, kernel: Kernel, layouts: Sequence[Layout]) -> list[Source]:
        launch, passes = self._plan(kernel, layouts)
        return [launch.source, *(second_pass(sums, self._device).source for sums in passes)]

    def runner(self, backend: Backend, device: str, kernel: Kernel, binding: Binding) -> Runner:
        """Return a function from all of a program's values to the kernel's outputs."""
        part = kernel.part
        launch, passes = self._plan(kernel, binding.layouts)
        start = self._launcher.bind(launch)
        allocators = [
            backend.allocator(shape, y.node.dtype, device)
            for y, shape in zip(part.outputs, binding.shapes, strict=True)
        ]
        arrays = [*zip(binding.arrays, binding.offsets, strict=True)]
        dtypes = [x.dtype for x in part.scalars if x.kind == "scalar"]
        numbers = [*zip(binding.numbers, map(_encoder, dtypes), strict=True)]
        pointer, stream = backend.pointer, backend.stream_getter(device)
        finish = self._finisher(backend, device, start, len(arrays), passes) if passes else start

        def run(values: Sequence[Array], with_codes: bool) -> Outcome:
            # For so few arrays, plain loops are quicker than `map` or comprehensions.
            outputs, words = [], []
            for slot, offset in arrays:
                words.append(pointer(values[slot]) + offset)
            for allocate in allocators:
                outputs.append(y := allocate())
                words.append(pointer(y))
            for slot, encode in numbers:
                words += encode(values[slot])
            finish(stream(), words)
            return outputs, None

        return run

    def _finisher(
        self,
        backend: Backend,
        device: str,
        start: Callable[[int, Sequence[int]], None],
        first_output: int,
        passes: Sequence[Sequence[PartialSums]],
    ) -> Callable[[int, list[int]], None]:
        """Return a launch that turns some outputs aside as partial sums, and then adds those up."""
        seconds, size = [], 0
        for sums in passes:
            places = []
            for x in sums:
                places.append((first_output + x.output, size))
                size += rounded_up(x.bytes, 16)
            seconds.append((self._launcher.bind(second_pass(sums, self._device)), places))
        allocate, pointer = backend.scratch_allocator(size, device), backend.pointer

        def start_both(stream: int, words: list[int]) -> None:
            scratch = allocate()
            address, pending = pointer(scratch), []
            for second, places in seconds:
                pointers: list[int] = []
                for word, offset in places:
                    pointers += address + offset, words[word]
                    words[word] = address + offset
                pending.append((second, pointers))
            start(stream, words)
            for second, pointers in pending:
                second(stream, pointers)

        return start_both

    def _plan(
        self, kernel: Kernel, layouts: Sequence[Layout]
    ) -> tuple[Launch, list[list[PartialSums]]]:
        part, code, title = kernel
        division = divide(part, 32 // code.lanes, self._device)
        sums = unfinished_sums(part, division)
        dtypes = dict.fromkeys(x.dtype for x in sums)
        passes = [[x for x in sums if x.dtype == dtype] for dtype in dtypes]

        warp_bytes = rounded_up(max(1, code.shared_bytes), 16)
        warps = 4 if warp_bytes <= 6144 else 2 if warp_bytes <= 12288 else 1
        warps = code.block_warps or warps
        blocks = division.warps if code.block_warps else ceil_div(division.warps, warps)
        operands, batch, strides = _operands(part, layouts)
        scalars, passed, fixed = _scalars(part)
        constants = {
            "lanes": code.lanes,
            "warp_bytes": warp_bytes,
            "warps_per_problem": code.block_warps or 1,
            "batch_rank": len(batch),
            "inputs": len(part.inputs),
            "outputs": len(part.outputs),
            "scalar_words": passed + len(fixed),
            "strides": len(strides),
            "sums": any(y.summed for y in part.outputs),
        }
        source = _source(title, code, constants, operands + scalars)
        pointers = len(part.inputs) + len(part.outputs) + passed
        sizes = (*fixed, blocks, *division, *batch, *strides)
        return Launch(source, blocks, warps, warps * warp_bytes, 0, pointers, sizes), passes


@lru_cache(256)
def _emitted(
    body: Graph,
    device: Device,
    repeated: frozenset[int],
    summed: frozenset[int],
    can_split: bool,
    forced_lanes: int | None,
) -> Emitted | str:
    """Each new batch size asks for the same again. The forced lanes are only part of the key."""
    try:
        code = emit(body, device, repeated, summed, can_split)
    except TooLarge as error:
        return str(error)
    if code.shared_bytes * (code.block_warps or 1) > device.shared_bytes - STATIC_BYTES:
        return "one kernel would need too much shared memory"
    return code


def _source(
    title: str, code: Emitted, constants: dict[str, int], declarations: Sequence[str]
) -> Source:
    lines = [
        *(f'#include "{header}"' for header in ("launch/fused_kernel.hpp", *code.includes)),
        "namespace xla_linalg {",
        "struct Config {",
        *(f"  static constexpr int {name} = {value:d};" for name, value in constants.items()),
        *(f"  static {declaration}" for declaration in declarations),
        "};",
        code.body,
        "}",
        "using Instance = xla_linalg::FusedKernel<xla_linalg::Config, xla_linalg::Program>;",
        "DEFINE_BLOCK_ENTRY(Instance)",
    ]
    entry = "xla_linalg_fused" + f"_{title}" * bool(title)
    return Source(entry, "\n".join(lines) + "\n", code.low_optimisation)


def _operands(part: Part, layouts: Sequence[Layout]) -> tuple[list[str], Shape, list[int]]:
    """Return the declarations of the arrays, the extents of the batch, and all strides."""
    accesses = {
        f"operand(Label<{k}>)": pair
        for k, pair in enumerate(zip(part.inputs, layouts, strict=True))
    }
    declarations = []
    for k, y in enumerate(part.outputs):
        shape, dtype, name = y.node.shape, y.node.dtype, f"result(Label<{k}>)"
        if y.summed:
            declarations.append(f"{summed_type(dtype, y.size)} {name};")
        else:
            accesses[name] = y, Layout(shape, dense_strides(shape), dtype, "")
    arrays = [strided(x, layout, len(part.batch)) for x, layout in accesses.values()]
    batch, batch_strides = merged(part.batch, [x.batch_strides for x in arrays])
    strides: list[int] = []
    for name, x, own in zip(accesses, arrays, batch_strides, strict=True):
        extents = batch if part.batch else ()
        kind, taken = operand_type(x._replace(batch_strides=own), extents, len(strides))
        declarations.append(f"{kind} {name};")
        strides += taken
    return declarations, batch, strides or [0]


def _scalars(part: Part) -> tuple[list[str], int, list[int]]:
    """Return their declarations, how many words each call passes, and the constants' words."""
    declarations, passed, fixed = [], 0, list[int]()
    for k, x in sorted(enumerate(part.scalars), key=lambda pair: pair[1].kind == "constant"):
        label = f"Label<{len(part.inputs) + k}>"
        declarations.append(
            f"constexpr int scalar_word({label}) {{ return {passed + len(fixed)}; }}"
        )
        if x.kind == "constant":
            fixed += array("q", array("Q", _encoder(x.dtype)(*x.params)).tobytes())
        else:
            passed += len(_encoder(x.dtype)(0))
    return declarations, passed, fixed or [0]


def _encoder(dtype: str) -> Callable[[Any], Sequence[int]]:
    """Return a function from a number to the words that hold its bytes."""
    if dtype == "bool":
        return lambda x: (bool(x),)
    if "int" in dtype:
        return lambda x: (int(x) & _WORD_MASK,)
    code = "f" if dtype in ("float32", "complex64") else "d"
    parts = 2 if dtype != "float64" else 1
    return lambda x: array("Q", array(code, (x.real, x.imag)[:parts]).tobytes())
