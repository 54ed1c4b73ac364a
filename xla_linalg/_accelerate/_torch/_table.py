"""torch's functions in terms of ours, with torch's argument names, shape rules and result types.

A call that does not fit a signature here, or that `require` refuses, goes to torch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._serving import NotCovered, Ours

TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {}

theirs: Any = torch.linalg
result_types: Any = torch.return_types


def serves(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(translation: Callable[..., Any]) -> Callable[..., Any]:
        TRANSLATIONS.update(dict.fromkeys(functions, translation))
        return translation

    return register


def serves_unary(function: Callable[..., Any], *functions: Any, result_type: Any = None) -> None:
    """Serve functions that take only a matrix, which torch names either `input` or `A`."""

    @serves(*functions)
    def translation(ours: Ours, input: Tensor | None = None, *, A: Tensor | None = None) -> Any:
        result = ours(function, input if A is None else A)
        return result_type(result) if result_type else result


def older(name: str) -> list[Any]:
    """Return `torch.name` and `Tensor.name`. torch is retiring some of them."""
    return [getattr(owner, name) for owner in (torch, Tensor) if hasattr(owner, name)]


def require(covered: object) -> None:
    if not covered:
        raise NotCovered


def is_vectors(a: Tensor, b: Tensor) -> bool:
    return b.ndim == 1 or b.shape == a.shape[:-1]


def is_matrix(b: object) -> bool:
    return isinstance(b, Tensor) and b.ndim >= 2
