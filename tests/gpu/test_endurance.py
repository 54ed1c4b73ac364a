"""A long-running process neither leaks nor suffers from a failed allocation."""

import gc
import sys

import pytest

from xla_linalg import linalg
from xla_linalg_backends import registry

from ..support import ratios, targets
from ..support.families import invertible, well_conditioned

pytestmark = targets.only(targets.GPU_KERNELS)


@pytest.mark.parametrize("n", [4, 40])
def test_a_call_works_after_running_out_of_memory(target, gpu, n):
    a = invertible((2, n, n), "float32")
    x = target.put(a)
    many = x[target.xp.arange(2**17, device=x.device) % 2]
    with pytest.raises(gpu.out_of_memory):
        linalg.solve(many[:, None], many[None])  # at least a terabyte
    ratios.assert_small(ratios.inverse(a, target.call(linalg.inv, x)))


def test_100000_calls_over_changing_shapes_leave_memory_flat(target, gpu):
    x = target.xp.tile(target.put(well_conditioned((6, 4, 4), "float32")), (1100, 1, 1))
    plans = registry.find(type(x)).planner.plans

    def memory_after(counts):
        for count in counts:
            part = x[:count]
            for function in (linalg.inv, linalg.slogdet, linalg.cholesky, linalg.eigvalsh) * 4:
                function(part)
        assert len(target.launched) == 16 * len(counts)
        assert len(plans) <= 4096
        target.launched.clear()
        plans.clear()
        gc.collect()
        gpu.release_memory()  # CuPy's pool keeps Python objects for each size that it has seen.
        return sys.getallocatedblocks(), gpu.held_bytes()

    blocks, device_bytes = memory_after(range(1, 500))
    later_blocks, later_device_bytes = memory_after(range(1, 6251))
    assert later_device_bytes <= device_bytes
    assert later_blocks - blocks < 1000  # A leak of one object a plan would be 25,000.
