"""NVRTC compiles generated kernels. It needs no GPU."""

import struct
from functools import partial

import numpy as np
import pytest

import xla_linalg
from xla_linalg_backends.cuda import compiler
from xla_linalg_backends.cuda.miscompilation import is_miscompiled
from xla_linalg_backends.cuda.source import Source

from ..fusion.comparison import generated_sources
from ..fusion.steps import STEPS
from ..fusion.test_kernels_elementwise import all_pairs, applied, one_hot, results_of_numpy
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


# VIMNMX.RELU R0, P5, P5, R0, 0x7, PT, and the same with no predicate, as ptxas 13.0 encodes them.
FAULTY, HARMLESS = (struct.pack("<QQ", 0x700007848, x) for x in (0x3DA1100, 0x3FE1100))


def test_a_miscompiled_kernel_is_compiled_again_without_optimisation(monkeypatch):
    outputs = {None: HARMLESS + FAULTY, 0: HARMLESS}
    monkeypatch.setattr(compiler, "_compile", lambda source, architecture, level: outputs[level])
    assert compiler.cubin(Source("clamp", ""), 90) == HARMLESS
    assert compiler.cubin(Source("clamp", ""), 89) == outputs[None]
    assert not is_miscompiled(HARMLESS, 90)


def test_generated_code_has_no_clamp_that_could_be_miscompiled():
    """Any version of ptxas merges a clamp at zero into that instruction, if not wrongly."""

    def both(counts, a):
        return (*one_hot(counts), xla_linalg.linalg.inv(a))

    arrays = np.zeros((70, 1), "int32"), np.zeros((70, 8, 8), "float32")
    (source,), _ = generated_sources(both, arrays)
    words = np.frombuffer(code := compiler.cubin(source, 90), "<u8", len(code) // 16 * 2)
    assert not ((words[::2] & 0x1FF == 0x48) & (words[1::2] & 0xFFFF == 0x1100)).any()
