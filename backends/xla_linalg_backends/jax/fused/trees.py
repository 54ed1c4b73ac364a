"""JAX's trees, and dataclasses that it has not been told about."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax


class Structure(NamedTuple):
    definition: Any
    # For each of its leaves that is a dataclass, its class and the structure of its fields.
    opened: tuple[tuple[int, type, "Structure"], ...]

    def filled(self, leaves: Iterator[Any]) -> Any:
        opened = {place: (kind, inner) for place, kind, inner in self.opened}
        if not opened:
            return self.definition.unflatten(
                [next(leaves) for _ in range(self.definition.num_leaves)]
            )
        parts = []
        for place in range(self.definition.num_leaves):
            if place in opened:
                kind, inner = opened[place]
                parts.append(object.__new__(kind))
                for name, value in inner.filled(leaves).items():
                    object.__setattr__(parts[-1], name, value)
            else:
                parts.append(next(leaves))
        return self.definition.unflatten(parts)


def flattened(tree: Any, only_frozen: bool) -> tuple[list[Any], Structure]:
    """A function may change an argument that is not frozen, so that must stay itself."""
    parts, definition = jax.tree.flatten(tree)
    leaves, opened = [], []
    for place, x in enumerate(parts):
        declared = getattr(type(x), "__dataclass_params__", None)
        if declared and (declared.frozen or not only_frozen):
            fields = {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
            own, inner = flattened(getattr(x, "__dict__", {}) | fields, only_frozen)
            leaves += own
            opened.append((place, type(x), inner))
        else:
            leaves.append(x)
    return leaves, Structure(definition, tuple(opened))
