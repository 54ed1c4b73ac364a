"""Runs operations on given kernels, as a lowering does, with no primitive of the adapter above."""

import jax
import numpy as np

from xla_linalg_backends.fusion import graph as ir
from xla_linalg_backends.fusion.backend import TracingBackend
from xla_linalg_backends.fusion.program import Program
from xla_linalg_backends.jax.executor import Executor
from xla_linalg_backends.numpy import BACKEND as NUMPY


class Beneath(Executor):
    def __init__(self, kernels):
        super().__init__("cpu")
        self._kernels = kernels

    def kernels(self, device):
        return self._kernels

    def jitted(self, operation, *options):
        return jax.jit(self.lowering()(lambda *xs: self.run(operation, *xs, options=options)))

    def fused(self, function):
        """`function` takes a tracing backend and arrays, and returns a list of arrays."""

        def run(*arrays):
            on = TracingBackend(self, "cpu")
            inputs = tuple(ir.array_input(k, x.shape, x.dtype.name) for k, x in enumerate(arrays))
            outputs = tuple(y.node for y in function(on, *map(on.wrap, inputs)))
            return Program(self, ir.Graph(inputs, outputs), "cpu")(*arrays)

        return jax.jit(self.lowering()(run))


def by_numpy(operation, arrays, *options):
    outputs, codes = NUMPY.run(operation, *arrays, options=options)
    return outputs, 0 if codes is None else codes


def assert_same(found, expected, tolerance=0):
    """Compare outputs and codes. The tolerance is relative to the largest entry."""
    for y, reference in zip(found[0], expected[0], strict=True):
        assert (y.shape, y.dtype) == (reference.shape, reference.dtype)
        bound = tolerance and tolerance * np.nanmax(np.abs(reference))
        np.testing.assert_allclose(y, reference, rtol=0, atol=bound)
    np.testing.assert_array_equal(0 if found[1] is None else found[1], expected[1])
