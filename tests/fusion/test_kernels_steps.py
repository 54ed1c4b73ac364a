"""Whole steps are one generated kernel each way."""

from functools import partial

import pytest
import torch

import xla_linalg
from xla_linalg.cli._bench import _steps as benchmark
from xla_linalg_backends.cuda.tuning import fused as tuning

from ..support import targets
from ..support.families import gaussian
from .comparison import compare, generated_sources
from .steps import STEPS

TARGETS = ["torch-cpu-simd", "torch-host-kernels", "torch-cuda-kernels"]
WITH_A_SHARED_GRADIENT = ("kalman", "spatial_likelihood")
# The gradient of the hexahedron's shared slopes has its points as a batch, and so its own kernel.
BACKWARD_KERNELS = {"hexahedron": 2}
REPEATED = [("complex128", 3), ("float32", 8), ("complex64", 13), ("float32", 32)]


def on_its_namespace(function, *arrays):
    return function(xla_linalg.namespace(*arrays), *arrays)


def benchmark_step(name):
    step = benchmark.STEPS[name]
    arrays = step.inputs(benchmark.Draw(), 800 if name == "spatial_likelihood" else 37)
    return partial(on_its_namespace, step.function), arrays, step.trained


@pytest.mark.parametrize("name", benchmark.STEPS)
def test_the_benchmarks_steps(target, name):
    kernels, _ = compare(target, *benchmark_step(name))
    assert kernels == (1, 1 + (name in WITH_A_SHARED_GRADIENT) * target.sum_launches)


@targets.only(["torch-cuda-kernels"])
@pytest.mark.parametrize("lanes", [1, 2, 4, 8])
@pytest.mark.parametrize("name", benchmark.STEPS)
def test_the_benchmarks_steps_with_other_lanes(target, monkeypatch, name, lanes):
    monkeypatch.setattr(tuning, "FORCED_LANES", lanes)
    test_the_benchmarks_steps(target, name)


@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
@pytest.mark.parametrize("name", STEPS)
def test_steps_of_other_fields(target, name):
    step = STEPS[name]
    kernels, _ = compare(target, step, step.arrays())
    assert kernels == (1, BACKWARD_KERNELS.get(name, 1) + bool(step.shared) * target.sum_launches)


@pytest.mark.parametrize("name", STEPS)
def test_steps_of_other_fields_are_not_split(name):
    step = STEPS[name]
    passes = generated_sources(step, step.arrays(), range(len(step.cores)))
    assert all(x.entry.startswith(("xla_linalg_fused", "xla_linalg_batch_sum")) for x in passes[1])
    assert [*map(len, passes)] == [1, BACKWARD_KERNELS.get(name, 1) + bool(step.shared)]


def repeated_routines(a, b):
    """The second of each takes the result of the first."""
    linalg = xla_linalg.linalg
    root = linalg.sqrtmh(a @ a.mH + torch.eye(a.shape[-1], device=a.device))
    return (linalg.solve(linalg.expmh(root / 8), linalg.solve(root, b)),)


@pytest.mark.parametrize(
    ("target", "dtype", "n"),
    [
        targets.parameter("torch-host-kernels", "float32", 2),
        *targets.collected([targets.parameter("torch-cuda-kernels", *x) for x in REPEATED]),
    ],
    indirect=["target"],
)
def test_a_long_program_compiles_a_repeated_routine_once(target, monkeypatch, dtype, n):
    monkeypatch.setattr(tuning, "OUTLINED_FROM_LENGTH", 0)
    arrays = [gaussian((37, n, n), dtype, seed) for seed in range(2)]
    # On the host, a gradient by the first would take seconds to build.
    compare(target, repeated_routines, arrays, [1] if target.device == "host" else [0, 1])
    source = target.launched[0].source.body
    assert source.count("eigh(") + source.count("run_block_entry(") == 1
    assert source.count("= routine0(") >= 2
