"""The handler for the CPU runs the extension's routes inside XLA programs."""

import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.experimental.serialize_executable import serialize

from xla_linalg_backends.core.ops.cholesky import CHOLESKY
from xla_linalg_backends.core.ops.lu.inverse import INV
from xla_linalg_backends.core.ops.lu.solve import SOLVE
from xla_linalg_backends.core.ops.spectral.eigh import EIGH, EIGVALSH
from xla_linalg_backends.cpu import extension
from xla_linalg_backends.jax import foreign
from xla_linalg_backends.jax.foreign import call, handlers
from xla_linalg_backends.jax.foreign.cpu import ForeignCpuKernels

from ..support.families import gaussian, well_conditioned
from ..support.processes import ENVIRONMENT
from .beneath import Beneath, assert_same, by_numpy

ELSEWHERE = """
import pickle, sys, jax, xla_linalg.jax
from jax.experimental.serialize_executable import deserialize_and_load
program, arrays = pickle.load(sys.stdin.buffer)
jax.config.update("jax_platforms", "cpu")
loaded = deserialize_and_load(*program, execution_devices=jax.devices()[:1])
results = jax.device_get(loaded(*arrays))
assert not {"torch", "cupy", "cuda"} & sys.modules.keys()

from tests.foreign.test_cpu import Beneath, foreign, of_every_kind
with jax.enable_x64(True):
    text = of_every_kind(Beneath(foreign.kernels("cpu"))).lower(*arrays).as_text()
pickle.dump((results, text), sys.stdout.buffer)
"""


@pytest.fixture
def backend():
    return Beneath(foreign.kernels("cpu"))


def _definite(shape, dtype="float32"):
    x = well_conditioned(shape, dtype, 0)
    return x @ x.mT.conj()


def _likelihood(on, a, b):
    (x,), _ = on.run(SOLVE, a, b)
    return [x, on.xp.sum(2.5 * x[..., 1:, :] * b[..., 1:, :])]


def of_every_kind(backend):
    fused, eigh = backend.fused(_likelihood), backend.jitted(EIGH)
    return jax.jit(lambda a, b, large: (fused(a, b), eigh(a), eigh(large)))


def _records(function, *arrays):
    text = function.lower(*arrays).as_text()
    return [part.split()[0] for part in text.split('record = "')[1:]]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_kernel_gives_the_bits_and_codes_that_it_gives_numpy(backend, dtype):
    x = _definite((3, 11, 4, 4), dtype)
    function = backend.jitted(CHOLESKY, False)
    assert _records(function, x) == ["job"]
    for _ in range(2):  # The second finds the codes of the first in XLA's memory.
        x[1, 2] *= -1
        assert_same(function(x), by_numpy(CHOLESKY, [x], False))


def test_subnormal_numbers_are_not_flushed(backend):
    x = _definite((5, 3, 3)) * np.float32(1e-40)
    found = backend.jitted(EIGVALSH)(x)
    assert np.asarray(found[0][0]).all()
    assert_same(found, by_numpy(EIGVALSH, [x]))


def test_a_shared_matrix_is_not_expanded(backend):
    a, b = well_conditioned((8, 8), "float32", 0), gaussian((500, 8, 1), "float32", 1)
    compiled = backend.jitted(SOLVE).lower(a, b).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= b.nbytes
    assert_same(compiled(a, b), by_numpy(SOLVE, [a, b]))


@pytest.mark.parametrize(("n", "records"), [(40, ["lapack", "job"]), (97, ["lapack"])])
def test_matrices_that_lapack_declines_are_solved_alone(backend, n, records):
    x = _definite((2, 1, n, n))
    function = backend.jitted(EIGVALSH)
    assert _records(function, x) == records
    assert_same(function(x), by_numpy(EIGVALSH, [x]), 1e-5)
    x[0, 0, 3, 2] = np.nan
    x[1] *= np.float32(1e30)
    assert_same(function(x), by_numpy(EIGVALSH, [x]), 1e-5)


def test_nothing_is_solved_twice_unless_lapack_declines(backend):
    text = backend.jitted(INV).lower(_definite((64, 64))).compile().as_text()
    assert text.count(handlers.CPU_TARGET) == 2
    assert text.partition("ENTRY")[2].count(handlers.CPU_TARGET) == 1


def test_a_declined_matrix_gets_its_own_part_of_a_broadcast_operand(backend):
    a, b = well_conditioned((2, 1, 64, 64), "float32", 0), gaussian((1, 64, 2), "float32", 1)
    a[0, 0, 5], a[1] = 0, a[1] * np.float32(1e-30)
    function = backend.jitted(SOLVE)
    assert _records(function, a, b) == ["lapack", "job"]
    assert_same(function(a, b), by_numpy(SOLVE, [a, b]), 1e-4)


def test_the_results_do_not_depend_on_the_threads(backend):
    a, b = well_conditioned((30000, 4, 4), "float32", 0), gaussian((30000, 4, 1), "float32", 1)
    large = _definite((9, 90, 90), "complex128")
    functions = backend.fused(_likelihood), backend.jitted(INV), backend.jitted(INV)
    results = []
    try:
        for threads in (1, 3):
            extension.library("foreign").configure(handlers.version().encode(), threads)
            calls = zip(functions, [(a, b), (a,), (large,)], strict=True)
            results.append(jax.device_get([function(*arrays) for function, arrays in calls]))
    finally:
        handlers.configure(extension.library("foreign"), {})
    jax.tree.map(np.testing.assert_array_equal, *results)
    assert _records(functions[0], a, b) + _records(functions[2], large)[:1] == ["program", "lapack"]
    x = np.linalg.solve(a.astype(float), b)
    np.testing.assert_allclose(results[0][0][1], (2.5 * x * b)[:, 1:].sum(), rtol=1e-4)


def test_another_process_runs_a_compiled_program_and_would_lower_the_same(backend):
    """With an address in a record, JAX's persistent cache would miss in each process."""
    arrays = _definite((900, 3, 3)), gaussian((900, 3, 1), "float32", 1), _definite((40, 40))
    function = of_every_kind(backend)
    assert {*_records(function, *arrays)} == {"program", "job", "lapack"}
    compiled = (lowered := function.lower(*arrays)).compile()
    sent, command = pickle.dumps((serialize(compiled), arrays)), [sys.executable, "-c", ELSEWHERE]
    results, text = pickle.loads(subprocess.check_output(command, input=sent, env=ENVIRONMENT))
    jax.tree.map(np.testing.assert_array_equal, results, compiled(*arrays))
    assert text == lowered.as_text()


def test_a_program_of_another_version_is_refused(backend, monkeypatch):
    monkeypatch.setattr(call, "version", lambda: "older")
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"another version \(older.*Compile it"):
        jax.block_until_ready(backend.jitted(INV)(_definite((2, 2))))


def test_a_program_for_instructions_that_cannot_run_here_is_refused(monkeypatch):
    own = foreign.kernels("cpu")
    monkeypatch.setitem(extension.VECTOR_BYTES, "avx1024", 128)
    monkeypatch.setattr("xla_linalg_backends.cpu.routing.library_is_faster", lambda *_: False)
    backend = Beneath(ForeignCpuKernels("avx1024", own.thread_limit, own.lapack))
    with pytest.raises(jax.errors.JaxRuntimeError, match="compiled for avx1024, which cannot run"):
        jax.block_until_ready(backend.jitted(INV)(_definite((2, 2))))


def test_an_array_that_jax_would_narrow_is_refused(backend):
    with jax.enable_x64(False), pytest.raises(TypeError, match="needs float64, but JAX gave"):
        backend.run(INV, np.eye(2))
