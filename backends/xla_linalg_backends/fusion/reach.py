"""Finds all that a function may have read, so that a trace is never used when it is stale.

The roots are the function and its arguments. As each piece of code starts to run, its globals and
closure join them, and the attributes that it names are followed in every object found so far.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Iterable
from itertools import pairwise
from types import (
    CodeType,
    FrameType,
)
from typing import Any

import numpy as np

from .. import registry
from ..core.backend import Backend
from .arrays import leaves
from .graph import names
from .libraries import FOLLOWED, is_library
from .references import References

_TORCH_DRAWS = names(
    "bernoulli bernoulli_ cauchy_ exponential_ geometric_ log_normal_ multinomial normal normal_ "
    "poisson rand rand_like randint randint_like randn randn_like random_ randperm uniform_ "
    "dropout _standard_gamma _sample_dirichlet binomial"
)
_TYPE_TESTS = names("is_cupy_array is_numpy_array is_torch_array")
_FILE_READERS = ("numpy.lib", "torch.serialization")


class Reach(References):
    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        placement: tuple[Backend, str] | None = None,
    ) -> None:
        super().__init__(*(placement or _placement(leaves((args, kwargs)))))
        self.tests_types = self.tests_identity = False
        self.history: list[tuple[CodeType, dict[str, Any]]] = []
        self.args = self._visit(args, "args", is_argument=True)
        self.kwargs = self._visit(kwargs, "kwargs", is_argument=True)
        self.function = self._visit(function, self.guard.constant(function))

    def start(self, code: CodeType, scope: dict[str, Any]) -> None:
        """Take in code that is about to run."""
        if code in self._started:
            return
        is_known, module = id(scope) in self._known_globals, scope.get("__name__")
        if not (is_known or code in self._waiting):
            return  # A library has called it for its own ends, as `print` calls a stream.
        self._started.add(code)
        self.history.append((code, scope))
        for function in self._waiting.pop(code, ()):
            self._enter(function)
        if is_library(module) or (
            str(module).startswith("torch") and code.co_name == "__getattr__"
        ):
            return
        instructions = [*dis.get_instructions(code)]
        if not str(module).startswith("torch"):
            self.tests_types |= not _TYPE_TESTS.isdisjoint(code.co_names)
            self.tests_identity |= any(
                (after.opname == "IS_OP" and before.opname != "LOAD_CONST")
                for before, after in pairwise(instructions)
            )
        strings = (x for x in code.co_consts if isinstance(x, str))
        parts = (part for x in strings for part in x.split(".") if part.isidentifier())
        self._add_names({code.co_name, *code.co_names, *parts})
        for step, name in dict.fromkeys(
            (x.opname, x.argval) for x in instructions if x.opcode in dis.hasname
        ):
            is_global = step in ("LOAD_GLOBAL", "LOAD_NAME")
            if is_global and name in scope:
                self._item(self._root(scope), name)
            elif is_global and name == "type" and {"Tensor", "float", "ndarray"} & {*code.co_names}:
                self.tests_types = True  # A copy of the globals gets a `type` that knows stand-ins.
                self._root(scope).items[name] = self._visit(type, "type")
            elif is_global:  # A builtin may be shadowed later.
                self.guard.require(f"{name!r} not in {self._root(scope).variable}")
            elif step == "IMPORT_NAME":
                self._imported(name, scope)

    def _imported(self, name: str, scope: dict[str, Any]) -> None:
        for full in (name, f"{scope.get('__package__')}.{name}".rstrip(".")):
            if module := sys.modules.get(full):
                self._visit(module, self.guard.constant(module))
                return
        if not is_library(name):
            self._refuse(f"it imports {name} as it runs")

    def call_builtin(self, function: Any, frame: FrameType) -> None:
        """Take in a call of a C function that is about to happen."""
        module = str(frame.f_globals.get("__name__"))
        if function.__name__ in _TORCH_DRAWS and "torch" in sys.modules:
            self._refuse(f"it draws random numbers with {function.__name__}")
        elif function in (open, input):
            if frame.f_code in self._started or module.startswith(_FILE_READERS):
                self._refuse("it opens a file or reads input")
        elif function in (getattr, hasattr, vars, globals):  # The name may be any.
            if module.startswith(FOLLOWED):
                owner = self._found.get(id(frame.f_locals.get("self")))
                if owner and frame.f_code.co_name != "__getattr__":
                    self._open_attributes(owner)
            elif frame.f_code in self._started and function is globals:
                self._refuse("it calls globals")
            elif module == "dataclasses" or (
                frame.f_code in self._started and not (is_library(module) or function is hasattr)
            ):
                self._add_names({"__dict__"})


def _placement(arguments: Iterable[Any]) -> tuple[Backend | None, str]:
    """Return the library and the device. A small array may come along from the host."""
    found = [
        (backend, backend.describe(x).device)
        for x in arguments
        if not isinstance(x, np.generic) and (backend := registry.find(type(x)))
    ]
    return max(found, key=lambda x: (x[1] != "cpu", x[0].name != "numpy"), default=(None, ""))
