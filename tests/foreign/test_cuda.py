"""The handler for CUDA, on XLA's CPU platform, with driver.cpp for the driver and the runtime."""

import ctypes
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

from xla_linalg import fuse, linalg
from xla_linalg_backends.core.ops.cholesky import CHOLESKY
from xla_linalg_backends.core.ops.lu.factors import LU_FACTOR
from xla_linalg_backends.core.ops.lu.inverse import INV
from xla_linalg_backends.core.ops.lu.solve import SOLVE
from xla_linalg_backends.core.ops.spectral.eigh import EIGH, EIGVALSH
from xla_linalg_backends.cpu import extension
from xla_linalg_backends.cuda.routing import CudaKernels
from xla_linalg_backends.cuda.specs import block, grid
from xla_linalg_backends.cuda.tuning import grid_spectral
from xla_linalg_backends.jax.executor import executor
from xla_linalg_backends.jax.foreign import handlers, vendor
from xla_linalg_backends.jax.foreign.cuda import ForeignCudaKernels
from xla_linalg_backends.jax.foreign.launches import Gpu
from xla_linalg_backends.numpy import BACKEND as NUMPY

from ..support.families import gaussian, well_conditioned
from ..support.jax_targets import forget_routes
from ..support.targets import NO_VENDOR
from .beneath import Beneath, assert_same, by_numpy

TARGET = "xla_linalg_test_cuda"


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """A copy of the handlers has state of its own, so the real driver can be in use beside it."""
    folder, source = tmp_path_factory.mktemp("driver"), Path(__file__).with_name("driver.cpp")
    flags = "-std=c++17", "-shared", "-fPIC", "-fpermissive", "-w", f"-I{jax.ffi.include_dir()}"
    subprocess.run(["g++", *flags, source, "-ldl", "-o", folder / "driver.so"], check=True)
    library = ctypes.CDLL(folder / "driver.so")
    copy = ctypes.CDLL(shutil.copy(extension.path("foreign"), folder))
    handlers.configure(copy, {"cuda": folder / "driver.so"})
    address = ctypes.cast(copy.handle_cuda, ctypes.c_void_p).value
    ctypes.c_void_p.in_dll(library, "handler").value = address
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(library.handle), platform="cpu")
    return library


@pytest.fixture
def backend(driver, host_launcher, monkeypatch):
    """NumPy runs the same builds of the kernels, by the ordinary launcher."""
    monkeypatch.setattr(NUMPY, "kernels", lambda device: CudaKernels(host_launcher, NO_VENDOR))
    monkeypatch.setattr(NUMPY.planner, "plans", {})
    return _backend(host_launcher, lambda launch: os.fsencode(host_launcher.build(launch)))


def _backend(launcher, cubin):
    gpu = Gpu("host", launcher.device, lambda xs: {x.source: cubin(x) for x in xs}, TARGET)
    return Beneath(ForeignCudaKernels(launcher, vendor.JaxRoutines(), gpu))


def _variable(driver, name):
    return ctypes.c_int.in_dll(driver, name)


def _counting(driver, name, function, *arrays):
    before = _variable(driver, name).value
    results = jax.block_until_ready(function(*arrays))
    return results, _variable(driver, name).value - before


def _definite(shape):
    x = well_conditioned(shape, "float32", 0)
    return x @ x.mT


def test_xla_may_capture_the_handler(driver):
    driver.can_be_captured.restype = ctypes.c_bool
    assert driver.can_be_captured()


def test_a_register_kernel_gets_blocks_enough_for_its_warps(backend, driver):
    x = well_conditioned((1000, 3, 3), "float32", 0)
    x[7] = 0
    found, launches = _counting(driver, "launches", backend.jitted(INV), x)
    assert_same(found, by_numpy(INV, [x]))
    assert launches == 1
    assert [_variable(driver, name).value for name in ("last_blocks", "last_threads")] == [8, 128]


def test_a_kernel_is_loaded_once_for_each_context(backend, driver):
    function, loads = backend.jitted(INV), []
    jax.block_until_ready(function(well_conditioned((9, 3, 3), "float32", 0)))
    for device, count in ((0, 10), (1, 9), (1, 10), (0, 9)):
        _variable(driver, "device").value = device
        x = well_conditioned((count, 3, 3), "float32", 0)
        found, loaded = _counting(driver, "loads", function, x)
        assert_same(found, by_numpy(INV, [x]))
        loads.append(loaded)
    assert loads == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("operation", "n", "options"), [(CHOLESKY, 110, (False,)), (EIGH, 130, ())]
)
def test_a_block_kernel_gets_its_shared_memory_and_scratch(
    backend, operation, n, options, monkeypatch
):
    monkeypatch.setattr(grid_spectral, "is_faster", lambda *arguments: False)
    x = _definite((1, n, n))
    assert_same(backend.jitted(operation, *options)(x), by_numpy(operation, [x], *options))


def test_the_launches_of_the_grid_tier_are_one_call(backend, driver, monkeypatch):
    monkeypatch.setattr(grid, "is_faster", lambda *arguments: True)
    x, function = _definite((2, 130, 130)), backend.jitted(CHOLESKY, False)
    x[1, 100, 100] = -1
    assert function.lower(x).as_text().count(TARGET) == 1
    found, launches = _counting(driver, "launches", function, x)
    assert_same(found, by_numpy(CHOLESKY, [x], False))
    assert launches == 7  # Some kernels run twice, and the record holds their code once.


def test_blocks_that_wait_for_each_other_get_a_cooperative_launch(backend, driver, monkeypatch):
    monkeypatch.setattr(grid_spectral, "is_faster", lambda *arguments: True)
    monkeypatch.setattr(grid_spectral, "JACOBI_ORDERS", (32,))  # as test_grid_spectra.py builds it
    x = _definite((1, 35, 35))
    found, launches = _counting(driver, "cooperative_launches", backend.jitted(EIGVALSH), x)
    assert_same(found, by_numpy(EIGVALSH, [x]))
    assert launches == 1


def test_a_generated_kernel_and_its_second_pass_are_one_call(backend, driver):
    def function(on, a, b):
        (x,), _ = on.run(SOLVE, a, b)
        return [x, on.xp.sum(-2.5 * x * b)]

    a, b = well_conditioned((200, 2, 2), "float32", 0), gaussian((201, 2, 1), "float32", 1)
    fused = backend.fused(lambda on, a, b: function(on, a, b[1:]))
    assert fused.lower(a, b).as_text().count(TARGET) == 1
    (x, total), launches = _counting(driver, "launches", fused, a, b)
    assert launches == 2
    expected = np.linalg.solve(a.astype(float), b[1:])
    np.testing.assert_allclose(x, expected, atol=1e-5 * abs(expected).max())
    np.testing.assert_allclose(total, (-2.5 * expected * b[1:]).sum(), rtol=1e-4)


@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap], ids=["batched", "mapped"])
def test_a_short_batch_takes_the_kernels_of_a_long_one(host_launcher, monkeypatch, transform):
    def sources(count):
        found, fused = [], transform(fuse(lambda a, b: linalg.det(a * b).mean()))
        kernels = _backend(host_launcher, lambda x: found.append(x.source) or b"").kernels("cpu")
        monkeypatch.setattr(executor("cpu"), "kernels", lambda device: kernels)
        forget_routes()
        x = np.ones((count, 2, 2), "float32")
        with jax.default_device("cpu"):
            jax.jit(jax.value_and_grad(lambda a, b: fused(a, b).sum())).lower(x, x)
        forget_routes()
        return found

    assert sources(1) == sources(37) != []


def test_our_kernel_repairs_in_place_what_the_vendor_spoils(backend, monkeypatch):
    x = _definite((3, 40, 40))
    x[2, 5, 4] = np.nan
    expected, factors = by_numpy(LU_FACTOR, [x]), backend.without_kernels.factors

    def spoiling(routine, *arguments, **options):
        lu, pivots = routine(*arguments, **options)
        return lu.at[0].set(np.inf), pivots

    monkeypatch.setattr(factors, "lu_factor", partial(spoiling, factors.lu_factor))
    monkeypatch.setattr(block, "vendor_is_faster", lambda *arguments: True)
    lowered = backend.jitted(LU_FACTOR).lower(x)
    assert "output_operand_aliases" in lowered.as_text()
    (lu, _), codes = lowered.compile()(x)
    assert_same(([lu], codes), (expected[0][:1], expected[1]), 1e-4)


def test_an_error_of_the_driver_is_named(driver, host_launcher):
    function = _backend(host_launcher, lambda launch: b"/for/another/architecture").jitted(INV)
    with pytest.raises(jax.errors.JaxRuntimeError, match="NO_BINARY_FOR_GPU in cuModuleLoadData"):
        jax.block_until_ready(function(np.eye(3, dtype="float32")))
