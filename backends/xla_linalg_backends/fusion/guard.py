"""Builds the function that says whether a trace still holds, and fetches its inputs.

It runs in every call, so it is generated as straight-line Python.
"""

from collections.abc import Callable, Sequence
from typing import Any

Fetch = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...] | None]


def _same(a: Any, b: Any) -> bool:
    """`==` alone would take 1 for True, and one zero for the other."""
    return type(a) is type(b) and bool(a == b) and repr(a) == repr(b)


class Guard:
    """Its expressions start from `args`, `kwargs` and constants."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._constants: dict[str, Any] = {"same": _same}

    def constant(self, value: object) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def define(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        self.lines.append(f"{(name := f'v{len(self.lines)}')} = {expression}")
        return name

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return None")

    def require_value(self, expression: str, value: object) -> None:
        variable, constant = self.define(expression), self.constant(value)
        self.require(f"{variable} is {constant} or same({variable}, {constant})")

    def compile(self, fetched: Sequence[str] = ()) -> Fetch:
        """Return a function that gives those expressions' values, or None if anything changed."""
        body = "\n        ".join([*self.lines, f"return ({''.join(f'{x}, ' for x in fetched)})"])
        source = f"def fetch(args, kwargs):\n    try:\n        {body}\n    except Exception: pass"
        scope = dict(self._constants)
        exec(source, scope)
        fetch: Fetch = scope.pop("fetch")
        return fetch
