"""Each node's rule, and lowering, against torch's autograd. The graphs run as ordinary calls."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from array_api_compat import torch as compat

from xla_linalg_backends.fusion import graph as ir
from xla_linalg_backends.fusion.backend import TracingBackend
from xla_linalg_backends.fusion.derivative import vjp
from xla_linalg_backends.fusion.evaluate import evaluate
from xla_linalg_backends.fusion.lowering import lower
from xla_linalg_backends.torch import BACKEND

from ..support.families import gaussian

POINTS = [-2.5, -1, -0.3, 0, 0.3, 1, 2, math.inf, math.nan]
COMPLEX_POINTS = [0, 1, 0.3 + 0.4j, -2 + 0.1j, -2 - 0.1j, 0.1 + 3j, -0.5j]
WITHOUT_GRADIENT = ir.PREDICATES | {x for x in ir.UNARY | ir.BINARY if x.startswith("bitwise")}
REAL_ONLY = ir.names(
    "atan2 ceil copysign floor floor_divide hypot logaddexp maximum minimum nextafter remainder "
    "round trunc"
)


def backward_graph(function, tensors):
    on = TracingBackend(BACKEND, records=True)
    inputs = [
        ir.array_input(i, tuple(x.shape), BACKEND.dtype_name(x.dtype))
        for i, x in enumerate(tensors)
    ]
    graph = ir.Graph(tuple(inputs), (function(on.xp, *map(on.wrap, inputs)).node,))
    return lower(BACKEND, vjp(BACKEND, graph, range(len(inputs)), [0]))


def check(function, *arrays):
    """Where torch's gradient is NaN, a number will do too."""
    tensors = [torch.asarray(np.array(x), requires_grad=True) for x in arrays]
    y = function(compat, *tensors)
    g = torch.asarray(gaussian(tuple(y.shape), BACKEND.dtype_name(y.dtype), 9))
    expected = torch.autograd.grad(y, tensors, g, materialize_grads=True)
    with torch.no_grad():
        found = evaluate(BACKEND, backward_graph(function, tensors), [*tensors, g], "cpu")
    for ours, theirs in zip(found, expected, strict=True):
        known = ~theirs.isnan()
        assert known.any() or not known.numel()
        assert ours.shape == theirs.shape
        torch.testing.assert_close(ours[known], theirs[known])


@pytest.mark.parametrize("name", sorted(ir.UNARY - WITHOUT_GRADIENT))
def test_a_function_of_one_operand(name):
    def function(xp, x):
        return getattr(xp, name)(x)

    if name != "imag":
        check(function, POINTS[:-1] if name != "acosh" else POINTS[2:])
    if name not in REAL_ONLY:
        check(function, COMPLEX_POINTS)


@pytest.mark.parametrize("name", sorted(ir.BINARY - WITHOUT_GRADIENT - {"floor_divide"}))
def test_a_function_of_two_operands(name):
    def function(xp, x, y):
        return getattr(xp, name)(x, y)

    check(function, *zip(*product(POINTS, POINTS), strict=True))
    if name not in REAL_ONLY:
        check(function, *zip(*product(COMPLEX_POINTS, COMPLEX_POINTS), strict=True))


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "cumulative_sum", "cumulative_prod"])
@pytest.mark.parametrize("axis", [0, 1])
def test_ties_and_zeros_along_an_axis(name, axis):
    x = np.array([[2.0, 3, 3, 2], [2, 0, 5, -1], [0, 4, 0, -1], [3, 4, 1, 0]])
    for factor in (1,) if name in ("max", "min") else (1, 0.6 + 0.8j):
        check(lambda xp, x: getattr(xp, name)(x, axis=axis), x * factor)


MOVES = {
    "steps": lambda xp, x: x[:, 1::2, ::3],
    "flip": lambda xp, x: xp.flip(x[..., 1::2], axis=-1),
    "nothing": lambda xp, x: xp.concat([x[..., :0], x[..., 2:]], axis=-1),
    "overlapping": lambda xp, x: x[:, :3, 1:] * x[:, 1:, :-1] + x[:, :3, :1],
    "cycle": lambda xp, x: xp.permute_dims(x, (1, 2, 0)),
    "diagonal": lambda xp, x: xp.linalg.diagonal(x, offset=1),
    "join": lambda xp, x: xp.concat([x, x[:, :1] * 2, x], axis=1),
    "sort": lambda xp, x: xp.sort(xp.round(x) + x - x, axis=-1, descending=True),
    "repeats": lambda xp, x: xp.take(x, xp.arange(7) % 3, axis=1),
    "long gather": lambda xp, x: xp.take(x, xp.arange(70) % 3, axis=1),
    "casts": lambda xp, x: xp.astype(x, xp.complex128) * (1 + 2j),
    "clip": lambda xp, x: xp.clip(x, -0.5, 0.5),
}


@pytest.mark.parametrize("name", MOVES)
def test_moved_entries(name):
    x = gaussian((3, 4, 5), "float64", 0)
    check(MOVES[name], x)
    check(lambda xp, x, y: MOVES[name](xp, x) * y, x, gaussian((2, 6, 1, 1, 1), "float64", 1))


def test_a_shared_operand_is_summed_once_and_last():
    def function(xp, shared, x):
        wide = x[:, None] * xp.ones((4, 1, 1), dtype=x.dtype) * shared
        return xp.exp(shared.mT) @ x @ shared + shared[:1] + xp.sum(wide, axis=1)

    arrays = gaussian((3, 3), "float64", 0), gaussian((50, 3, 3), "float64", 1)
    check(function, *arrays)
    graph = backward_graph(function, [*map(torch.asarray, arrays)])
    sums = [x for x in graph.nodes() if x.kind == "reduce" and 0 in x.params[0]]
    assert sums == [*graph.outputs[0].operands]


def test_the_gradients_of_slices_are_joined_and_not_added():
    def function(xp, x):
        return math.prod(x[:, i] for i in range(20))

    nodes = backward_graph(function, [torch.zeros(7, 20)]).nodes()
    assert [x.name or x.kind for x in nodes if x.shape == (7, 20)] == ["input", "concat"]
