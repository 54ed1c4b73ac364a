"""Arrays for traced functions, and their comparison with the plain ones."""

import numpy as np
import pytest

from xla_linalg import fuse

from ..support.calls import assert_close, outputs
from ..support.families import gaussian, well_conditioned

NUMPY, TORCH = "numpy-cpu-baseline", "torch-cpu-simd"

ARRAYS = {
    "a": gaussian((5, 3, 3), "float32", 0),
    "b": gaussian((5, 3, 2), "float32", 1),
    "v": gaussian((5, 3), "float32", 2),
    "w": gaussian((3,), "float64", 3),
    "h": well_conditioned((5, 3, 3), "float64", 4),
    "z": gaussian((5, 3, 3), "complex64", 5),
    "i": np.array([[0, 2, -1]] * 5),
}


def assert_same(target, function, arrays):
    results, expected = fuse(function)(*arrays), function(*arrays)
    for y, reference in zip(outputs(results), outputs(expected), strict=True):
        assert_close(target.get(y), target.get(reference))
    return results, expected


def assert_same_with_gradients(target, function):
    arrays = [target.put(x) for x in ARRAYS.values()]
    assert_same(target, function, arrays)
    if target.library != "torch":
        return
    torch = pytest.importorskip("torch")
    leaves = [x.requires_grad_() for x in arrays if x.dtype != torch.int64]
    for y, reference in zip(*assert_same(target, function, arrays), strict=True):
        assert y.requires_grad == reference.requires_grad
        if y.requires_grad:
            weights = target.put(gaussian(y.shape, target.get(y).dtype.name, 9))
            found, wanted = (
                torch.autograd.grad(x, leaves, weights, retain_graph=True, materialize_grads=True)
                for x in (y, reference)
            )
            for pair in zip(found, wanted, strict=True):
                assert_close(*(target.get(x).astype("complex64") for x in pair))
