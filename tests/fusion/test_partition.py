"""Random graphs that mix up their axes, divided among kernels.

Python stands in for most of the kernels: it runs each part's body on one problem after another.
That costs no compilation, so many graphs can be tried, and it can refuse parts at will.
"""

import math
from importlib import import_module

import numpy as np
import pytest

from xla_linalg_backends.core.ops.lu.solve import SOLVE
from xla_linalg_backends.core.ops.matmul import MATMUL
from xla_linalg_backends.cuda.fused import coverage
from xla_linalg_backends.fusion import graph as ir
from xla_linalg_backends.fusion.evaluate import Evaluator
from xla_linalg_backends.fusion.partition import partition
from xla_linalg_backends.fusion.program import Program
from xla_linalg_backends.fusion.schedule import Schedule
from xla_linalg_backends.fusion.strides import strided
from xla_linalg_backends.numpy import BACKEND

from ..support import targets

SHAPES = [(7, 3, 3), (70, 2, 2), (2, 5, 3, 3), (3, 34, 2), (6, 4), (2, 18, 1, 2, 2), (40,), (3, 3)]
MOST_ENTRIES = 3000


class Interpreter:
    name = "python"
    most_numbers = 96
    why_not = staticmethod(coverage.why_not)

    def __init__(self, most_nodes):
        self.most_nodes = most_nodes

    def emit(self, part):
        return "a test says so" if len(part.body.nodes()) > self.most_nodes else None

    def runner(self, backend, device, kernel, binding):
        part, rank = kernel.part, len(kernel.part.batch)
        body = Evaluator(backend, part.body, device)

        def cores(access, layout, array, offset=0):
            """Return a view with the batch axes first."""
            x = strided(access, layout, rank)
            strides = [array.itemsize * s for s in x.batch_strides + x.core_strides]
            data = (backend.pointer(array) + offset, False)
            fields = {"shape": part.batch + x.core, "strides": tuple(strides), "data": data}
            interface = {**array.__array_interface__, **fields}
            return np.asarray(type("View", (), {"__array_interface__": interface})())

        def run(values, with_codes):
            places = zip(part.inputs, binding.layouts, binding.arrays, binding.offsets, strict=True)
            inputs = [cores(x, layout, values[k], offset) for x, layout, k, offset in places]
            given = iter(binding.numbers)
            numbers = [
                values[next(given)] if x.kind == "scalar" else x.params[0] for x in part.scalars
            ]
            results = [np.zeros(y.node.shape, y.node.dtype) for y in part.outputs]
            pairs = zip(part.outputs, results, strict=True)
            outputs = [cores(y, backend.describe(array), array) for y, array in pairs]
            for index in np.ndindex(part.batch):
                pairs = zip(inputs, part.body.inputs, strict=False)
                found = body(*(np.reshape(x[index], node.shape) for x, node in pairs), *numbers)
                for access, y, value in zip(part.outputs, outputs, found, strict=True):
                    y[index] = np.reshape(value, y[index].shape) + (
                        y[index] if access.summed else 0
                    )
            return [*map(np.reshape, results, binding.shapes)], None

        return run


class RandomGraph:
    def __init__(self, seed, steps):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.values = [], []
        self.pool = [self.input(self.pick(SHAPES))]
        for _ in range(steps):
            x = self.pool[-1 - min(len(self.pool) - 1, self.rng.geometric(0.6) - 1)]
            y = self.pick(self.ALONG_AXES if x.ndim else [RandomGraph.scale])(self, x)
            if math.prod(y.shape) <= MOST_ENTRIES:
                self.pool.append(y)
        outputs = [self.pool[-1], *(self.pick(self.pool) for _ in range(self.rng.integers(3)))]
        self.graph = ir.Graph(tuple(self.inputs), tuple(outputs))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def input(self, shape):
        """Its array is dense, or has its axes in another order and gaps between its entries."""
        order = self.rng.permutation(len(shape))
        array = self.rng.standard_normal([*(shape[k] for k in order), 2])[..., 1]
        array = array.transpose(np.argsort(order))
        self.values.append(array.copy() if self.rng.random() < 0.7 else array)
        self.inputs.append(ir.array_input(len(self.inputs), shape, "float64"))
        return self.inputs[-1]

    def shared(self, shape):
        shape = shape[self.rng.integers(len(shape) + 1) * (self.rng.random() < 0.3) :]
        return tuple(extent if self.rng.random() < 0.7 else 1 for extent in shape)

    def scale(self, x):
        if self.rng.random() < 0.5:
            return ir.elementwise("multiply", x, ir.constant(0.7, x.dtype))
        self.values.append(-1.3)
        self.inputs.append(ir.scalar(len(self.inputs), x.dtype))
        return ir.elementwise("add", ir.elementwise("sin", x), self.inputs[-1])

    def combine(self, x):
        def broadcasts(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return all(m == n or 1 in (m, n) for m, n in pairs)

        known = self.pick([*filter(broadcasts, self.pool)])
        other = known if self.rng.random() < 0.6 else self.input(self.shared(x.shape))
        return ir.elementwise(self.pick(["subtract", "multiply"]), x, other)

    def pair(self, x):
        axis = self.axis(x)
        a, b = (ir.reshape(x, (*x.shape[:k], 1, *x.shape[k:])) for k in (axis, axis + 1))
        return ir.elementwise("subtract", a, ir.elementwise("cos", b))

    def reshape(self, x):
        axis = self.axis(x)
        size = math.prod(x.shape[axis : axis + 2])
        first = self.pick([k for k in range(1, size + 1) if size % k == 0])
        middle = self.pick([(size,), (first, size // first)])
        return ir.reshape(x, (*x.shape[:axis], *middle, *x.shape[axis + 2 :]))

    def permute(self, x):
        return ir.permute(x, tuple(self.rng.permutation(x.ndim).tolist()))

    def broadcast(self, x):
        return ir.broadcast(x, (2, *(extent + 2 * (extent == 1) for extent in x.shape)))

    def cut(self, x):
        axis = self.axis(x)
        kept = self.pick([np.s_[:1], np.s_[-2:], np.s_[::2], np.s_[::-1]])
        return ir.slice_axis(x, axis, range(x.shape[axis])[kept])

    def join(self, x):
        return ir.concat([x, self.scale(x)], self.axis(x))

    def add_up(self, x):
        return ir.reduce("sum", x, tuple({self.axis(x) for _ in range(self.rng.integers(1, 4))}))

    def order(self, x):
        axis = self.axis(x)
        places = ir.sort("argsort", self.input(x.shape), axis, False)
        return self.pick(
            [ir.reduce("max", x, (axis,)), ir.scan("sum", x, axis), ir.take(x, places, axis)]
        )

    def multiply(self, x):
        if x.ndim < 2:
            return self.pair(x)
        own = ir.permute(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
        other = self.input((*self.shared(x.shape[:-2]), x.shape[-1], 2))
        return ir.result(ir.call(MATMUL, self.pick([(x, own), (own, x), (x, other)])), 0)

    def solve(self, x):
        if x.ndim < 2:
            return self.pair(x)
        n = x.shape[-2]
        matrix = self.input((*self.shared(x.shape[:-2]), n, n))
        self.values[-1] += 3 * n * np.eye(n)
        return ir.result(ir.call(SOLVE, (matrix, x)), 0)

    ALONG_AXES = (scale, combine, combine, pair, reshape, reshape, permute, broadcast, cut, join)
    ALONG_AXES += (add_up, add_up, order, multiply, solve)

    def assert_gives(self, results):
        expected = Evaluator(BACKEND.without_kernels, self.graph, "cpu")(*self.values)
        for y, reference in zip(results, expected, strict=True):
            error = 1e-11 * max(1, abs(reference).max())
            np.testing.assert_allclose(y, reference, 0, error, err_msg=str(self.graph), strict=True)


@pytest.mark.parametrize("most_nodes", [4, 12, 1000])
def test_the_parts_compute_the_whole(most_nodes):
    for seed in range(most_nodes, most_nodes + 50):
        random, kernels = RandomGraph(seed, 9), Interpreter(most_nodes)
        steps = partition(random.graph, kernels)
        schedule = Schedule(BACKEND, random.graph, "cpu", kernels, steps)
        given = zip(random.inputs, random.values, strict=True)
        layouts = {x: BACKEND.describe(array) for x, array in given if x.kind == "input"}
        results, _ = schedule.runner(layouts)(random.values, False)
        random.assert_gives(results)
        arrays = [*results, *random.values]
        assert not any(
            np.shares_memory(y, x) for k, y in enumerate(results) for x in arrays[k + 1 :]
        )


@targets.only(["numpy-host-kernels", *targets.GPU_KERNELS])
@pytest.mark.parametrize("seed", range(4))
def test_so_do_generated_kernels(target, seed):
    random = RandomGraph(seed, 6)
    values = [
        x if isinstance(x, float) or not target.on_gpu else target.put(x) for x in random.values
    ]
    backend = import_module(f"xla_linalg_backends.{target.library}").BACKEND
    results = Program(backend, random.graph, "cuda:0" if target.on_gpu else "cpu")(*values)
    assert any(launch.source.entry == "xla_linalg_fused" for launch in target.launched)
    random.assert_gives([*map(target.get, results)])


@targets.only([name for name in targets.SIMD if name.startswith("numpy")])
def test_so_do_programs_on_the_cpu(target):
    for seed in range(40):
        random = RandomGraph(seed, 9)
        random.assert_gives(Program(BACKEND, random.graph, "cpu")(*random.values))
    assert sum(isinstance(x, targets.Pass) for x in target.launched) >= 40
