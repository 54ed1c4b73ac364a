"""Takes a traced function's result apart, and builds one like it from a graph's outputs."""

import dataclasses
import enum
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import registry
from .arrays import Traced, TraceError
from .copies import object_like, tuple_like
from .graph import Node
from .recording import Recording
from .scalars import Scalar

Builder = Callable[[Sequence[Any], Sequence[Any]], Any]  # from the graph's inputs and outputs
Getter = Callable[[Any], Any]  # from a function's result to a part of it

_VALUES = (numbers.Number, np.generic, np.dtype, str, bytes, range, slice, enum.Enum, type(None))


class Results:
    def __init__(self, on: Recording, arguments: Sequence[Any], returned: Any) -> None:
        self._on, self._arguments = on, {id(x) for x in arguments}
        self.nodes: list[Node] = []
        self.getters: list[Getter] = []  # of each node's array
        self.build = self._builder(returned, lambda result: result)
        is_flat = type(returned) is tuple and all(type(y) is Traced for y in returned)
        if is_flat and len(returned) == len(self.nodes) and not on.checks:
            self.build = lambda inputs, outputs: tuple(outputs)

    def _builder(self, y: Any, get: Getter) -> Builder:
        if type(y) is Scalar and isinstance(y.value, np.generic):
            return self._builder(y.fixed(), get)
        if type(y) is Scalar:
            place = self._on.node(y, "complex128" if isinstance(y, complex) else "float64").params[
                0
            ]
            return lambda inputs, outputs: inputs[place]
        if isinstance(y, Traced) or self._on.is_array(y):
            return self._array(y, get)
        if isinstance(y, tuple | list):
            parts = [self._builder(x, _item(get, place)) for place, x in enumerate(y)]
            model = tuple_like(y, [0] * len(y))
            return lambda *graph: tuple_like(model, [build(*graph) for build in parts])
        if isinstance(y, dict):
            named = {key: self._builder(x, _item(get, key)) for key, x in y.items()}
            empty = y.copy()
            empty.clear()
            return lambda *graph: empty | {key: build(*graph) for key, build in named.items()}
        if dataclasses.is_dataclass(y) and not isinstance(y, type):
            build = self._builder(_attributes(y), lambda result: _attributes(get(result)))
            model = object_like(y)
            return lambda *graph: _filled(object_like(model), build(*graph))
        if isinstance(y, _VALUES) or type(y).__name__ in ("dtype", "device", "Device", "type"):
            return lambda inputs, outputs: y
        raise TraceError(
            f"it returns a {registry.class_name(y)}. Return arrays and numbers, alone or in "
            "tuples, lists, dicts or dataclasses."
        )

    def _array(self, y: Any, get: Getter) -> Builder:
        node = self._on.array(y).node
        if node.kind == "input" and id(y) in self._arguments:
            return lambda inputs, outputs: inputs[node.params[0]]
        place = len(self.nodes)
        self.nodes.append(node)
        self.getters.append(get)
        return lambda inputs, outputs: outputs[place]


def _item(get: Getter, key: Any) -> Getter:
    return lambda result: get(result)[key]


def _attributes(instance: Any) -> dict[str, Any]:
    fields = {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    return fields | getattr(instance, "__dict__", {})


def _filled(instance: Any, attributes: dict[str, Any]) -> Any:
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance
