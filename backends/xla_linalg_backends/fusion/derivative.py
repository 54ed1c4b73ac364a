"""The reverse derivative of a graph, as another graph."""

from collections.abc import Sequence

from ..core.backend import Backend
from . import graph as ir
from .backpropagation import gradients
from .graph import Graph
from .matrix_functions import with_exact_rules
from .solves import with_columns_as_batch


def vjp(
    backend: Backend,
    graph: Graph,
    wanted: Sequence[int],
    used: Sequence[int],
    has_branches: bool = False,
) -> Graph:
    """Return the graph of the gradients of the inputs at the places `wanted`.

    It takes the graph's inputs, and then a gradient for the output at each of the places `used`.
    It computes again whatever it needs of the graph.
    """
    outputs = with_exact_rules(backend, [graph.outputs[place] for place in used])
    # Whether a matrix's gradient is all zeros would otherwise be a question about the whole batch.
    outputs = with_columns_as_batch(Graph(graph.inputs, tuple(outputs))).outputs
    first = len(graph.inputs)
    incoming = [ir.array_input(first + i, y.shape, y.dtype) for i, y in enumerate(outputs)]
    found = gradients(
        backend, outputs, incoming, [graph.inputs[place] for place in wanted], has_branches
    )
    return Graph((*graph.inputs, *incoming), found)
