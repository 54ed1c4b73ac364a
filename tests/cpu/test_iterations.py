"""The QR iterations: matrices that stall them, neighbours that differ, and too few rounds."""

import ctypes
import shutil

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg
from xla_linalg_backends.cpu import extension

from ..support import families, ratios, targets
from ..support.calls import assert_all_nan, outputs
from ..support.families import DTYPES, adjoint, gaussian
from .builds import PACKAGE, build_baseline


def hard_bands(n, dtype):
    """Return bidiagonal matrices, which reach the iteration as they are, and their labels."""
    rng, count = np.random.default_rng(n), 20
    band = np.eye(n) + np.eye(n, k=1)
    random = gaussian((count, n, n), dtype) * band
    decades = rng.uniform(0, np.log10(families.extreme_scale(dtype)), (count, 1, 1))
    rising = 10.0 ** (-np.linspace(1, 0, n) * decades)
    kinds = {
        "rising": random * rising,
        "falling": random * rising[..., ::-1],
        "valley": random * np.maximum(rising, rising[..., ::-1]),
        "scattered": random * 10.0 ** (-rng.uniform(size=random.shape) * decades),
        "exact_zeros": rng.integers(0, 3, random.shape) * band,
        "no_diagonal": random * (1 - np.eye(n)),
        "near_identity": np.eye(n) + random * 10.0**-decades,
        "wilkinson": np.diag(abs(np.arange(n) - n // 2)) + np.eye(n, k=1) + 0 * random,
    }
    return np.concatenate(list(kinds.values())).astype(dtype), np.repeat(list(kinds), count)


@targets.only(targets.SIMD)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [2, 3, 6, 21])
def test_graded_and_degenerate_bands(target, dtype, n):
    a, labels = hard_bands(n, dtype)
    u, s, vh = target.run(linalg.svd, a)
    ratios.assert_small(ratios.reconstruction(a, ratios.wide(u) * s[:, None], vh), labels)
    h = a + adjoint(a)
    values, vectors = target.run(linalg.eigh, h)
    left = ratios.wide(vectors) * values[:, None]
    ratios.assert_small(ratios.reconstruction(h, left, adjoint(vectors)), labels)
    for q in (u, adjoint(vh), vectors):
        ratios.assert_small(ratios.orthonormality(q), labels)


@targets.only(targets.SIMD)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", [3, 16])
@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd, linalg.svdvals, linalg.qr])
def test_bits_do_not_depend_on_the_neighbours(target, dtype, n, function):
    a = np.concatenate([hard_bands(n, dtype)[0][::4], families.rectangular(n, n, dtype).matrices])
    a = a + adjoint(a) * (function is linalg.eigh)
    whole = outputs(target.run(function, a))
    order = np.random.default_rng(0).permutation(len(a))
    for part in (order, *order[:9]):
        for y, expected in zip(outputs(target.run(function, a[part])), whole, strict=True):
            assert y.tobytes() == expected[part].tobytes()


@targets.only(["numpy-cpu-baseline"])
def test_running_out_of_rounds_fails_that_matrix_alone(target, monkeypatch, impatient_library):
    """No known input needs all the rounds, so this build allows none."""
    monkeypatch.setattr(extension, "_library", lambda instruction_set: impatient_library)
    a = np.stack([np.diag([3, 1, 2]), np.diag([1, 2, 4]) + 1, np.eye(3)]).astype("float32")
    for function in (linalg.eigh, linalg.svd, linalg.eig):
        with errstate("nan"):
            for y in target.run(function, a):
                assert_all_nan(y[1])
                assert np.isfinite(y[::2]).all()
        with pytest.raises(LinAlgError, match=r"matrix \[1\] did not converge"):
            target.run(function, a)


@pytest.fixture
def impatient_library(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("*.so"))
    for header in (package / "kernels" / name for name in ("serial/band.hpp", "eig/schur.hpp")):
        header.write_text(header.read_text().replace("most_rounds = 30", "most_rounds = 0"))
    return ctypes.CDLL(build_baseline(tmp_path / "impatient.so", ["float32"], ["-O0"], package))
