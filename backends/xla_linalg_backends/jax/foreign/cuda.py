"""The routes of cuda/routing.py, as custom calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import jax

from ...core.plan.call import Call
from ...core.types import Array, Outcome, Route
from ...cuda.availability import kernels_or_warn
from ...cuda.launch_plan import kernel_route
from ...cuda.routing import CudaKernels
from ...cuda.spec import MOST_WARPS, Candidate, GridSpec, KernelSpec, Request
from ...cuda.specs.eig import EIG
from .call import CustomCall
from .handlers import CUDA_TARGET
from .launches import Gpu, Recording
from .vendor import JaxRoutines

if TYPE_CHECKING:
    from ...cuda.fused.launch import FusedKernels

# Other libraries leave these sizes to LAPACK, which a program for a GPU cannot call.
_LARGE_SCHUR = replace(EIG, above=int(EIG.largest), largest=32 * MOST_WARPS)


@cache
def cuda_kernels() -> "ForeignCudaKernels | str":
    """Like XLA, we compile for the first device a program that may run on any."""
    try:
        first = jax.local_devices(backend="cuda")[0]
    except RuntimeError:  # It is being exported.
        return "there is no GPU here to compile our kernels for"
    found = kernels_or_warn(first.local_hardware_id, 12 if find_spec("jax_cuda12_plugin") else 13)
    if isinstance(found, str):
        return found
    from ...cuda.compiler import cubins

    name, device = found.launcher.name, found.launcher.device
    number = device.architecture
    gpu = Gpu(name, device, lambda made: cubins((x.source for x in made), number), CUDA_TARGET)
    return ForeignCudaKernels(found.launcher, JaxRoutines(), gpu)


@dataclass(frozen=True)
class ForeignCudaKernels(CudaKernels):
    gpu: Gpu

    def candidates(self, call: Call) -> Iterable[Candidate]:
        if call.routine == "schur" and _LARGE_SCHUR.accepts(call, self.launcher.device):
            return [_LARGE_SCHUR]
        return super().candidates(call)

    def kernel_route(self, spec: KernelSpec | GridSpec, request: Request) -> Route:
        primitive, dtypes = request.primitive, [x.dtype for x in request.layouts]
        overwritten = [y.dtype(dtypes[0]) for y in primitive.outputs if primitive.in_place]

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            """A kernel that works in place returns the arrays that it was given to overwrite."""
            custom = CustomCall(arrays, dtypes + overwritten)
            given = [*map(custom.overwriting, custom.operands[len(dtypes) :])]
            recording: Any = Recording(self.gpu, custom)
            ordinary = kernel_route(spec, request._replace(backend=recording), recording).prepare()
            outputs, codes = ordinary([*custom.operands[: len(dtypes)], *given], with_codes)
            results = recording.emit()
            return [results[y] for y in (*given, *outputs)], results.get(codes)

        return super().kernel_route(spec, request)._replace(prepare=lambda: run)

    def fused(self) -> "FusedKernels":
        from .cuda_fused import ForeignFusedKernels

        return ForeignFusedKernels(self.launcher, self.gpu)
