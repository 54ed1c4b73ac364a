"""Arrays as users have them give the results of clean copies."""

from types import SimpleNamespace

import numpy as np
import pytest

from xla_linalg import linalg

from .support import targets
from .support.calls import CALLS, assert_close, directly, is_left_to_others, outputs
from .support.families import gaussian, invertible


def fortran(target, x):
    return target.xp.permute_dims(target.put(x.T), tuple(reversed(range(x.ndim))))


def transposed(target, x):
    return target.put(x.mT).mT if x.ndim > 1 else target.put(x)


def sliced(target, x):
    inside = (slice(1, None, 2),) * x.ndim
    padded = np.full([2 * extent + 1 for extent in x.shape], np.nan, x.dtype)
    padded[inside] = x
    return target.put(padded)[inside]


def offset(target, x):
    return target.put(np.r_[np.nan, x.ravel()].astype(x.dtype))[1:].reshape(x.shape)


def expanded(target, x):
    return target.xp.broadcast_to(target.put(x[:1]), x.shape) if x.ndim > 2 else target.put(x)


def reversed_axes(target, x):
    backwards = (slice(None, None, -1),) * x.ndim
    return target.put(x[backwards])[backwards]


def misaligned(target, x):
    raw = target.put(np.frombuffer(b"\0" + x.tobytes(), np.uint8))
    return raw[1:].view(x.dtype).reshape(x.shape)


def record_field(target, x):
    records = np.zeros(x.shape, [("x", x.dtype), ("tag", "i2")])
    records["x"] = x
    return records["x"]


def byte_swapped(target, x):
    return x.astype(x.dtype.newbyteorder())


def read_only(target, x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def conj_bit(target, x):
    return target.put(x.conj()).conj()


def hermitian_transpose(target, x):
    return target.put(x.conj().mT).mH if x.ndim > 1 else conj_bit(target, x)


def neg_bit(target, x):
    return target.put(-1j * x.real).conj().imag


FACTORS = ("qr", "ormqr", "lu_solve", "cholesky_inverse")
COMMON = [fortran, transposed, sliced, offset, expanded]
VIEWS = {
    "numpy": [*COMMON, reversed_axes, misaligned, record_field, byte_swapped, read_only],
    "torch": [*COMMON, conj_bit, hermitian_transpose, neg_bit],
    "cupy": [*COMMON, reversed_axes, misaligned],
    "jax": COMMON,
}
SAME_LAUNCH_AS_NUMPY = [fortran, transposed, offset, expanded]


def every_view(not_on_the_host=()):
    cases = [
        targets.parameter(name, view)
        for name in targets.ALL + targets.VENDOR + targets.GRID
        for view in VIEWS[name.split("-")[0]]
        if name != "torch-host-kernels" or view not in SAME_LAUNCH_AS_NUMPY
        if "host" not in name or view not in not_on_the_host
    ]
    return pytest.mark.parametrize(("target", "view"), cases, indirect=["target"])


def assert_as_clean_copy(target, view, call, n, dtype):
    batch = (3, 2) if n > 32 and target.device == "host" else (3, 5)  # Each has a block to itself.
    views = [view(target, x) for x in call.arrays(batch, n, dtype)]
    copies = [np.array(target.get(x), order="C") for x in views]
    copies = [x.astype(x.dtype.newbyteorder("=")) for x in copies]
    result = call.on(target.call, views)
    expected = call.on(target.run, copies)
    for y, clean in zip(outputs(result), outputs(expected), strict=True):
        assert_close(y.astype(y.dtype.newbyteorder("=")), clean)
    for x, copy in zip(views, copies, strict=True):
        np.testing.assert_array_equal(target.get(x), copy)


# The views that remain read in the same orders, and each of these costs a build of every kernel.
@every_view(not_on_the_host=[fortran, transposed, offset, reversed_axes, conj_bit])
@targets.repeats(lambda target, **_: target in targets.VENDOR)  # It begins at larger sizes.
@targets.repeats(lambda target, **_: target in targets.JAX)  # Its views exist only in a program.
@pytest.mark.slow
def test_every_function(target, view):
    for call in CALLS:
        if not is_left_to_others(f"{target.library}-{target.device}-{target.route}", call):
            assert_as_clean_copy(target, view, call, 4, "complex64")


@targets.only(targets.JAX_KERNELS)
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_every_function_on_views_within_a_program(target, call):
    """XLA may give such an operand any layout. The functions take the views in turn."""
    import jax

    inside = SimpleNamespace(xp=target.xp, put=jax.lax.optimization_barrier)
    arrays = enumerate(call.arrays((3, 5), 4, "complex64"), CALLS.index(call))
    arrays = [(COMMON[k % len(COMMON)], x) for k, x in arrays]
    result = jax.jit(lambda: call.on(directly, [view(inside, x) for view, x in arrays]))()
    copies = [view(SimpleNamespace(xp=np, put=np.asarray), x) for view, x in arrays]
    assert_close(target.get(result), call.on(target.run, copies))


@every_view()
@pytest.mark.parametrize(("n", "dtype"), [(12, "float32"), (33, "complex128")])
def test_larger_matrices(target, view, n, dtype):
    for call in CALLS:
        if call.name in ("inv", "solve", "cholesky", "matmul") or (n > 32 and call.name in FACTORS):
            assert_as_clean_copy(target, view, call, n, dtype)


@targets.only(targets.KERNELS)
@pytest.mark.parametrize("view", COMMON)
def test_kernels_read_views_in_place(target, view):
    x = view(target, invertible((3, 5, 4, 4), "complex64"))
    target.call(linalg.inv, x)
    (launch,) = target.launched
    assert "Order::dense" not in launch.source.body


@pytest.mark.parametrize("function", [linalg.solve, linalg.matmul])
@pytest.mark.parametrize(
    ("a_batch", "b_shape"),
    [
        ((3,), (3, 3)),  # A matrix, although it could be read as three vectors.
        ((3,), (3,)),
        ((), (3,)),
        ((), (5, 3, 1)),
        ((2, 1), (5, 3, 2)),
        ((1, 4, 1), (2, 1, 3, 3, 1)),
        ((1,) * 7, (2, 3, 3)),
    ],
)
def test_batches_broadcast(target, function, a_batch, b_shape):
    a, b = invertible((*a_batch, 3, 3), "float64"), gaussian(b_shape, "float64")
    expected = np.asarray(getattr(np.linalg, function.__name__)(a, b))
    assert_close(target.run(function, a, b), expected)


@targets.only(targets.without_jax(targets.ALL))  # Its arrays cannot be written.
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_results_are_new_arrays(target, call):
    arrays = [target.put(x) for x in call.arrays((), 1, "float32")]
    originals = [target.get(x).copy() for x in arrays]
    result = call.on(directly, arrays)
    if call.name not in ("diagonal", "matrix_transpose"):
        for y in outputs(result):
            y *= 0
    for x, original in zip(arrays, originals, strict=True):
        np.testing.assert_array_equal(target.get(x), original)


def test_numpy_subclasses_are_read_as_plain_arrays(tmp_path):
    a = invertible((3, 3), "float64")
    np.save(tmp_path / "a.npy", a)
    for x in (np.load(tmp_path / "a.npy", mmap_mode="r"), a.view(np.matrix)):
        for function in (linalg.inv, linalg.pinv, linalg.svdvals):
            assert type(function(x)) is np.ndarray
            assert_close(function(x), function(a))
