"""What torch.compile meets in place of our planner, which it could not read.

It imports this module as it reads a call, so that no other user waits for the compiler's import.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import array_api_compat
import torch

from ..core.operation import DECLARED
from ..core.types import Array, Options
from . import BACKEND
from .operators import no_failures

_Result = TypeVar("_Result")


def are_tensors(arrays: Sequence[object]) -> bool:
    return all(isinstance(x, torch.Tensor) for x in arrays)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(key: str, arrays: Sequence[Array], options: Options, checked: bool) -> tuple[Array, ...]:
    """Return an operation's outputs, and unless `errstate` checks the call, its failure codes."""
    operation = DECLARED[key]
    recorder = BACKEND.recorder(operation.name if checked else "")
    plan = recorder.planner.plan(operation, arrays, _constant(options))
    outputs, codes = plan.run(arrays, operation.can_fail)
    if checked:
        return tuple(outputs)
    return *outputs, no_failures(plan) if codes is None else codes


def _constant(option: Any) -> Any:
    """Fix an option's value in the graph: with dynamic shapes, a number may come as a symbol."""
    if isinstance(option, tuple):
        return tuple(map(_constant, option))
    if isinstance(option, torch.SymInt):
        return int(option)
    return float(option) if isinstance(option, torch.SymFloat) else option


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def require_version(api_version: str) -> None:
    array_api_compat.array_namespace(torch.empty(0), api_version=api_version, use_compat=True)


@torch.compiler.disable(reason="xla_linalg compiles calls on torch tensors only")  # type: ignore[no-untyped-call, untyped-decorator]
def outside_the_graph(function: Callable[..., _Result], *args: Any, **kwargs: Any) -> _Result:
    return function(*args, **kwargs)
