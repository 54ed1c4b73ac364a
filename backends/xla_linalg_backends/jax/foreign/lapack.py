"""The route of cpu/lapack/, as a custom call and a loop over the matrices that it declines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax.numpy as jnp

from ...core.plan.call import describe_call
from ...core.types import Array, Outcome, Runner
from ...cpu import tuning
from ...cpu.lapack.job import MOST_ARRAYS, Job
from ...cpu.lapack.library import symbols
from ...cpu.lapack.routes import Request
from ..marked import Index, amended
from .call import CustomCall, Word
from .handlers import CPU_TARGET
from .image import POINTER_BYTES, Image

_POOL = "run_on_threads", "leave_lapack_unlimited"  # of native/handlers.cpp
_NANOSECONDS_PER_TERM = 0.2
_MOST_THREADS = 32  # OpenBLAS has workspaces for only so many callers.


@dataclass(frozen=True)
class ForeignRequest(Request):
    kernel_runner: Callable[..., Runner] | None  # if a SIMD kernel can take such a matrix

    def _runner(self) -> Runner:
        problem, dtype, job = self.problem, self.call.dtype, self._job()
        image, threads = self._image(job), self._useful_threads(job)

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            custom = CustomCall(arrays, (x.dtype for x in self.layouts))
            marks = custom.new((self.call.count,), "bool")
            outputs = [
                custom.new(problem.shape(y.core), y.dtype(dtype)) for y in self.primitive.outputs
            ]
            words: list[Word] = [marks, *custom.operands, *outputs]
            words += [0] * (1 + MOST_ARRAYS - len(words))
            record = image.record("lapack", "lapack", "run_lapack", threads, words)
            declined, *results = custom.emit(CPU_TARGET, record).values()
            return self._amended(arrays, with_codes, results, declined)

        return run

    def _image(self, job: Job) -> Image:
        image = Image(bytes(job))
        for k, name in enumerate(symbols(self.lapack, self.call.dtype)):
            if job.library[k]:
                image.link_symbol(Job.library.offset + k * POINTER_BYTES, "numpy", name)
        for k, name in enumerate(_POOL):
            image.link_symbol(Job.pool.offset + k * POINTER_BYTES, "foreign", name)
        return image

    def _useful_threads(self, job: Job) -> int:
        """Ours share the matrices, unless each is so large that LAPACK's own threads do better."""
        count, terms = self.call.count, self._terms(job)
        if terms >= tuning.LEAST_TERMS_FOR_LAPACKS_THREADS:
            return 1
        nanoseconds = count * terms * _NANOSECONDS_PER_TERM
        return tuning.useful_threads(nanoseconds, min(count, _MOST_THREADS))

    def _amended(
        self, arrays: Sequence[Array], with_codes: bool, outputs: Sequence[Array], marks: Array
    ) -> Outcome:
        batch, cores = self.problem.batch, self.primitive.cores

        def solve(index: Index) -> list[Array]:
            pairs = zip(arrays, cores, strict=True)
            results, code = self._alone([_one_of(x, len(core), index) for x, core in pairs])
            return [*results, jnp.int32(0) if code is None else code]

        wholes = *outputs, jnp.zeros(batch, jnp.int32)
        *results, codes = amended(marks.reshape(batch), wholes, solve)
        return results, codes if with_codes else None

    def _alone(self, arrays: Sequence[Array]) -> Outcome:
        """A kernel keeps more digits than portable code that cannot branch, and compiles sooner."""
        primitive, options = self.primitive, self.call.options
        if not self.kernel_runner:
            return self._portably(arrays, primitive.can_fail)
        layouts = [*map(self.backend.describe, arrays)]
        problem = primitive.shapes([x.shape for x in layouts], options)
        call = describe_call(primitive, problem, layouts[0], options)
        run = self.kernel_runner(self.backend, primitive, problem, layouts, call)
        return run(arrays, primitive.can_fail)


def _one_of(x: Array, core_rank: int, index: Sequence[Array]) -> Array:
    """Return the part of an operand that belongs to one matrix of the broadcast batch."""
    extents = x.shape[:-core_rank]
    own = zip(extents, index[len(index) - len(extents) :], strict=True)
    return x[tuple(0 if extent == 1 else place for extent, place in own)]
