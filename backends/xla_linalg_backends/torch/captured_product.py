"""Matrix products during the capture of a CUDA graph.

torch gives all the graphs that one stream captured the same cuBLAS workspace, so products that are
replayed at once overwrite each other's partial sums. Ours take theirs from the graph's own memory.
"""

import torch

from ..core.backend import Backend
from ..core.ops.matmul import MATMUL
from ..core.types import Array
from ..cuda.routing import CudaKernels

_AUTOCAST_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


def captured_product(backend: Backend, a: Array, b: Array) -> Array:
    if torch.is_autocast_enabled("cuda") and a.dtype in _AUTOCAST_DTYPES:
        a, b = (x.to(torch.get_autocast_dtype("cuda")) for x in (a, b))
    operands = [x.resolve_conj().resolve_neg() for x in (a, b)]
    kernels = backend.kernels(str(a.device))
    if not isinstance(kernels, CudaKernels) or a.dtype == torch.complex32:
        return torch.matmul(*operands)
    with torch.autocast("cuda", enabled=False):
        layouts = [backend.describe(x) for x in operands]
        problem = MATMUL.shapes([layout.shape for layout in layouts], ())
        route = kernels.vendor.product(backend, MATMUL, problem, layouts)
        if isinstance(route, str):
            return torch.matmul(*operands)
        return route.prepare()(operands, False)[0][0]
