"""The battery for QR and its packed form."""

import numpy as np
import pytest

from xla_linalg import errstate, linalg

from .support import families, ratios, targets
from .support.boundaries import at_boundaries
from .support.families import DTYPES, adjoint, gaussian

TARGETS = targets.ARITHMETIC
RECTANGLES = [(1, 5), (7, 3), (12, 32), (32, 12), (33, 2), (40, 19), (19, 40), (300, 5), (2, 70)]


def assert_factors(a, labels, q, r):
    assert q.dtype == r.dtype == a.dtype
    assert (np.tril(r, -1) == 0).all()
    ratios.assert_small(ratios.orthonormality(q), labels)
    ratios.assert_small(ratios.reconstruction(a, q, r), labels)


@at_boundaries("qr")
def test_qr(target, dtype, n):
    a, labels = families.rectangular(n, n, dtype)
    assert_factors(a, labels, *target.run(linalg.qr, a))


@at_boundaries("qr", every_size=False, borrowed=True)
def test_geqrf_and_orgqr(target, dtype, n):
    a, labels = families.rectangular(n, n, dtype)
    packed, tau = target.run(linalg.geqrf, a)
    assert (np.diagonal(packed, 0, -2, -1).imag == 0).all()
    assert_factors(a, labels, ratios.unpacked_q(packed, tau).astype(dtype), np.triu(packed))
    assert_factors(a, labels, target.run(linalg.orgqr, packed, tau), np.triu(packed))


@targets.with_vendor
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), RECTANGLES)
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr_of_rectangles(target, dtype, m, n, mode):
    a, labels = families.rectangular(m, n, dtype)
    if m > 100 and mode == "complete":  # Q is large, and the kernels are slow on the host.
        a, labels = a[:3], labels[:3]
    q, r = target.run(linalg.qr, a, mode=mode)
    assert q.shape[1:] == (m, m if mode == "complete" else min(m, n))
    assert_factors(a, labels, q, r)


@targets.with_vendor
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("m", "n", "used", "k"),
    [(4, 4, 4, 1), (7, 3, 2, 140), (12, 20, 12, 3), (5, 5, 0, 2), (40, 35, 35, 70), (37, 50, 9, 1)],
)
@pytest.mark.parametrize(("left", "conjugated"), [(1, 0), (1, 1), (0, 0), (0, 1)])
@targets.repeats(lambda target, m, conjugated, **_: "host" in target and m < 7 and conjugated)
def test_ormqr(target, dtype, m, n, used, k, left, conjugated):
    packed, tau = target.run(linalg.geqrf, gaussian((3, m, n), dtype))
    tau = tau[:, :used].copy()
    q = ratios.unpacked_q(packed, tau)
    c = gaussian((3, m, k) if left else (3, k, m), dtype)
    result = target.run(linalg.ormqr, packed, tau, c, left=bool(left), adjoint=bool(conjugated))
    undone = q if conjugated else adjoint(q)
    assert (result.shape, result.dtype) == (c.shape, dtype)
    ratios.assert_small(ratios.reconstruction(c, *((undone, result) if left else (result, undone))))


@targets.with_vendor
@pytest.mark.parametrize(("m", "n", "used"), [(7, 3, 2), (5, 5, 0), (40, 35, 20), (34, 40, 0)])
def test_orgqr_of_fewer_reflectors(target, m, n, used):
    packed, tau = target.run(linalg.geqrf, gaussian((3, m, n), "complex64"))
    tau = tau[:, :used].copy()
    expected = ratios.unpacked_q(packed, tau)[..., :n]
    result = target.run(linalg.orgqr, packed, tau)
    ratios.assert_small(ratios.reconstruction(result, expected, np.eye(min(m, n))))


@targets.only(targets.KERNELS + targets.SIMD + targets.JAX_KERNELS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("m", [4, 40])
def test_columns_of_very_different_sizes_each_keep_their_digits(target, dtype, m):
    scales = np.array([families.extreme_scale(dtype) ** power for power in (1, -1, 0, -1)])
    a = gaussian((5, m, 4), dtype)
    q, r = target.run(linalg.qr, (a * scales).astype(dtype))
    assert_factors(a, None, q, (r / scales).astype(dtype))


@targets.only(["numpy-host-kernels", *targets.BLOCKS])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.slow
def test_a_panel_too_tall_for_shared_memory(target, dtype):
    m, n = 20_000 if target.on_gpu else 3500, 19 if dtype == "float32" else 3
    a = gaussian((2, m, n), dtype)
    assert_factors(a, None, *target.run(linalg.qr, a))
    lu, pivots = target.run(linalg.lu_factor, a)
    lower = np.tril(lu, -1) + np.eye(m, n)
    ratios.assert_small(
        ratios.reconstruction(ratios.exchanged(a, pivots), lower, np.triu(lu[:, :n]))
    )
    assert all(launch.scratch_bytes for launch in target.launched)


@targets.only(targets.VENDOR)
def test_cusolver_forms_a_tall_q_in_the_same_call(target):
    a = gaussian((3, 4100, 3), "float32") * np.float32([1e20, 1, 1e-20])
    a[1, -1, 1] = np.nan
    with errstate("nan"):
        q, r = target.run(linalg.qr, a)
    assert target.launched.count(targets.VENDOR_CALL) == 1
    assert np.isnan(q[1]).all()
    assert np.isnan(r[1]).all()
    assert_factors(a[::2], None, q[::2], r[::2])
