"""Judges derivatives by central differences, in double precision."""

import jax
import numpy as np

from ..support.calls import outputs

_STEP = 1e-6


def loss_of(function):
    """Return a real function of all the results that have a derivative, for NumPy or JAX."""

    def loss(*arrays):
        xp, results = arrays[0].__array_namespace__(), outputs(function(*arrays))
        parts = (y.real + 0.5 * y.imag for y in results if y.dtype.kind in "fc")
        return sum(xp.sum(y * (1 + 0.25 * y)) for y in parts)

    return loss


def gradient_of(loss, count):
    return jax.grad(loss, tuple(range(count)))


def difference(function, arrays, directions):
    ahead, behind = (
        function(*(x + sign * _STEP * d for x, d in zip(arrays, directions, strict=True)))
        for sign in (1, -1)
    )
    return jax.tree.map(lambda a, b: (np.asarray(a) - np.asarray(b)) / (2 * _STEP), ahead, behind)


def along(cotangents, directions):
    """JAX's convention has no conjugate."""
    return sum((g * d).sum().real for g, d in zip(cotangents, directions, strict=True))


def assert_near(found, expected, tolerance=2e-7):
    pairs = zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True)
    for y, reference in pairs:
        assert y.shape == reference.shape
        bound = tolerance * max(1, np.abs(reference).max(initial=0))
        np.testing.assert_allclose(y, reference, rtol=0, atol=bound, equal_nan=False)
