"""Transforms that work on torch's arrays and on JAX's. A gradient follows torch's convention.

Each takes a function and returns one, which `Target.evaluate` can call with NumPy arrays.
"""

import jax
import numpy as np
import torch

from xla_linalg import namespace

from .families import adjoint, gaussian
from .targets import Target

_STEP = 1e-6


def library_of(x):
    return torch.func if torch.is_tensor(x) else jax


def _named(name):
    def transform(function, *options):
        return lambda *arrays: getattr(library_of(arrays[0]), name)(function, *options)(*arrays)

    transform.__name__ = name
    return transform


jacrev, jacfwd, hessian, vmap = map(_named, ("jacrev", "jacfwd", "hessian", "vmap"))


def grad(function, argnums=0):
    def gradient(*arrays):
        found = library_of(arrays[0]).grad(function, argnums)(*arrays)
        return found if torch.is_tensor(arrays[0]) else jax.tree.map(jax.numpy.conj, found)

    return gradient


def autograd(function, argnums=0):
    """In torch this takes a backward pass, which has other kernels than `grad`."""

    def gradient(*arrays):
        if not torch.is_tensor(arrays[0]):
            return grad(function, argnums)(*arrays)
        places = np.atleast_1d(argnums).tolist()
        arrays = [x.detach().requires_grad_(k in places) for k, x in enumerate(arrays)]
        found = torch.autograd.grad(function(*arrays), [arrays[k] for k in places])
        return found if isinstance(argnums, tuple) else found[0]

    return gradient


def jvp(function):
    """The result takes the operands and then their tangents, and returns only tangents."""

    def tangents(*arrays):
        count = len(arrays) // 2
        return library_of(arrays[0]).jvp(function, arrays[:count], arrays[count:])[1]

    return tangents


def pulled_back(function):
    """The result takes the operand and its result's gradient."""
    return autograd(lambda x, g: (function(x) * g.conj()).real.sum())


def together(*functions):
    """JAX compiles one program sooner than several."""
    return lambda *arrays: [function(*arrays) for function in functions]


def elementwise(name):
    def function(x):
        return getattr(namespace(x), name)(x)

    function.__name__ = name
    return function


exp, log, sin = map(elementwise, ("exp", "log", "sin"))


def like(x, values):
    """Return constants in the dtype of an array, and on its device."""
    return (
        torch.as_tensor(values).to(x)
        if torch.is_tensor(x)
        else jax.numpy.asarray(np.asarray(values, x.dtype))
    )


def double(x):
    return x.astype(np.result_type(x, float))


def trace(x):
    return (x * like(x, np.eye(x.shape[-1]))).sum((-2, -1))


def symmetrised(x):
    return (x + adjoint(x)) / 2


def as_hermitian(x):
    """Give a Hermitian operand a Hermitian gradient, which in JAX would lie in one triangle."""
    return x if torch.is_tensor(x) else symmetrised(x)


def torch_beside(target):
    """Return a target that can evaluate torch's own functions, and our references in general."""
    return target if target.library == "torch" else Target("torch", "cpu", "simd")


def assert_tangents_within(target, errors, bound):
    """At a repeated value, JAX cannot choose the basis that has a tangent, and may give NaN."""
    assert ((errors < bound) | np.isnan(errors) & (target.library == "jax")).all()


def assert_differentiable(target, function, *arrays, twice=False):
    """Compare both modes with finite differences, and forward over reverse too if `twice`."""
    if target.library == "torch":
        tensors = [target.put(x).requires_grad_() for x in arrays]
        assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True, fast_mode=True)
        if twice:
            check = torch.autograd.gradgradcheck
            assert check(function, tensors, check_fwd_over_rev=True, fast_mode=True)
        return

    def loss(*arrays):
        results = function(*arrays)
        results = results if isinstance(results, tuple) else [results]
        parts = (y.real + (y * 0.5j).real for y in results)
        return sum((y * (like(y, gaussian(y.shape, "float64", 9)) + y / 4)).sum() for y in parts)

    def derivatives(*both):
        points, directions = both[: len(arrays)], both[len(arrays) :]
        found = jax.jvp(gradient, points, directions) if twice else (gradient(*points), ())
        return jvp(loss)(*both), *found[0], *found[1]

    def difference(function):
        moved = ([x + h * d for x, d in zip(arrays, directions, strict=True)] for h in steps)
        ahead, behind = (torch_beside(target).evaluate(function, *xs) for xs in moved)
        return jax.tree.map(lambda a, b: (a - b) / (2 * _STEP), ahead, behind)

    gradient, steps = grad(loss, tuple(range(len(arrays)))), (_STEP, -_STEP)
    directions = [np.asarray(gaussian(x.shape, x.dtype, 5)) for x in arrays]
    change, *found = target.evaluate(derivatives, *arrays, *directions)
    along = sum(np.vdot(g, d).real for g, d in zip(found, directions, strict=False))
    np.testing.assert_allclose([change, along], difference(loss), rtol=1e-6, atol=1e-6)
    for y, expected in zip(
        found[len(arrays) :], difference(gradient) if twice else (), strict=True
    ):
        np.testing.assert_allclose(y, expected, atol=1e-6 * max(1, abs(expected).max()), rtol=0)
