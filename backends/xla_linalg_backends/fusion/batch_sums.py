"""Moves the arithmetic on a result's sums over the batch in front of them.

A loss such as `mean(a) + 0.1 * mean(b)` is then one sum. Any step after it would cost a launch.
"""

import math
from typing import NamedTuple

from ..core.dtypes import ITEM_BYTES
from ..core.ops.lu.factors import LARGEST_FUSED
from ..core.types import Axes
from . import graph as ir
from .graph import Node
from .simplification import reapplied

_MOST_STEPS = 256


class _Sum(NamedTuple):
    terms: Node
    axes: Axes


def with_sum_last(result: Node) -> Node:
    """Return a node of the same value, to rounding."""
    found = _as_sum(result, _MOST_STEPS) if max(result.shape, default=1) <= LARGEST_FUSED else None
    return ir.reshape(ir.reduce("sum", *found), result.shape) if found else result


def _as_sum(node: Node, steps: int) -> _Sum | None:
    """Return the sum that has a node's entries, if linear steps lead from such sums to it."""
    name, operands = node.name or node.kind, node.operands
    if node.dtype not in ITEM_BYTES or not steps:
        return None
    if node.kind == "reduce":
        return _Sum(operands[0], *node.params) if name == "sum" and _leads(node) else None
    if name == "reshape":
        return _as_sum(operands[0], steps - 1)
    if name not in ("add", "subtract", "multiply", "divide", "negative", "real"):
        return None
    places = [place for place, x in enumerate(operands) if not _is_number(x)]
    if any(operands[place].shape != node.shape for place in places):
        return None
    # Each of two sums gets half of the steps, which bounds the work on a graph that shares nodes.
    sums = [_as_sum(operands[place], (steps - 1) // len(places)) for place in places]
    if not (sums and sums[0] and sums[-1]):
        return None
    if len(sums) == 2:
        return _combined(name, sums[0], sums[-1]) if name in ("add", "subtract") else None
    if name == "divide" and places == [1]:
        return None
    (terms, axes), numbers = sums[0], [*operands]
    if name in ("add", "subtract"):
        count = ir.count(math.prod(terms.shape[axis] for axis in axes), node.dtype)
        numbers = [ir.elementwise("divide", x, count) for x in operands]
    numbers[places[0]] = terms
    return _Sum(reapplied(node, numbers), axes)


def _leads(total: Node) -> bool:
    """Say whether it sums the first axis that is longer than 1."""
    return math.prod(total.operands[0].shape[: total.params[0][0]]) == 1


def _is_number(node: Node) -> bool:
    return not node.shape and not any(x.shape for x in ir.ordered([node]))


def _pattern(total: _Sum) -> list[tuple[int, bool]]:
    """Return the extents other than 1, and whether each is summed."""
    return [(n, axis in total.axes) for axis, n in enumerate(total.terms.shape) if n != 1]


def _combined(name: str, first: _Sum, second: _Sum) -> _Sum | None:
    if first.terms.ndim > second.terms.ndim:
        first = _shortened(first, second.terms.ndim)
    else:
        second = _shortened(second, first.terms.ndim)
    if _pattern(first) != _pattern(second):
        return None
    other = ir.reshape(second.terms, first.terms.shape)
    return _Sum(ir.elementwise(name, first.terms, other), first.axes)


def _shortened(total: _Sum, rank: int) -> _Sum:
    """Finish the sum over the axes beyond a rank, if those are short and all of them are summed."""
    terms, last = total.terms, tuple(range(rank, total.terms.ndim))
    if any(terms.shape[k] > (LARGEST_FUSED if k in total.axes else 1) for k in last):
        return total
    terms = ir.reshape(ir.reduce("sum", terms, last), terms.shape[:rank])
    return _Sum(terms, tuple(axis for axis in total.axes if axis < rank))
