"""Random programs, fused against unfused, in values and in gradients."""

import math

import pytest

from xla_linalg_backends.cuda.fused import launch
from xla_linalg_backends.cuda.tuning import fused as tuning

from ..support import targets
from .comparison import compare
from .programs import random_program

LANES = (None, 2, 4, 8, 16, 32)  # None leaves the choice to the generator.


def check(target, program):
    kernels, last_gradient = compare(target, program, program.arrays())
    second = target.sum_launches
    sums_a_gradient = program.has_shared_input and last_gradient.any()
    assert kernels == (1 + second * program.sums_batch, 1 + second * sums_a_gradient), str(program)


@targets.only(["torch-cpu-simd", "torch-host-kernels", "torch-cuda-kernels"])
@pytest.mark.parametrize("seed", range(6))
def test_values_and_gradients(target, monkeypatch, seed):
    monkeypatch.setattr(tuning, "FORCED_LANES", LANES[seed])
    check(target, random_program(seed, length=4))


@targets.only(["torch-cuda-kernels"])
@pytest.mark.parametrize("seed", range(6, 42))
def test_more_programs(target, monkeypatch, seed):
    monkeypatch.setattr(tuning, "FORCED_LANES", LANES[seed // 2 % 6] if seed % 2 else None)
    check(target, random_program(seed, length=4, largest=6))


@targets.only(["torch-cuda-kernels"])
@pytest.mark.parametrize("seed", range(42, 54))
def test_with_loops_that_stay_rolled(target, monkeypatch, seed):
    """These settings make small programs count as heavy."""
    settings = {"HEAVY_WORK": 0, "ROLLED_SHARE": math.inf, "LONG_VALUE": 2, "ROLLED_FROM_LANES": 2}
    for name, value in settings.items():
        monkeypatch.setattr(tuning, name, value)
    monkeypatch.setattr(launch, "_emitted", launch._emitted.__wrapped__)
    check(target, random_program(seed, length=4, largest=6))
