"""Plans how a program runs over its batch, and runs it."""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ...core.backend import Backend
from ...core.dtypes import INTEGERS
from ...core.types import Array, Layout, Outcome, Runner, Shape, dense_strides
from ...fusion.graph import Graph, substitute
from ...fusion.part import Part
from ...fusion.partition import Kernel, Partition
from ...fusion.schedule import Binding
from ...fusion.strides import Strided, merged, strided
from .. import extension, tuning
from . import costs, coverage, native, refusals
from .assembly import ONCE, PER_ROW, PER_TILE, Assembly, Operand
from .expansion import expand
from .flattening import of_one_entry
from .steps import Step, flattened


class Code:
    """The steps of a part, and their instructions for each way in which its arrays have lain."""

    entry = "xla_linalg_fused"

    def __init__(self, body: Graph) -> None:
        self._graph, steps = body, expand(body)
        self.steps: Sequence[Step] = steps.needed()
        self._is_wide = bytes(steps.is_wide)
        self.assembled = lru_cache(16)(self._assembled)

    @cached_property
    def of_one_entry(self) -> "Code | None":
        graph = of_one_entry(self._graph)
        return graph and _code(graph)

    @property
    def body(self) -> str:
        """A line for each step, with the number of its rows."""
        return "".join(f"{len(x.reads)} x {x.name} of {x.dtype}\n" for x in flattened(self.steps))

    def _assembled(
        self, operands: tuple[Operand, ...], instruction_set: str, refused: int
    ) -> Assembly:
        steps = refusals.with_only(self.steps, refused)
        return Assembly(steps, self._is_wide, operands, instruction_set)


_code = lru_cache(256)(Code)


@dataclass(frozen=True)
class FusedKernels:
    """Writes and runs the programs of one instruction set."""

    name: str
    thread_limit: Callable[[], int]
    pool: Callable[[], int] = int  # of the library's threads, or 0

    why_not = staticmethod(coverage.why_not)
    keeps_iterations = has_branches = True
    compiles, most_numbers, longest_side = False, 0, tuning.LONGEST_FUSED_SIDE
    quick_products = ()

    def emit(self, part: Part) -> Code | str:
        # Powers of two must be exact and quick, so that base is no number of the call's.
        numbers = zip(part.body.inputs[len(part.inputs) :], part.scalars, strict=True)
        twos = {x: y for x, y in numbers if y.kind == "constant" and y.params == (2,)}
        body = part.body._replace(outputs=substitute(part.body.outputs, twos))
        code = _code(body)
        if sum(x.reads.size for x in flattened(code.steps)) > tuning.MOST_TABLE_ENTRIES:
            return "one program would need too many instructions"
        return code

    def may_repeat(self, name: str, work: int, run: float) -> bool:
        """A program makes the call once for each row of the batch, if the rows are long."""
        least_row = tuning.LEAST_BLOCKS_IN_A_ROW * native.block_size(self.name)
        return name == "matmul" or run >= least_row or work <= tuning.MOST_REPEATED_WORK

    def why_slower(self, partition: Partition) -> str:
        return costs.why_slower(partition, native.block_size(self.name))

    def sources(self, kernel: Kernel, layouts: Sequence[Layout]) -> Sequence[Any]:
        return [kernel.code]

    def runner(self, backend: Backend, device: str, kernel: Kernel, binding: Binding) -> Runner:
        """Return a function from all of a schedule's values to the part's outputs."""
        part, refused = kernel.part, refusals.OF_LIBRARY[backend.name]
        program, assembly, useful = plan_program(kernel, binding.layouts, self.name, refused)
        allocators = [
            backend.allocator(shape, y.node.dtype, device)
            for y, shape in zip(part.outputs, binding.shapes, strict=True)
        ]
        arrays = [*zip(binding.arrays, binding.offsets, strict=True)]
        numbers = number_encoders(part, binding)
        pack = struct.Struct(f"{len(arrays) + len(allocators)}Q").pack
        start, pointer, limit = extension.interpreter(self.name), backend.pointer, self.thread_limit
        # NumPy has scalars in place of these, which lie nowhere for long.
        takes_scalars = any(not any(x.strides) for x in binding.layouts)
        has_scalars, address = () in binding.shapes, ctypes.byref(program)

        def error(status: int, words: bytes) -> Exception:
            if status != native.OUT_OF_RANGE:
                return MemoryError("fuse: there is no memory for a tile.")
            # All checks give one status. If a pass without the others fails, an index is the cause.
            plan = plan_program(kernel, binding.layouts, self.name, refusals.NONE)
            if not start(ctypes.byref(plan[0]), 1, words):
                return refusals.error(refused)
            return IndexError(
                "fuse: an index array has an entry that is out of bounds for its axis."
            )

        def run(values: Sequence[Array], with_codes: bool, keep: Assembly = assembly) -> Outcome:
            """The program points into the assembly that this keeps."""
            # For so few arrays, plain loops are quicker than `map` or comprehensions.
            outputs, addresses = [], []
            if takes_scalars:
                values = [backend.adopt(x) if isinstance(x, np.generic) else x for x in values]
            for slot, offset in arrays:
                addresses.append(pointer(values[slot]) + offset)
            for allocate in allocators:
                outputs.append(y := allocate())
                addresses.append(pointer(y))
            words = pack(*addresses)
            for encode, slot, fixed in numbers:
                words += fixed or encode(values[slot])
            threads = 1
            if useful > 1:
                threads, program.pool = min(useful, limit()), self.pool()
            if status := start(address, threads, words):
                raise error(status, words)
            return [*map(backend.finish, outputs)] if has_scalars else outputs, None

        return run


def number_encoders(
    part: Part, binding: Binding
) -> list[tuple[Callable[[Any], bytes], int, bytes]]:
    """Return each number's encoder, and its place among the values or else its words."""
    slots, numbers = iter(binding.numbers), []
    for x in part.scalars:
        encode = _encoder(x.dtype)
        numbers.append(
            (encode, next(slots), b"") if x.kind == "scalar" else (encode, 0, encode(*x.params))
        )
    return numbers


def _encoder(dtype: str) -> Callable[[Any], bytes]:
    """Return a function from a number to its two words."""
    if dtype == "bool":
        return lambda x: struct.pack("2Q", bool(x), 0)
    if dtype in INTEGERS:
        return lambda x: struct.pack("2Q", int(x) % 2**64, 0)
    return lambda x: struct.pack("2d", x.real, x.imag)


def plan_program(
    kernel: Kernel, layouts: Sequence[Layout], instruction_set: str, refused: int
) -> tuple[native.Program, Assembly, int]:
    """Return the program, the instructions that it points to, and the threads that it can use."""
    part, block = kernel.part, native.block_size(instruction_set)
    code, batch, arrays, segments = _arranged(kernel, layouts, tuning.LEAST_BLOCKS_IN_A_ROW * block)
    extents, strides = merged(batch, [x.batch_strides for x in arrays])
    count = math.prod(extents)
    # A tile within a row finds its problems evenly spaced, and what they share already computed.
    row = extents[-1] if extents[-1] >= tuning.LEAST_BLOCKS_IN_A_ROW * block else count
    described, operands = [], []
    for place, (segment, x, own) in enumerate(zip(segments, arrays, strides, strict=True)):
        item, is_result = np.dtype(x.layout.dtype).itemsize, place >= len(part.inputs)
        is_even = row == extents[-1] or len(merged(extents, [own])[0]) == 1
        stage = PER_TILE if is_result or own[-1] or not is_even else PER_ROW if any(own) else ONCE
        operands.append(_operand(x, stage, segment))
        size = math.prod(x.layout.shape) * item * is_result
        # It is worth fetching all that lies between two problems if most of that is needed.
        # The processor itself follows adjacent numbers.
        is_dense = is_even and 1 < own[-1] <= 2 * math.prod(x.core) and min(x.core_strides) >= 0
        steps = tuple(n * item for n in own)
        described.append(native.Array(is_even, steps[-1], is_dense, steps, size))
    assembly = code.assembled(tuple(operands), instruction_set, refused)

    blocks = min(tuning.TILE_BYTES // assembly.block_bytes, tuning.MOST_BLOCKS_IN_A_TILE)
    blocks = max(1, min(blocks, -(-row // block)))
    work = -(-count // block) * assembly.block_nanoseconds
    chunks = max(1, min(tuning.MOST_CHUNKS, int(work / tuning.CHUNK_NANOSECONDS)))
    chunk = -(-count // (chunks * blocks * block)) * blocks * block
    program = native.Program(
        assembly.stages,
        count,
        len(extents),
        extents,
        row,
        chunk,
        blocks,
        assembly.block_bytes,
        assembly.states,
        len(described),
        (native.Array * len(described))(*described),
    )
    return program, assembly, tuning.useful_threads(work, -(-count // chunk))


def _arranged(
    kernel: Kernel, layouts: Sequence[Layout], least_row: int
) -> tuple[Code, Shape, list[Strided], list[int]]:
    """Return the code and the batch. Of each array, also return how many problems it sums."""
    part, code = kernel.part, kernel.code
    accesses, nodes = (*part.inputs, *part.outputs), (y.node for y in part.outputs)
    layouts = [*layouts, *(Layout(y.shape, dense_strides(y.shape), y.dtype, "cpu") for y in nodes)]
    arrays = [strided(x, own, len(part.batch)) for x, own in zip(accesses, layouts, strict=True)]
    segments = [math.prod(part.batch[-x.summed :]) if x.summed else 0 for x in accesses]
    size = max(x.size for x in accesses)
    if code.of_one_entry and all(len(x.core) == 1 for x in arrays):
        entries = [
            Strided(x.layout, (*x.batch_strides, x.core_strides[0] * (x.core != (1,))), (1,), (1,))
            for x in arrays
        ]
        batch = *part.batch, size
        totals = [
            max(1, n) * size if k >= len(part.inputs) and x.core == (1,) else n
            for k, (x, n) in enumerate(zip(arrays, segments, strict=True))
        ]
        # A result must be of all the entries, or else their sum over a part of the batch too.
        suits = all((y.size == 1) == bool(y.summed) or not part.batch for y in part.outputs)
        if suits and merged(batch, [x.batch_strides for x in entries])[0][-1] >= least_row:
            return code.of_one_entry, batch, entries, totals
    return code, part.batch, arrays, segments


def _operand(x: Strided, stage: int, segment: int) -> Operand:
    return Operand(x.layout.dtype, x.core, x.core_strides, x.layout.conjugated, stage, segment)
