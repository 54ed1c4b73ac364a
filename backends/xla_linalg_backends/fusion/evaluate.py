"""Runs a graph through a library's ordinary calls, which the library can differentiate."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..core.backend import Backend
from ..core.types import Array
from .arrays import ARITHMETIC, COMPARISONS
from .graph import Graph, Node
from .loops import VIEWS

# These take a Python number on either side, which spares a GPU the launch that would store it.
_OPERATORS: dict[str, Callable[..., Array]] = {
    name: getattr(operator, f"__{short}__") for short, name in (ARITHMETIC | COMPARISONS).items()
}
MAY_SHARE_MEMORY = (*VIEWS, "real", "imag", "conj")  # with their operand, in a library


class Evaluator:
    """Takes an array for each input node and a number for each scalar one.

    Its results are in C order, and share no memory with the inputs or with each other.
    """

    def __init__(self, backend: Backend, graph: Graph, device: str) -> None:
        self._backend, self._graph, self._device = backend, graph, device
        nodes = graph.nodes()
        self._constants = {x: x.params[0] for x in nodes if x.kind == "constant"}
        steps = [x for x in nodes if x.kind not in ("input", "scalar", "constant")]
        last_use = {x: node for node in steps for x in node.operands if x not in graph.outputs}
        self._steps = [(y, {x for x in y.operands if last_use.get(x) is y}) for y in steps]
        self._shares = share_memory(graph.outputs)

    def __call__(self, *inputs: Any) -> list[Array]:
        backend, device = self._backend, self._device
        values = self._constants | dict(zip(self._graph.inputs, inputs, strict=True))
        with backend.scope(device):
            for node, last_used in self._steps:
                operands = [values[x] for x in node.operands]
                values[node] = evaluate_node(backend, node, operands, device)
                for x in last_used:
                    del values[x]
            outputs = [_as_array(backend, y, values[y], device) for y in self._graph.outputs]
            return [
                backend.finish(copy_of(y) if shares else y)
                for y, shares in zip(outputs, self._shares, strict=True)
            ]


def evaluate(backend: Backend, graph: Graph, values: Sequence[Any], device: str) -> list[Array]:
    return Evaluator(backend, graph, device)(*values)


def copy_of(x: Array) -> Array:
    return x.clone() if hasattr(x, "clone") else x.copy()


def share_memory(outputs: Sequence[Node]) -> list[bool]:
    """Say of each whether a library may make it a view of an input, or of an earlier one."""
    owners = [*map(_owner, outputs)]
    return [x.kind == "input" or x in owners[:i] for i, x in enumerate(owners)]


def _owner(node: Node) -> Node:
    while (node.name or node.kind) in MAY_SHARE_MEMORY:
        (node,) = node.operands
    return node


def evaluate_node(backend: Backend, node: Node, operands: Sequence[Any], device: str) -> Any:
    """Run one node within `backend.scope`. A call gives its `Outcome`, and reports no failure.

    The operand for a scalar or a constant node may be a Python number.
    """
    xp, name, params = backend.xp, node.name, node.params
    if name in _OPERATORS and node.kind == "elementwise" and not all(map(_is_number, operands)):
        if name == "pow" and _is_number(operands[0]) and operands[0] == 2 and "float" in node.dtype:
            return xp.exp2(operands[1])  # Unlike CUDA's `pow`, it is exact for whole numbers.
        return _OPERATORS[name](*operands)
    if node.kind == "result":
        return operands[0][0][params[0]]
    if node.kind == "codes":
        codes = operands[0][1]
        return _filled(backend, node, 0, device) if codes is None else codes
    arrays = [
        _as_array(backend, *pair, device) for pair in zip(node.operands, operands, strict=True)
    ]
    x = arrays[0] if arrays else None
    match node.kind:
        case "constant":
            return _filled(backend, node, params[0], device)
        case "arange":
            return xp.arange(*node.shape, dtype=xp.int64, **_placed(backend, device))
        case "elementwise" if name == "astype":
            return backend.convert(x, node.dtype)
        case "elementwise":
            return getattr(xp, name)(*arrays)
        case "reshape":
            return xp.reshape(x, node.shape)
        case "permute":
            return xp.permute_dims(x, *params)
        case "broadcast":
            return xp.broadcast_to(x, node.shape)
        case "slice":
            return _slice(xp, x, *params)
        case "concat":
            return xp.concat(arrays, axis=params[0])
        case "take" if backend.name == "torch":  # take_along_dim would wrap an index round.
            (axis,), indices = params, arrays[1].expand(node.shape)
            return (
                arrays[0]
                .expand(*node.shape[:axis], -1, *node.shape[axis + 1 :])
                .gather(axis, indices)
            )
        case "take":
            return xp.take_along_axis(x, arrays[1], axis=params[0])
        case "reduce":
            return _reduce(backend, name, x, *params)
        case "scan":
            return getattr(xp, f"cumulative_{name}")(x, axis=params[0], dtype=arrays[0].dtype)
        case "sort":
            return getattr(xp, name)(x, axis=params[0], descending=params[1], stable=True)
        case "detach":
            return backend.detach(x)
    runner = backend.recorder("") if backend.is_watched(arrays) else backend
    return runner.run(params[0], *arrays, options=params[1])


def _is_number(x: Any) -> bool:
    return type(x) in (bool, int, float, complex)


def _as_array(backend: Backend, node: Node, value: Any, device: str) -> Array:
    return _filled(backend, node, value, device) if _is_number(value) else value


def _filled(backend: Backend, node: Node, value: complex, device: str) -> Array:
    dtype, placed = backend.dtype(node.dtype), _placed(backend, device)
    if backend.name == "torch" and abs(value) > 6e4 and node.dtype in _NARROW:
        # It would refuse a number that overflows, where arithmetic rounds to inf.
        wide = backend.dtype("complex128" if isinstance(value, complex) else "float64")
        return backend.xp.full(node.shape, value, dtype=wide, **placed).to(dtype)
    return backend.xp.full(node.shape, value, dtype=dtype, **placed)


_NARROW = ("float16", "bfloat16", "float32", "complex64")


def _placed(backend: Backend, device: str) -> dict[str, str]:
    """The other libraries use the device of the scope."""
    return {"device": device} if backend.name == "torch" else {}


def _slice(xp: Any, x: Array, axis: int, kept: range) -> Array:
    if kept.step < 0:  # torch has no negative steps.
        return xp.flip(_slice(xp, x, axis, kept[::-1]), axis=axis)
    return x[(*[slice(None)] * axis, slice(kept.start, kept.stop, kept.step))]


def _reduce(backend: Backend, name: str, x: Array, axes: tuple[int, ...]) -> Array:
    xp = backend.xp
    if name == "sum":
        return backend.sum(x, axes, x.dtype)
    if name.startswith("arg"):
        x = backend.convert(x, "uint8") if x.dtype == xp.bool else x
        return getattr(xp, name)(x, axis=axes[0], keepdims=True)
    options = {"dtype": x.dtype} if name == "prod" else {}
    return getattr(xp, name)(x, axis=axes, keepdims=True, **options)
