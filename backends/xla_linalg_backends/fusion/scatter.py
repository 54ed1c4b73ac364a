"""Adds terms at given places, as the gradient of a gather does."""

import math

from ..core.backend import Backend
from ..core.dtypes import Domain
from ..core.operation import Composite, Output
from ..core.shapes import Problem
from ..core.types import Array, Outcome, Shape
from . import graph as ir
from .graph import Node
from .loops import LARGEST_MATRIX

_LARGEST_TABLE = 128  # entries, if a whole batch adds to it and a kernel sums the terms


def added_along(terms: Node, indices: Node, axis: int, shape: Shape, is_gradient: bool) -> Node:
    """Undo `take`: add each term, in an array of zeros, at the place that its index gives."""
    extent = shape[axis]
    is_small = terms.shape[axis] <= LARGEST_MATRIX or math.prod(shape) <= _LARGEST_TABLE
    if extent <= LARGEST_MATRIX and is_small:
        zero = ir.constant(0, terms.dtype)
        found = ir.where(hits(indices, axis, extent), with_new_axis(terms, axis), zero)
        total = ir.reduce("sum", found, (axis,))
        return ir.reshape(total, (*terms.shape[:axis], extent, *terms.shape[axis + 1 :]))
    flat = ir.constant(0, "int64")
    for own, size in enumerate(shape):
        flat = ir.elementwise("multiply", flat, ir.constant(size, "int64"))
        flat = ir.elementwise("add", flat, indices if own == axis else positions(shape, own))
    if axis and not is_gradient:  # An index beyond the end must not reach the next row.
        is_inside = ir.elementwise("less", indices, ir.constant(extent, "int64"))
        flat = ir.where(is_inside, flat, ir.constant(math.prod(shape), "int64"))
    added = ir.call(ADD_AT, (terms, ir.broadcast(flat, terms.shape)), (shape, is_gradient))
    return ir.result(added, 0)


def hits(indices: Node, axis: int, extent: int) -> Node:
    """Compare each index with each place, which get a new axis after that of the indices."""
    shape = (*indices.shape[:axis], extent, *indices.shape[axis + 1 :])
    return ir.elementwise("equal", with_new_axis(indices, axis), positions(shape, axis))


def with_new_axis(x: Node, axis: int) -> Node:
    return ir.reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))


def positions(shape: Shape, axis: int) -> Node:
    return ir.reshape(ir.arange(shape[axis]), (shape[axis], *[1] * (len(shape) - axis - 1)))


def _add_at(backend: Backend, terms: Array, at: Array, shape: Shape, is_gradient: bool) -> Outcome:
    """The places count in C order. In torch it adds as its own gradient or `index_add` would."""
    xp = backend.xp
    if backend.name != "torch":
        total = xp.zeros(math.prod(shape), dtype=terms.dtype)
        xp.add.at(total, at, terms)
    elif is_gradient:
        total = terms.new_zeros(math.prod(shape)).index_put_((at,), terms, accumulate=True)
    else:
        total = terms.new_zeros(math.prod(shape)).index_add_(0, at.ravel(), terms.ravel())
    return (xp.reshape(total, shape),), None


ADD_AT = Composite(
    "add_at",
    lambda shapes, options: Problem(options[0], {}),  # type: ignore[arg-type]
    _add_at,
    Domain.ANY,
    can_fail=False,
    promoted_operands=1,
    outputs=(Output(""),),
)
