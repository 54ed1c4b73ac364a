"""The elementwise functions of generated kernels give NumPy's results, special values included."""

import numpy as np
import pytest
import scipy.special

import xla_linalg
from xla_linalg import fuse
from xla_linalg_backends.core.dtypes import INTEGERS
from xla_linalg_backends.fusion import graph

from ..support import targets
from ..support.families import DTYPES

TARGETS = ["numpy-host-kernels", *targets.GPU_KERNELS]
SIMD = [name for name in targets.SIMD if name.startswith("numpy")]
REALS = [-np.inf, -1e30, -7.5, -2, -1, -0.3, -0.0, 0.0, 1e-30, 0.5, 1, 2.5, 3, 40, np.inf, np.nan]
PARTS = [-30, -2, -0.6, -1e-9, 1e-20, 0.4, 1.5]
POINTS = {
    "b": [False, True],
    "i": [-128, -7, -2, -1, 0, 1, 2, 3, 6, 127],
    "u": [0, 1, 2, 3, 6, 200],
    "f": REALS,
    "c": [complex(x, y) for x in PARTS for y in PARTS],
}
ORDERED = {"greater", "greater_equal", "less", "less_equal", "maximum", "minimum"}


def results_of_numpy(x, y):
    """Return those of the functions that take this dtype without converting it."""
    kind, results = x.dtype.kind, {}
    for name in sorted(graph.UNARY | graph.BINARY):
        if kind == "c" and (name in ORDERED or name == "round"):
            continue
        if name.startswith("logical") != (kind == "b") and not name.startswith("bitwise"):
            continue
        try:
            with np.errstate(all="ignore"):
                z = getattr(np, name)(*operands(np, name, x, y))
        except TypeError:
            continue
        if z.dtype in (x.dtype, x.real.dtype, bool) and (kind in "fc" or name != "reciprocal"):
            results[name] = z
    if kind == "c":  # NumPy's adds 1 first, which loses a small number.
        results["log1p"] = scipy.special.log1p(x)
    return results


def operands(xp, name, x, y):
    if name in graph.UNARY:
        return (x,)
    return (x, y % 4) if name == "pow" and xp.isdtype(x.dtype, "integral") else (x, y)


def all_pairs(dtype):
    points = np.array(POINTS[np.dtype(dtype).kind], dtype)
    return [z.ravel() for z in np.meshgrid(points, points)]


def applied(names, x, y):
    xp = xla_linalg.namespace(x)
    return [getattr(xp, name)(*operands(xp, name, x, y)) for name in names]


def check(target, dtype):
    x, y = all_pairs(dtype)
    expected = results_of_numpy(x, y)
    found = fuse(applied)(tuple(expected), target.put(x), target.put(y))
    assert [launch.source.entry for launch in target.launched] == ["xla_linalg_fused"]
    for (name, reference), z in zip(expected.items(), map(target.get, found), strict=True):
        if reference.dtype.kind not in "fc":
            np.testing.assert_array_equal(z, reference, name, strict=True)
            continue
        limits = np.finfo(reference.dtype)
        # A complex power's error grows with its exponent.
        ulps = 8 * (100 if name == "pow" and x.dtype.kind == "c" else 1)
        known = np.isfinite(reference) | (x.dtype.kind != "c")
        np.testing.assert_allclose(
            z[known], reference[known], ulps * limits.eps, limits.tiny, err_msg=name, strict=True
        )
        if reference.dtype.kind == "f" and name not in ("maximum", "minimum"):
            zeros = reference == 0
            np.testing.assert_array_equal(np.signbit(z[zeros]), np.signbit(reference[zeros]), name)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "complex128"])
def test_every_function(target, dtype):
    check(target, dtype)


@targets.only(["cupy-cuda-kernels"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "float64", "complex64"])
def test_the_other_dtypes(target, dtype):
    check(target, dtype)


@targets.only(SIMD)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", *DTYPES])
def test_on_the_cpu(target, dtype):
    check(target, dtype)


def conversions(x, dtypes):
    xp = xla_linalg.namespace(x)
    return [xp.astype(x, getattr(xp, dtype)) for dtype in dtypes]


@targets.only(SIMD)
def test_conversions_on_the_cpu(target):
    dtypes = ("bool", *sorted(INTEGERS), *DTYPES)
    for dtype in dtypes[:-2]:
        x = (np.arange(-120, 120, 3) if "int" in dtype else np.arange(0, 120, 1.75)).astype(dtype)
        for y, kind in zip(fuse(conversions)(x, dtypes), dtypes, strict=True):
            np.testing.assert_array_equal(y, x.astype(kind), strict=True)
    assert len(target.launched) == len(dtypes) - 2


def one_hot(counts):
    xp = xla_linalg.namespace(counts)
    places = xp.arange(8, dtype=counts.dtype, device=counts.device)
    limits = xp.zeros_like(counts), xp.full_like(counts, 7)
    clipped = xp.clip(counts, 0, 7), xp.maximum(xp.minimum(counts, limits[1]), limits[0])
    return [xp.astype(x == places, xp.float32) for x in clipped]


def test_clipped_integers(target):
    """Some versions of ptxas miscompile the plain form of this."""
    counts = np.arange(-30, 40, dtype="int32")[:, None]
    for y in fuse(one_hot)(target.put(counts)):
        np.testing.assert_array_equal(target.get(y), np.eye(8)[counts[:, 0].clip(0, 7)])
    assert len(target.launched) == 1
