"""The generated kernels of cuda/fused/, as custom calls."""

from collections.abc import Sequence
from typing import Any

from ...core.backend import Backend
from ...core.types import Array, Outcome, Runner
from ...cuda.fused.launch import FusedKernels
from ...cuda.launch_plan import Launcher
from ...fusion.partition import Kernel
from ...fusion.schedule import Binding
from .call import CustomCall
from .launches import Gpu, Recording


class ForeignFusedKernels(FusedKernels):
    def __init__(self, launcher: Launcher, gpu: Gpu) -> None:
        super().__init__(launcher)
        self._gpu = gpu

    def runner(self, backend: Backend, device: str, kernel: Kernel, binding: Binding) -> Runner:
        def run(values: Sequence[Array], with_codes: bool) -> Outcome:
            arrays = [values[slot] for slot in binding.arrays]
            custom = CustomCall(arrays, (x.node.dtype for x in kernel.part.inputs))
            addresses = dict(zip(binding.arrays, custom.operands, strict=True))
            recording: Any = Recording(self._gpu, custom)
            ordinary = FusedKernels(recording).runner(recording, device, kernel, binding)
            outputs, _ = ordinary([addresses.get(k, x) for k, x in enumerate(values)], False)
            results = recording.emit()
            return [results[y] for y in outputs], None

        return run
