"""From the graph of one problem to its steps."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...core.dtypes import INTEGERS, ITEM_BYTES, real_of
from ...core.plan.runners import run_composite
from ...core.types import Outcome
from ...fusion import graph as ir
from ...fusion.backend import TracingBackend
from ...fusion.evaluate import evaluate_node
from ...fusion.graph import Graph, Node
from ...fusion.loops import VIEWS, is_product
from ...fusion.lowering import lower
from ...fusion.simplification import value_of
from ...fusion.solves import cholesky_of, factored_matrix
from ...numpy import BACKEND as NUMPY
from . import along_axes, lu, refusals
from .contractions import Factor, contract
from .elementwise import apply, astype, constant_power, where
from .exponential import matrix_exp, matrix_exp_frechet
from .routines import routine_of, run_routine
from .steps import Steps, Value, chosen, joined, parts_of
from .substitution import with_cholesky_factor

_ALL = slice(None)
_SIGNS = ("negative", "conj")


def expand(graph: Graph) -> Steps:
    """Loads and stores number the arrays: first the graph's inputs, and then its outputs.

    Their words are the places of the numbers, in C order. A scalar takes two words of a call.
    """
    steps, arrays = Steps(), sum(x.kind == "input" for x in graph.inputs)

    def move(name: str, array: int, x: Value) -> None:
        count, sides = x.labels.size, ([x], []) if name == "load" else ([], [x])
        steps.write(
            name, real_of(x.dtype), count, *sides, arguments=(array,), words=np.arange(count)
        )

    def read(node: Node) -> Value:
        (label,), parts = node.params, parts_of(node.dtype)
        if node.kind == "input":
            move("load", label, x := steps.new(node.shape, node.dtype))
            return x
        is_whole = node.dtype in (*INTEGERS, "bool")
        x = steps.new((), "int64" if is_whole else ("float64", "complex128")[parts - 1])
        first = arrays + len(graph.outputs) + 2 * (label - arrays)
        steps.write("number", "float64", parts, [x], [], words=first + np.arange(parts))
        return astype(steps, x, node.dtype)

    with NUMPY.scope("cpu"):
        _Expansion(steps, graph, read, lambda place, y: move("store", arrays + place, y))
    return steps


def _inlined(steps: Steps, function: Callable[..., Outcome], *operands: Value) -> list[Value]:
    """Trace portable code, and return its results and then its codes."""
    on = TracingBackend(NUMPY, has_branches=True)
    inputs = tuple(ir.array_input(k, x.shape, x.dtype) for k, x in enumerate(operands))
    outputs, codes = run_composite(on, function, False, "cpu", (), [*map(on.wrap, inputs)], True)
    nodes = *(y.node for y in outputs), ir.constant(0, "int32") if codes is None else codes.node
    graph, results = lower(NUMPY, Graph(inputs, nodes), has_batch=False), dict[int, Value]()
    _Expansion(steps, graph, lambda x: operands[x.params[0]], results.__setitem__)
    return [results[place] for place in range(len(nodes))]


class _Expansion:
    """It reads each input just before its first use, and writes each output once that is there."""

    def __init__(
        self,
        steps: Steps,
        graph: Graph,
        read: Callable[[Node], Value],
        write: Callable[[int, Value], None],
    ) -> None:
        self.steps, self._read, nodes = steps, read, graph.nodes()
        self._uses = Counter([*graph.outputs, *(x for node in nodes for x in node.operands)])
        self._values: dict[Node, Value] = {}
        self._known: dict[Node, Any] = {}  # such as a triangle, which needs no input
        self._results: dict[Node, Sequence[Value]] = {}  # of each call, with the codes last
        self._terms: dict[Node, tuple[Factor, Factor]] = {}  # of each sum of products
        self._sums_of_products: set[Node] = set()  # additions that start such a sum
        self._factors: dict[Node, lu.Factors] = {}
        by_lu = [x for x in nodes if x.kind == "call" and routine_of(x) in lu.ROUTINES]
        self._triangular = {x: found for x in by_lu if (found := cholesky_of(x))}
        by_lu = [x for x in by_lu if x not in self._triangular]
        matrices = {x.operands[0] for x in by_lu}
        self._factored = {x: factored_matrix(x, matrices) for x in by_lu}
        for node in nodes:
            if node.name in refusals.OF_FUNCTION and node.dtype in INTEGERS:
                refusals.check(
                    steps, refusals.OF_FUNCTION[node.name], self._value(node.operands[1])
                )
            if node.kind == "call":
                self._results[node] = () if node.name == "matmul" else self._call(node)
            elif node.kind == "constant":
                self._known[node] = np.array(node.params[0]).astype(node.dtype)
            elif node.kind in ("input", "scalar"):
                pass
            elif all(map(self._is_known, node.operands)):
                operands = [self._known[x] for x in node.operands]
                self._known[node] = np.asarray(evaluate_node(NUMPY, node, operands, "cpu"))
            else:
                self._values[node] = self._compute(node)
            for place, output in enumerate(graph.outputs):
                if output is node:
                    write(place, self._value(node))

    def _is_known(self, node: Node) -> bool:
        return node in self._known

    def _value(self, node: Node) -> Value:
        if node not in self._values:
            self._values[node] = (
                self.steps.constant(self._known[node], node.dtype)
                if self._is_known(node)
                else self._read(node)
            )
        return self._values[node]

    def _compute(self, node: Node) -> Value:
        steps = self.steps
        if is_product(node):
            return self._product(node)
        if node.kind in ("result", "codes"):
            y = self._results[node.operands[0]][node.params[0] if node.kind == "result" else -1]
            return y.broadcast(node.shape)
        if node.kind == "elementwise":
            return self._elementwise(node).broadcast(node.shape)
        if node.kind == "reduce":
            return self._reduce(node).reshaped(node.shape)
        x = self._value(node.operands[0])
        if node.kind in VIEWS:
            return _viewed(x, node)
        axis = node.params[0]
        if node.kind == "concat":
            return joined([*map(self._value, node.operands)], axis)
        if node.kind == "take" and self._is_known(node.operands[1]):
            indices = self._known[node.operands[1]]
            return Value(np.take_along_axis(x.labels, indices[..., None], axis), x.dtype)
        x = x.swapped(axis)
        if node.kind == "take":
            places = along_axes.as_places(steps, self._value(node.operands[1]).swapped(axis), x)
            y = along_axes.taken(steps, x, places)
        elif node.kind == "scan":
            y = along_axes.scanned(steps, node.name, x)
        else:
            y, places = along_axes.in_order(steps, x, node.params[1])
            y = y if node.name == "sort" else astype(steps, places, "int64")
        return y.swapped(axis)

    def _elementwise(self, node: Node) -> Value:
        steps, name, first, last = self.steps, node.name, node.operands[0], node.operands[-1]
        if name == "where" and self._is_known(first):
            return chosen(self._known[first], *map(self._value, node.operands[1:]))
        if name in ("add", "subtract") and (y := self._accumulated(node)):
            self._sums_of_products.add(node)
            return y
        operands = [*map(self._value, node.operands)]
        if name == "pow" and node.dtype.startswith("float"):
            if first.kind == "constant" and first.params == (2,):
                return apply(steps, "exp2", operands[1])
            if last.kind == "constant" and (y := constant_power(steps, operands[0], *last.params)):
                return y
        if name == "where" and self._is_known(last) and first.shape != node.shape:
            # The constant is the exception, as a rule, and a branch needs that first.
            return where(steps, apply(steps, "logical_not", operands[0]), *operands[:0:-1])
        if name == "astype":
            return astype(steps, operands[0], node.dtype)
        return where(steps, *operands) if name == "where" else apply(steps, name, *operands)

    # Sums of products. Each is written as it comes, and dropped if a later one takes it over.

    def _factor(self, node: Node) -> Factor:
        """Look through the negations and conjugates, which a contraction does for nothing."""
        if self._is_known(node) or (node.kind not in VIEWS and node.name not in _SIGNS):
            return Factor(self._value(node))
        value, is_negated, is_conjugated = self._factor(node.operands[0])
        if node.kind in VIEWS:
            return Factor(_viewed(value, node), is_negated, is_conjugated)
        return Factor(
            value, is_negated != (node.name == "negative"), is_conjugated != (node.name == "conj")
        )

    def _contracted(self, node: Node, a: Factor, b: Factor) -> Value:
        if node.dtype in ITEM_BYTES:
            self._terms[node] = a, b
            return contract(self.steps, a, b)
        y = along_axes.reduced(self.steps, "sum", apply(self.steps, "multiply", a.value, b.value))
        return apply(self.steps, "negative", y) if a.is_negated != b.is_negated else y

    def _product(self, node: Node) -> Value:
        a, b = map(self._factor, node.operands[0].operands)
        rows, columns = a.value.at(..., None, _ALL), b.value.swapped().at(..., None, _ALL, _ALL)
        return self._contracted(node, a._replace(value=rows), b._replace(value=columns))

    def _reduce(self, node: Node) -> Value:
        (x,), (axes,) = node.operands, node.params
        order = [axis for axis in range(x.ndim) if axis not in axes] + [*axes]

        def in_terms(y: Value) -> Value:
            return y.reshaped(x.shape).permuted(order).reshaped((*node.shape, -1))

        if node.name == "any" and _is_test_for_nonzero(x):
            parts = in_terms(self._value(x.operands[0])).parts
            return along_axes.reduced(self.steps, "any", parts.reshaped((*node.shape, -1)))
        product = x.operands[0] if x.kind == "reshape" else x
        if node.name != "sum" or product.name not in ("multiply", "square"):
            return along_axes.reduced(self.steps, node.name, in_terms(self._value(x)))
        a, b = (self._factor(product.operands[k]) for k in (0, -1))
        a, b = (y._replace(value=in_terms(y.value.broadcast(product.shape))) for y in (a, b))
        return self._contracted(node, a, b)

    def _accumulated(self, node: Node) -> Value | None:
        """Start a sum of products from the number that it is added to."""
        for place in (1, 0) if node.name == "add" else (1,):
            x = node.operands[place]
            while x.kind == "reshape" and self._uses[x] == 1:
                (x,) = x.operands
            is_whole = math.prod(x.shape) == math.prod(node.shape)
            if x in self._terms and self._uses[x] == 1 and is_whole:
                a, b = self._terms[x]
                a = a._replace(is_negated=a.is_negated != (node.name == "subtract"))
                start = self._value(node.operands[1 - place]).broadcast(node.shape)
                return contract(self.steps, a, b, start.reshaped(x.shape)).reshaped(node.shape)
        return None

    def _call(self, node: Node) -> Sequence[Value]:
        (operation, options), routine = node.params, routine_of(node)
        inline = partial(_inlined, self.steps)
        if routine == "matrix_exp":
            return matrix_exp(self.steps, inline, self._value(node.operands[0]))
        if node.name == "matrix_exp_frechet":
            return matrix_exp_frechet(self.steps, inline, *map(self._value, node.operands))
        if not routine:  # One that a GPU has a routine for, and that lowering has left whole.
            operands = map(self._value, node.operands)
            return inline(lambda on, *xs: operation.portable(on, *xs, *options), *operands)
        if routine == "take_rows":
            x, rows = map(self._value, node.operands)
            places = along_axes.as_places(self.steps, rows.at(..., None, _ALL), x)
            y = along_axes.taken(self.steps, x.swapped(), places).swapped()
            return y, self.steps.constant(0, "int32")
        if node in self._triangular:
            (source, is_upper), operands = self._triangular[node], map(self._value, node.operands)
            return with_cholesky_factor(self.steps, self._results[source][-1], is_upper, *operands)
        if node not in self._factored:
            return run_routine(self.steps, node, [*map(self._value, node.operands)])
        matrix, transposes, conjugates = self._factored[node]
        if matrix not in self._factors:
            uses = {
                "transposed solve"
                if x.params[0].routine == "solve" and found[1]
                else x.params[0].routine
                for x, found in self._factored.items()
                if found[0] is matrix
            }
            is_sum = matrix.name == "add" and matrix not in self._sums_of_products
            terms = [self._value(x).broadcast(matrix.shape) for x in matrix.operands if is_sum]
            self._factors[matrix] = lu.Factors(self.steps, self._value(matrix), uses, terms)
        b = self._value(node.operands[1]) if routine == "solve" else None
        return self._factors[matrix].run(routine, b, transposes, conjugates)


def _is_test_for_nonzero(node: Node) -> bool:
    is_test = node.name == "astype" or (
        node.name == "not_equal" and value_of(node.operands[1]) == 0
    )
    return is_test and node.operands[0].dtype in ITEM_BYTES and node.operands[0].shape == node.shape


def _viewed(x: Value, view: Node) -> Value:
    match view.kind, view.params:
        case "reshape", _:
            return x.reshaped(view.shape)
        case "permute", (axes,):
            return x.permuted(axes)
        case "slice", (axis, kept):
            return Value(x.labels.take(kept, axis), x.dtype)
    return x.broadcast(view.shape)
