"""NVRTC compiles generated kernels. It needs no GPU."""

from functools import partial

import pytest

from ..fusion.comparison import generated_sources
from ..fusion.steps import STEPS
from ..fusion.test_kernels_elementwise import all_pairs, applied, results_of_numpy
from ..fusion.test_kernels_steps import benchmark_step
from .test_nvrtc import OLDEST, assert_compiles


@pytest.mark.usefixtures("local_memory_forbidden")
@pytest.mark.parametrize("name", ["kalman", "mvdr", "splat"])
def test_a_step_uses_no_local_memory(name):
    forward, backward = generated_sources(*benchmark_step(name))
    for source in forward + backward:
        assert_compiles(source, 90)


def test_a_block_kernel_within_a_step():
    step = STEPS["gauss_newton"]
    (source,), _ = generated_sources(step, step.arrays(), [1])
    assert "run_block_entry" in source.body
    assert_compiles(source, OLDEST)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float64", "complex64"])
def test_every_elementwise_function(dtype):
    pairs = all_pairs(dtype)
    (source,), _ = generated_sources(partial(applied, tuple(results_of_numpy(*pairs))), pairs)
    assert_compiles(source, 90)
