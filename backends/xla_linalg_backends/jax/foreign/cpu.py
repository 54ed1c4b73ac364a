"""The routes of cpu/routing.py, as custom calls."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...core.backend import Backend
from ...core.operation import Composite, Primitive
from ...core.plan.call import Call
from ...core.shapes import Problem
from ...core.types import Array, Layout, Options, Outcome, Route, Runner
from ...cpu import extension
from ...cpu.job import MOST_ARRAYS, plan_job
from ...cpu.lapack.library import NUMPYS
from ...cpu.lapack.routes import is_many_small
from ...cpu.routing import CpuKernels
from ...cpu.threads import default_thread_limit
from .call import CustomCall, Word
from .handlers import CPU_TARGET
from .image import Image
from .lapack import ForeignRequest

if TYPE_CHECKING:
    from ...cpu.fused.launch import FusedKernels

_CODE_BYTES = 4


def cpu_kernels() -> "ForeignCpuKernels":
    """NumPy lends its LAPACK. Like JAX, we leave single precision single."""
    best = extension.instruction_sets()[0]
    return ForeignCpuKernels(best, default_thread_limit, NUMPYS._replace(widens=False))


class ForeignCpuKernels(CpuKernels):
    def kernel_runner(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        call: Call,
    ) -> Runner:
        image = Image(bytes(plan_job(call, primitive, problem, layouts)))
        entry, threads = f"run_{call.dtype}", self.useful_threads(call)

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            custom = CustomCall(arrays, (x.dtype for x in layouts))
            outputs = [
                custom.new(problem.shape(y.core), y.dtype(call.dtype)) for y in primitive.outputs
            ]
            codes = custom.new(problem.batch, "int32") if with_codes else None
            padding = [0] * (MOST_ARRAYS - len(arrays) - len(outputs))
            words: list[Word] = [call.count * _CODE_BYTES, codes or 0]
            words += *custom.operands, *outputs, *padding
            record = image.record("job", self.instruction_set, entry, threads, words)
            results = custom.emit(CPU_TARGET, record)
            return [results[y] for y in outputs], results[codes] if codes else None

        return run

    def lapack_route(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        call: Call,
        reason: str,
    ) -> Route | str:
        if call.routine == "matmul":  # XLA's own product reads any layout.
            return reason
        if call.routine == "lstsq" and is_many_small(call):  # Each declined one would run alone.
            return reason
        library = backend, self.lapack, self.thread_limit
        kernel = self.kernel_runner if self.has_kernel(call) else None
        return ForeignRequest(*library, primitive, problem, layouts, call, kernel).route(reason)

    def composite_route(
        self, backend: Backend, composite: Composite, layouts: Sequence[Layout], options: Options
    ) -> Route | None:
        return None  # XLA fuses the steps of a norm.

    def lapack_program(self, *arguments: object) -> Route | None:
        return None  # XLA runs the parts with no Python between them.

    def fused(self) -> "FusedKernels":
        from .cpu_fused import ForeignPrograms

        return ForeignPrograms(self.instruction_set, self.thread_limit)
