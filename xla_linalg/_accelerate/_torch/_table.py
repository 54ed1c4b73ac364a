"""torch's functions in terms of ours, with torch's argument names, shape rules and result types.

A call that does not fit a signature here, or that `require` refuses, goes to torch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from xla_linalg_backends.torch.routines import autocasts

from .._serving import NotThisTime, Ours, into, require
from ._graphs import GraphTarget

TARGET = GraphTarget()

result_types: Any = torch.return_types

_WITHOUT_OUT = ("det", "logdet", "pinverse", "einsum", "matrix_exp", "linalg.matrix_exp")
_UNSET_IS_COVERED = ("driver", "dtype")
# The newest torch keeps these functions only to raise an error.
REMOVED = [name for name in ("cholesky", "qr") if not hasattr(torch.ops.aten, name)]


def serves(*names: str, **options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Take "linalg.name", or an older name, which is both a function and a method of tensors."""

    def declare(translation: Callable[..., Any]) -> Callable[..., Any]:
        def with_out(
            takes_out: bool, ours: Ours, /, *args: Any, out: Any = None, **kwargs: Any
        ) -> Any:
            if out is None and not kwargs:
                return translation(ours, *args)
            given = {k: v for k, v in kwargs.items() if v is not None or k not in _UNSET_IS_COVERED}
            if out is None:
                return translation(ours, *args, **given)
            require(takes_out, "arguments that we do not take")
            _check_out(out, [*args, *given.values()])
            result = into(out, translation(ours, *args, **given))
            if isinstance(result, tuple):  # These have classes of their own.
                return getattr(result_types, f"{type(result).__name__}_out")(result)
            return result

        for name in (name for name in names if name not in REMOVED):
            owners = [torch.linalg] if name.startswith("linalg.") else [torch, Tensor]
            for owner in owners:
                takes_out = owner is not Tensor and name not in _WITHOUT_OUT
                TARGET.serves(owner, name.removeprefix("linalg."), **options)(
                    partial(with_out, takes_out)
                )
        return translation

    return declare


def _check_out(out: Any, arguments: list[Any]) -> None:
    places = [out] if isinstance(out, Tensor) else [*out]
    tensors = [x for x in (*places, *arguments) if isinstance(x, Tensor)]
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    require(not is_recorded, "torch refuses out with a gradient")
    if not all(x.layout is torch.strided and x.is_contiguous() for x in places):
        raise NotThisTime("out is not contiguous")


def serves_unary(function: Callable[..., Any], *names: str, result_type: Any = None) -> None:
    """Serve functions that take only a matrix, which torch names either `input` or `A`."""

    @serves(*names)
    def translation(ours: Ours, input: Tensor | None = None, *, A: Tensor | None = None) -> Any:
        result = ours(function, input if A is None else A)
        return result_type(result) if result_type else result


def is_vectors(a: Tensor, b: Tensor) -> bool:
    return b.ndim == 1 or b.shape == a.shape[:-1]


def is_matrix(b: object) -> bool:
    return isinstance(b, Tensor) and b.ndim >= 2


def require_full_precision(x: Tensor) -> None:
    """Under autocast, torch lowers the precision of the products within some functions."""
    if autocasts(x):
        raise NotThisTime("autocast is on")
