"""The entries `x[mask]`, whose number depends on values.

They can be traced only on their way back under the same mask, as in `y[mask] *= 2`. All entries
are then computed, and the mask chooses at the end.
"""

import operator
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any, NoReturn

from . import graph
from .arrays import ARITHMETIC, Traced, TraceError, users_line
from .graph import Node

BY_MASK = (
    "it selects by a mask, so the shape would depend on values. Keep the shape, as "
    "xp.where(mask, x, 0) does, or select outside the fused function."
)


def marks_for(x: Traced, mask: Traced) -> Node:
    """Return the mask of the leading axes, in a shape that broadcasts."""
    if mask.shape != x.shape[: mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit shape {x.shape}.")
    return graph.reshape(mask.node, (*mask.shape, *[1] * (x.ndim - mask.ndim)))


def select(x: Traced, mask: Traced) -> "Selection":
    error = TraceError(BY_MASK)
    error.pending_at = users_line()
    return Selection(_masked(marks_for(x, mask), x), mask.node, [error])


def _masked(marks: Node, x: Traced) -> Traced:
    """What is computed from the other entries may be NaN, and must not reach a gradient."""
    return x.backend.wrap(graph.where(marks, x.node, graph.constant(1, x.node.dtype)))


class Selection:
    def __init__(self, whole: Traced, mask: Node, errors: list[TraceError]) -> None:
        self._whole, self._mask, self._errors = whole, mask, errors

    def written_under(self, mask: Traced, ndim: int) -> Traced:
        """Return all entries, for a write to an array of this rank."""
        if mask.node is not self._mask or ndim != self._whole.ndim:
            self._refuse()
        for error in self._errors:
            error.pending_at = None
        return self._whole

    def _applied(self, function: Callable[..., Any], *operands: Any) -> "Selection":
        mask, rank = self._mask, self._whole.ndim
        marks = graph.reshape(mask, mask.shape + (1,) * (rank - mask.ndim))

        def whole(x: Any) -> Any:
            if isinstance(x, Selection):
                is_alike = x._mask is mask and x._whole.ndim == rank
                return x._whole if is_alike else self._refuse()
            if getattr(x, "ndim", 0) > rank - mask.ndim or isinstance(x, list | tuple):
                self._refuse()
            return x

        result = function(*map(whole, operands))
        # An operand that is shared would otherwise get a gradient from all entries. It is masked
        # only now, since that changes its rank, by which torch promotes.
        if shared := {x.node for x in operands if isinstance(x, Traced)}:
            step = result.node
            masked = [
                _masked(marks, result.backend.wrap(x)).node if _is_of(x, shared) else x
                for x in step.operands
            ]
            result = result.backend.wrap(graph.with_operands(step, masked))
        errors = [error for x in operands if isinstance(x, Selection) for error in x._errors]
        return Selection(result, mask, errors)

    def _operator(self, function: Callable[..., Any], *others: Any) -> "Selection":
        return self._applied(function, self, *others)

    def _reflected(self, function: Callable[..., Any], other: Any) -> "Selection":
        return self._applied(function, other, self)

    def _in_place(self, function: Callable[..., Any], other: Any) -> "Selection":
        new = self._applied(function, self, other)
        self._whole.backend.update(self._whole, new._whole)
        self._errors = new._errors
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in graph.UNARY - {"real", "imag"}:
            self._refuse()
        return partial(self._operator, operator.methodcaller(name))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        is_plain = method == "__call__" and not (kwargs or ufunc.signature)
        return self._applied(ufunc, *args) if is_plain else self._refuse()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if kwargs or function.__name__ not in graph.UNARY:
            raise TraceError(BY_MASK)
        return args[0]._operator(function)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(BY_MASK)

    __array__ = __array_function__ = __bool__ = __float__ = __len__ = __iter__ = _refuse
    __getitem__ = __setitem__ = __matmul__ = __rmatmul__ = __array_namespace__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __hash__ = object.__hash__


def _is_of(x: Node, shared: set[Node]) -> bool:
    return x in shared or (x.name == "astype" and x.operands[0] in shared)


for _short in ARITHMETIC.keys() - {"matmul"}:
    _function = getattr(operator, f"__{_short}__")
    setattr(Selection, f"__{_short}__", partialmethod(Selection._operator, _function))
    setattr(Selection, f"__r{_short}__", partialmethod(Selection._reflected, _function))
    setattr(Selection, f"__i{_short}__", partialmethod(Selection._in_place, _function))
for _function in (operator.neg, operator.abs, operator.invert):
    setattr(Selection, f"__{_function.__name__}__", partialmethod(Selection._operator, _function))
