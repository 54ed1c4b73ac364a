"""Copies what a function reads, with stand-ins in the place of its arrays.

The user's own objects are never changed, since other threads may be using them. Only the objects
that lead to a replaced one are copied.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from .references import Found


class Copies:
    def __init__(
        self, roots: Sequence[Found], replacements: Mapping[Found, Any], arguments_only: bool
    ) -> None:
        self._made = dict(replacements)
        self._needed = _leading_to(replacements, roots)
        if arguments_only:
            self._needed = {x for x in self._needed if x.is_argument}
        self.originals: dict[int, Any] = {}  # of the copied dicts, by their copy's id

    def of(self, found: Found) -> Any:
        if found in self._made:
            return self._made[found]
        if found not in self._needed or isinstance(found.value, type | property):
            return found.value
        return self._made.setdefault(found, self._copy(found))

    def _part(self, found: Found, name: str) -> Any:
        part = found.attributes.get(name)
        return getattr(found.value, name) if part is None else self.of(part)

    def _copy(self, found: Found) -> Any:
        value, part = found.value, partial(self._part, found)
        if isinstance(value, FunctionType):
            if "__wrapped__" in found.attributes:
                return part("__wrapped__")
            parts = map(part, ("__globals__", "__name__", "__defaults__", "__closure__"))
            new: Any = FunctionType(value.__code__, *parts)
            new.__kwdefaults__, new.__dict__ = part("__kwdefaults__"), part("__dict__")
            return new
        if isinstance(value, MethodType):
            return MethodType(part("__func__"), part("__self__"))
        if isinstance(value, partial):
            return partial(part("func"), *part("args"), **part("keywords"))
        if isinstance(value, tuple):
            return tuple_like(value, [self.of(x) for x in found.items.values()])
        # The rest may lie on a cycle, so each is made before what it holds.
        if isinstance(value, CellType):
            new = self._made[found] = CellType()
            new.cell_contents = part("cell_contents")
            return new
        if isinstance(value, dict | list):
            new = copy.copy(value)
        else:
            new = ModuleType("") if isinstance(value, ModuleType) else object_like(value)
        self._made[found], self.originals[id(new)] = new, value
        for key, item in found.items.items():
            new[key] = self.of(item)
        self._fill(new, found)
        return new

    def _fill(self, new: Any, found: Found) -> None:
        for name, attribute in found.attributes.items():
            if name == "__dict__":
                vars(new).update(self.of(attribute))
            elif name != "__class__":
                object.__setattr__(new, name, self.of(attribute))
        kind = found.attributes.get("__class__")
        if kind is None or "__dict__" not in found.attributes:
            return
        # A subclass would run the user's hooks, so the instance takes its class's part.
        for name, attribute in kind.attributes.items():
            if attribute in self._needed and name not in vars(new):
                is_method = isinstance(inspect.getattr_static(kind.value, name), FunctionType)
                copied = self.of(attribute)
                vars(new)[name] = MethodType(copied, new) if is_method else copied


def tuple_like(model: Any, items: Sequence[Any]) -> Any:
    return model._make(items) if hasattr(model, "_make") else type(model)(items)


def object_like(model: Any) -> Any:
    """Return an empty instance, without running any code of its class."""
    kind: Any = type(model)
    return (object.__new__ if isinstance(kind.__new__, FunctionType) else kind.__new__)(kind)


def _leading_to(ends: Mapping[Found, Any], roots: Sequence[Found]) -> set[Found]:
    holders, pending = defaultdict(list), [*roots]
    while pending:
        holder = pending.pop()
        for held in (*holder.items.values(), *holder.attributes.values()):
            if held not in holders:
                pending.append(held)
            holders[held].append(holder)
    needed, pending = set(ends), [*ends]
    while pending:
        new = set(holders[pending.pop()]) - needed
        needed |= new
        pending += new
    return needed
