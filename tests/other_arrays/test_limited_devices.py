"""Devices that have little more than the standard's functions, and no double precision."""

import array_api_strict as strict
import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from xla_linalg import linalg

from ..support import ratios, targets
from ..support.calls import CALLS, assert_close, directly, outputs
from ..support.families import well_conditioned


class LikeMps(TorchFunctionMode):
    """Makes CPU tensors say that they are on Apple's GPU, and refuses what that lacks."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        attribute = getattr(getattr(function, "__self__", None), "__name__", "")
        if attribute in ("is_cpu", "is_mps"):
            return attribute == "is_mps"
        if function.__name__ in ("frexp", "ldexp", "linalg_eig", "linalg_eigvals"):
            raise NotImplementedError(f"{function.__name__} is not implemented for this device")
        result = function(*args, **(kwargs or {}))
        if getattr(result, "dtype", None) in (torch.float64, torch.complex128):
            raise TypeError("this device has no double precision")
        return result


@pytest.fixture(params=["torch", "array_api_strict"])
def on_device(request, monkeypatch):
    """Return a method for `Call.on`."""

    def on_strict(function, *args, **kwargs):
        device = strict.Device("no_float64")
        moved = [strict.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in args]
        return tuple(np.from_dlpack(y, device="cpu") for y in outputs(function(*moved, **kwargs)))

    def on_torch(function, *args, **kwargs):
        moved = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in args]
        with targets.activated("torch-cpu-library", monkeypatch, None), LikeMps():
            assert not any(x.is_cpu for x in moved if isinstance(x, torch.Tensor))
            results = outputs(function(*moved, **kwargs))
        return tuple(y.numpy(force=True) for y in results)

    return on_torch if request.param == "torch" else on_strict


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_results_are_those_for_numpy(on_device, call):
    arrays = call.arrays((2,), 3, "complex64")
    result, expected = call.on(on_device, arrays), tuple(outputs(call.on(directly, arrays)))
    if call.name.startswith(("eig", "svd", "schur")):  # The order and the phases are free.
        result, expected = (tuple(np.sort(abs(y)) for y in ys) for ys in (result, expected))
    assert_close(result, expected)


@pytest.mark.parametrize("scale", [2.0**-120, 2.0**120])
def test_extreme_scales(on_device, scale):
    x = well_conditioned((2, 3, 3), "float32")
    for function in (linalg.eigvalsh, linalg.svdvals, linalg.matrix_norm):
        assert_close(on_device(function, x * scale)[0] / scale, function(x))
    assert_close(on_device(linalg.qr, x * scale)[1] / scale, linalg.qr(x).R)
    assert_close(on_device(linalg.det, x * np.float32([scale, 1, 1 / scale])), linalg.det(x))


@pytest.mark.parametrize("n", [4, 17])
def test_small_eigenvalues_keep_their_digits(on_device, n):
    units = np.logspace(-6, 0, n, dtype="float32")
    x = well_conditioned((2, n, n), "complex64")
    x[0] *= units * units[:, None]
    values, vectors = on_device(linalg.eigh, x)
    np.testing.assert_allclose(values, linalg.eigvalsh(x.astype(complex)), rtol=1e-4)
    ratios.assert_small(ratios.eigenpairs(x, values, vectors))
