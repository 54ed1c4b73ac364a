"""pinv and lstsq in one launch, and the GPU's routes for matrices that outgrow a kernel."""

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, explain, linalg

from .kernels.calls import KernelCall
from .support import families, ratios, targets
from .support.calls import assert_all_nan, assert_close
from .support.devices import CARDS
from .support.families import adjoint, eps, gaussian
from .test_accuracy_spectral import assert_svd

HOST = "numpy-host-kernels"


@targets.only([HOST, *targets.SIMD, *targets.GPU_KERNELS])
@pytest.mark.parametrize(
    ("dtype", "m", "n"), [("float32", 9, 7), ("complex64", 2, 3), ("complex128", 5, 20)]
)
def test_pinv_in_one_launch(target, dtype, m, n):
    a, labels = families.rectangular(m, n, dtype)
    a = np.concatenate([a, a[labels == "ones"] * np.finfo(dtype).max / 2])
    unit, scale = ratios.unit_scaled(a)
    s = np.linalg.svdvals(unit)
    clear = ~((s > 5e-4 * s[:, :1]) & (s < 2e-3 * s[:, :1])).any(axis=1)
    result = target.run(linalg.pinv, a, rtol=1e-3)
    assert len(target.launched) == 1
    expected = np.linalg.pinv(unit, rtol=1e-3)
    error = ratios.norm(result * scale[:, None, None] - expected)
    bound = max(m, n) * eps(dtype) * np.maximum(1, ratios.norm(expected) ** 2)
    ratios.assert_small((error / bound)[clear])


@targets.only([HOST, *targets.GPU_KERNELS])
@pytest.mark.parametrize(
    ("m", "n", "nrhs", "kernel"), [(20, 5, 3, "block"), (5, 20, 3, "block"), (13, 3, 2, "warp")]
)
def test_lstsq_in_one_launch_agrees_with_its_parts(target, m, n, nrhs, kernel):
    a, b = gaussian((5, m, n), "complex128"), gaussian((5, m, nrhs), "complex128", seed=1)
    a[1, :, 1], a[2], a[3, 1] = a[1, :, 0], 0, a[3, 0]
    fused = target.run(linalg.lstsq, a, b, rtol=1e-9)
    (launch,) = target.launched
    assert kernel in launch.source.entry
    assert_close(fused, target.run(linalg.lstsq, a, b, rtol=np.array(1e-9)))


@targets.only([HOST])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_too_little_shared_memory(target, monkeypatch, host_launcher, dtype):
    monkeypatch.setattr(host_launcher, "shared_bytes", 5000 if dtype == "float32" else 12_000)
    a = gaussian((2, 37, 34), dtype)
    assert_svd(target, a, None, full=True)
    h = a @ adjoint(a)
    values, vectors = target.run(linalg.eigh, h)
    ratios.assert_small(ratios.reconstruction(h, vectors * values[:, None], adjoint(vectors)))
    assert all(launch.scratch_bytes for launch in target.launched)


@targets.only([HOST])
def test_a_tall_matrix_with_too_little_shared_memory(target, monkeypatch, host_launcher):
    monkeypatch.setattr(host_launcher, "shared_bytes", 12_000)
    assert_svd(target, gaussian((2, 57, 34), "complex128"), None, full=True)
    assert all(launch.scratch_bytes for launch in target.launched)


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_the_largest_order_fits_the_least_shared_memory(name):
    (launch,) = KernelCall(
        name, "complex128", [(512, 512)], route="blocks", device=CARDS["T4"]
    ).launches()
    assert launch.shared_bytes <= 63 * 1024


@targets.only(["numpy-host-vendor"])
@pytest.mark.parametrize("shape", [(40, 3), (3, 40), (70, 66), (66, 70)])
@pytest.mark.parametrize("singular", [False, True])
def test_beyond_the_kernels(target, monkeypatch, shape, singular):
    """With their limit lowered, since the host takes minutes over the real one."""
    targets.lower_spectral_limit(monkeypatch, 35)
    a = gaussian((3, *shape), "complex64") * np.float32([1e-25, 1, 1e25])[:, None, None]
    a[1] = 1 if singular else a[1]
    explanation = explain(linalg.svd, a)
    assert ("cusolver:svd" if min(shape) > 35 else "host:svd") in explanation.route
    for full in (False, True):
        assert_svd(target, a, None, full)
    a[2, -1, 0] = np.inf
    with errstate("nan"):
        for y in (*target.run(linalg.svd, a), target.run(linalg.svdvals, a)):
            assert_all_nan(y[2])
            assert np.isfinite(y[:2]).all()
    with errstate("raise"), pytest.raises(LinAlgError, match=r"matrix \[2\] holds NaN"):
        target.run(linalg.svdvals, a)


@targets.only([HOST, *targets.GPU_KERNELS])
@pytest.mark.parametrize(("m", "n", "nrhs"), [(13, 3, 2), (20, 5, 3)])
def test_lstsq_at_the_top_of_the_range_and_with_a_repeated_matrix(target, m, n, nrhs):
    a = gaussian((m, n), "complex128") * np.geomspace(1e305, 1e298, n)
    b = gaussian((3, m, nrhs), "complex128", seed=1) * 1e305
    solution = target.run(linalg.lstsq, a, b).solution
    assert_close(solution, np.linalg.pinv(a / 1e305) @ (b / 1e305), ulps=1e4)
    assert target.run(linalg.lstsq, a, b[1]).solution.tobytes() == solution[1].tobytes()
