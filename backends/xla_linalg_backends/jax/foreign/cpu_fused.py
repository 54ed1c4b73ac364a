"""The programs of cpu/fused/, as custom calls."""

import ctypes
import struct
from collections.abc import Sequence

from ...core.backend import Backend
from ...core.types import Array, Outcome, Runner
from ...cpu.fused import refusals
from ...cpu.fused.assembly import Assembly
from ...cpu.fused.launch import FusedKernels, number_encoders, plan_program
from ...cpu.fused.native import Array as Described
from ...cpu.fused.native import Instruction, Program, Stage
from ...fusion.partition import Kernel
from ...fusion.schedule import Binding
from .call import CustomCall, Word
from .handlers import CPU_TARGET
from .image import Image


class ForeignPrograms(FusedKernels):
    def runner(self, backend: Backend, device: str, kernel: Kernel, binding: Binding) -> Runner:
        part = kernel.part
        program, assembly, threads = plan_program(kernel, binding.layouts, self.name, refusals.NONE)
        image, numbers = _image(program, assembly), number_encoders(part, binding)

        def run(values: Sequence[Array], with_codes: bool) -> Outcome:
            arrays = [values[slot] for slot in binding.arrays]
            custom = CustomCall(arrays, (x.node.dtype for x in part.inputs))
            kinds = zip(binding.shapes, part.outputs, strict=True)
            outputs = [custom.new(shape, y.node.dtype) for shape, y in kinds]
            words: list[Word] = [
                x + offset for x, offset in zip(custom.operands, binding.offsets, strict=True)
            ]
            words += outputs
            for encode, slot, fixed in numbers:
                words += struct.unpack("2q", fixed or encode(values[slot]))
            record = image.record("program", self.name, "run_program", threads, words)
            return [*custom.emit(CPU_TARGET, record).values()], None

        return run


def _image(program: Program, assembly: Assembly) -> Image:
    image, steps = Image(bytes(program)), zip(assembly.steps, assembly.tables, strict=True)
    arrays = ctypes.string_at(program.arrays, program.array_count * ctypes.sizeof(Described))
    image.attach(Program.arrays.offset, arrays)
    size = ctypes.sizeof(Instruction)
    for k, stage in enumerate(program.stages):
        pointer = Program.stages.offset + k * ctypes.sizeof(Stage) + Stage.first.offset
        start = image.attach(pointer, ctypes.string_at(stage.first, stage.count * size))
        for place in range(start, start + stage.count * size, size):
            step, table = next(steps)
            image.link_instruction(place + Instruction.run.offset, step.name, step.dtype)
            image.attach(place + Instruction.table.offset, table.tobytes())
            if step.site:
                image.attach(place + Instruction.arguments.offset, bytes(step.site))
    return image
