"""Compares a fused function with the plain one, in values and in gradients."""

import pytest
import torch

import xla_linalg

from ..kernels.calls import IdleLauncher
from ..support import targets
from ..support.devices import H100
from ..support.families import eps, gaussian
from .reference import without_kernels


def _run(function, tensors, trained, count=lambda: 0):
    """Return the results and the gradients, and the number of kernels that each took."""
    leaves, start = [tensors[place].requires_grad_() for place in trained], count()
    outputs = function(*tensors)
    middle = count()
    weights = [
        torch.asarray(gaussian(tuple(y.shape), "complex64", 7 + i), device=y.device)
        for i, y in enumerate(outputs)
    ]
    weights = [
        (g if y.is_complex() else g.real).to(y.dtype) for g, y in zip(weights, outputs, strict=True)
    ]
    gradients = torch.autograd.grad(outputs, leaves, weights, materialize_grads=True)
    return [y.numpy(force=True) for y in (*outputs, *gradients)], (middle - start, count() - middle)


def compare(target, function, arrays, trained=None):
    """Return the kernels of each pass, and the last gradient.

    Fused may be no further from the result in double precision than a few times unfused is. That
    is measured in single precision, and in units of rounding it holds for double too.
    """
    trained = range(len(arrays)) if trained is None else trained
    single, double = (
        [torch.tensor(x.astype(kinds[x.dtype.kind])) for x in arrays]
        for kinds in ({"f": "float32", "c": "complex64"}, {"f": "float64", "c": "complex128"})
    )
    with without_kernels():
        (rough, _), (exact, _) = (_run(function, tensors, trained) for tensors in (single, double))
    with xla_linalg.errstate("nan"):
        fused, placed = xla_linalg.fuse(function), [*map(target.put, arrays)]
        found, kernels = _run(fused, placed, trained, target.launched.__len__)
    plain = rough if arrays[0].dtype in ("float32", "complex64") else exact
    assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in plain]
    for y, unfused, reference in zip(found, rough, exact, strict=True):
        units = 8 * abs(unfused - reference).max() / eps(unfused.dtype)
        units += 100 * max(1, abs(reference).max())
        assert abs(y - reference).max() <= units * eps(y.dtype)
    return kernels, exact[-1]


def generated_sources(function, arrays, trained=()):
    """Return those of each pass on an H100. Nothing is built or run."""
    launcher = IdleLauncher()
    launcher.name, launcher.device = "idle", H100
    tensors = [torch.tensor(x, requires_grad=i in trained) for i, x in enumerate(arrays)]
    with (
        pytest.MonkeyPatch.context() as patch,
        targets.activated("torch-host-kernels", patch, launcher) as target,
        xla_linalg.errstate("nan"),
    ):
        y = xla_linalg.fuse(function)(*tensors)[0]
        count = len(target.launched)
        if trained:
            y.backward(torch.ones_like(y))
    sources = [launch.source for launch in target.launched]
    return sources[:count], sources[count:]
