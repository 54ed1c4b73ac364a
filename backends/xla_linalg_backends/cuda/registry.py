"""Every way to run a routine on an NVIDIA GPU, in order of preference. It needs no GPU."""

import math
from collections.abc import Iterator

from ..core.plan.call import Call
from .device import Device
from .spec import Candidate, KernelSpec
from .specs import block, eig, exponential, grid, in_memory, products, spectral, utility, warp

CANDIDATES: list[Candidate] = [
    candidate
    for family in (warp, grid, block, products, spectral, eig, exponential, in_memory, utility)
    for candidate in family.CANDIDATES
]
KERNELS = [candidate for candidate in CANDIDATES if isinstance(candidate, KernelSpec)]


def accepting(call: Call, device: Device) -> Iterator[Candidate]:
    return (x for x in CANDIDATES if call.routine in x.routines and x.accepts(call, device))


def blocks_host_above(routine: str) -> int | None:
    """Return the rows or columns above which a routine may wait for any GPU, if it ever does."""
    own = [x for x in CANDIDATES if routine in x.routines]
    if not any(x.blocks_host for x in own):
        return None
    served = max(x.largest for x in own if x.largest < math.inf and not x.blocks_host)
    return int(min([served, *(x.above for x in own if x.blocks_host and x.above)]))
