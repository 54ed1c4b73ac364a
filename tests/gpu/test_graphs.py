"""A call that does not block the host can be captured, and replayed on new data."""

import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

from xla_linalg import errstate, explain, linalg

from ..support import targets
from ..support.calls import CALLS, ON_SCHUR_FORMS, Call, directly, outputs
from ..support.families import well_conditioned
from ..support.processes import ENVIRONMENT, ROOT

BY_SVD = {"svd", "svdvals", "pinv", "matrix_rank", "lstsq", "polar", "nearest_rotation"}
BY_EIGH = {"eigh", "eigh_generalized", "sqrtmh", "logmh", "expmh", "powmh", "funmh"}
BY_EIGH |= {"eigvalsh", "eigvalsh_generalized"}


def may_block(call, n):
    by_order = (call.options or {}).get("ord") in ("nuc", 2) or str(call) == "cond"
    if call.name in ("eig", "eigvals", *ON_SCHUR_FORMS):
        return n > 128
    return n > 2048 and (call.name in BY_EIGH | BY_SVD or by_order)


def assert_replays(target, gpu, call, first):
    arrays = [target.put(x) for x in first]
    call.on(directly, arrays)
    replay, result = gpu.capture(lambda: call.on(directly, arrays))
    for scale in (0.7, 1.3):
        for x, values in zip(arrays, first, strict=True):
            x[...] = target.put(values * scale)
        if call.can_fail and scale > 1:
            arrays[0][-1, 0, 0] = np.nan
        replay()
        expected = call.on(target.call, arrays)
        for y, reference in zip(outputs(target.get(result)), outputs(expected), strict=True):
            np.testing.assert_array_equal(y, reference, strict=True)


@targets.only(targets.GPU + targets.GPU_VENDOR)
@pytest.mark.parametrize("call", CALLS, ids=str)
@pytest.mark.parametrize(
    ("count", "n", "dtype"), [(300, 4, "complex64"), (40, 32, "float32"), (20, 33, "float64")]
)
def test_what_is_said_not_to_block_replays(target, gpu, call, count, n, dtype):
    blocks = call.on(explain, map(target.put, call.arrays((count,), n, dtype))).blocks_host
    if target.has_kernels:
        assert not blocks
    if not blocks:
        assert_replays(target, gpu, call, call.arrays((count,), n, dtype))


@targets.only(targets.BLOCKS + targets.GPU_VENDOR + targets.GRID)
@pytest.mark.parametrize(("n", "dtype"), [(300, "complex64"), (512, "float32"), (2048, "float32")])
def test_large_matrices_replay(target, gpu, n, dtype):
    a = well_conditioned((1, n, n), dtype)
    for call in CALLS:
        operands = [
            a if kind in "ahfsdp" else Call("", kind).arrays((1,), n, dtype)[0]
            for kind in call.operands
        ]
        assert call.on(explain, map(target.put, operands)).blocks_host == may_block(call, n), call
        if not may_block(call, n):
            assert_replays(target, gpu, call, operands)


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize("call", [Call("eigh", "h"), Call("eigvalsh", "h")], ids=str)
@pytest.mark.parametrize(("count", "n"), [(3, 301), (2, 2048)])
def test_a_batch_of_large_eigenproblems_replays(target, gpu, call, count, n):
    assert_replays(target, gpu, call, call.arrays((count,), n, "float32"))


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize("function", [linalg.inv, linalg.eigvalsh, linalg.svdvals])
def test_a_call_that_recurs_becomes_a_graph_of_our_own(target, gpu, function, monkeypatch):
    from xla_linalg_backends.cuda.replays import Replay

    launch, streams = Replay.launch, []
    monkeypatch.setattr(Replay, "launch", lambda *given: streams.append(given[1]) or launch(*given))
    a = well_conditioned((2, 400, 400), "float32")
    expected = [target.run(function, x) for x in a]
    for stream in (nullcontext(), gpu.stream()):
        with stream:
            x = target.put(a[0])
            for k in range(24):
                x[...] = target.put(a[k % 2])
                np.testing.assert_array_equal(target.get(function(x)), expected[k % 2])
    assert len(set(streams)) == 2
    assert_replays(target, gpu, Call(function.__name__, "h"), [a[:1]])


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize(("name", "n"), [("eig", 129), ("svd", 2049), ("eigvalsh", 2049)])
def test_what_is_said_to_block_cannot_be_captured(target, name, n):
    """In a process of its own, since a failed capture may leave a library in any state."""
    command = [sys.executable, "-m", "tests.gpu.failed_captures", target.library, name, str(n)]
    result = subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize("dtype", ["float16", "int32"])
@pytest.mark.parametrize("n", [4, 40])
def test_other_dtypes_replay(target, gpu, dtype, n):
    x = target.put(np.eye(n, dtype=dtype))
    linalg.matrix_power(x, 3)
    replay, cube = gpu.capture(lambda: linalg.matrix_power(x, 3))
    x *= 2
    replay()
    np.testing.assert_array_equal(target.get(cube), 8 * np.eye(n, dtype=dtype), strict=True)


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize("mode", ["raise", "defer"])
def test_modes_that_wait_are_refused_during_capture(target, gpu, mode):
    x = target.put(np.eye(3))

    def step():
        with errstate(mode):
            inverse = linalg.inv_ex(x).result
            with pytest.raises(RuntimeError, match=f"inv: errstate.'{mode}'.*capture"):
                linalg.inv(x)
        return inverse

    linalg.inv_ex(x)
    replay, inverse = gpu.capture(step)
    replay()
    np.testing.assert_array_equal(target.get(inverse), np.eye(3))
