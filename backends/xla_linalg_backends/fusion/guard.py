"""Builds the function that says whether a trace still holds, and fetches its inputs.

It runs in every call, so it is generated as straight-line Python.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any

Fetch = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...] | None]


def _same(a: Any, b: Any) -> bool:
    """`==` alone would take 1 for True, and one zero for the other."""
    return type(a) is type(b) and bool(a == b) and repr(a) == repr(b)


class Guard:
    """Its expressions start from `args`, `kwargs` and constants."""

    def __init__(self) -> None:
        self.lines: list[tuple[str, str]] = []  # each with the variable that it describes, if any
        self._constants: dict[str, Any] = {"same": _same}

    def constant(self, value: object) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def define(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        name = f"v{len(self.lines)}"
        self.lines.append((f"{name} = {expression}", ""))
        return name

    def require(self, condition: str, about: str = "") -> None:
        self.lines.append((f"if not ({condition}): return None", about))

    def require_value(self, expression: str, value: object, about: str = "") -> None:
        variable, constant = self.define(expression), self.constant(value)
        self.require(f"{variable} is {constant} or same({variable}, {constant})", about)

    def compile(self, fetched: Sequence[str] = (), ignored: Container[str] = ()) -> Fetch:
        """Return a function that gives the fetched values, or None if anything has changed.

        It skips what was required about the ignored variables.
        """
        lines = [line for line, about in self.lines if about not in ignored]
        body = "\n        ".join([*lines, f"return ({''.join(f'{x}, ' for x in fetched)})"])
        source = f"def fetch(args, kwargs):\n    try:\n        {body}\n    except Exception: pass"
        scope = dict(self._constants)
        exec(source, scope)
        fetch: Fetch = scope.pop("fetch")
        return fetch
