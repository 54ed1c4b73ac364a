"""Tries to capture one call that `explain` says blocks, and exits with an error if that works."""

import os
import sys
from functools import partial

from xla_linalg import explain, linalg

from ..support.calls import CALLS, directly
from ..support.gpu import gpu_of
from ..support.targets import Target

target = Target(sys.argv[1], "cuda", "kernels")
gpu = gpu_of(target)
(call,) = (call for call in CALLS if str(call) == sys.argv[2])
arrays = [target.put(x) for x in call.arrays((1,), int(sys.argv[3]), "float32")]
assert call.on(explain, arrays).blocks_host
call.on(directly, arrays)
linalg.det(arrays[0])
gpu.capture(partial(linalg.det, arrays[0]))  # A refusal means something only if this works.
try:
    gpu.capture(partial(call.on, directly, arrays))
except Exception:
    os._exit(0)  # The library may no longer be able to shut down.
sys.exit(f"{call} was captured, though it is said to block.")
