"""Tries to capture each call that `explain` says blocks. Prints it if that fails, as it must."""

import sys
from functools import partial

from xla_linalg import explain, linalg

from ..support.calls import CALLS, directly
from ..support.gpu import gpu_of
from ..support.targets import Target

target = Target(sys.argv[1], "cuda", has_kernels=True)
gpu = gpu_of(target)
for call in CALLS:
    arrays = [target.put(x) for x in call.arrays((20,), 4, "float32")]
    if not call.on(explain, arrays).blocks_host:
        continue
    call.on(directly, arrays)
    try:
        gpu.capture(partial(call.on, directly, arrays))
    except Exception:
        print(call)
    else:
        sys.exit(f"{call} was captured, though it is said to block.")
    # A refusal means something only while captures still work at all.
    linalg.det(arrays[0])
    gpu.capture(partial(linalg.det, arrays[0]))
