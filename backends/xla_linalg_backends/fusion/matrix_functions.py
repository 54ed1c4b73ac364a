"""Finds V f(w) V^H in a graph, and gives it the derivative of funmh.

Through the vectors of eigh, that derivative cannot be known where values repeat. From the divided
differences of f, it can.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ..core.backend import Backend
from ..core.dtypes import complex_of, real_of
from ..core.ops.hermitian_functions.funmh import FUNMH_PRODUCT_WITH_SLOPES, table_of_slopes
from ..core.ops.lu.inverse import INV
from ..core.ops.spectral.eigh import EIGH
from ..core.types import Array
from . import graph as ir
from .backend import TracingBackend
from .backpropagation import gradients
from .graph import Node
from .simplification import reapplied

# Stands for the argument of a function of the eigenvalues, until `_applied` gives it a shape.
_POINTS = {dtype: ir.array_input(-1, (), dtype) for dtype in ("float32", "float64")}
_unused_labels = itertools.count(-2, -1)


def divided_differences(f: Callable[[Array], Array], w: Array, values: Array) -> Array:
    """The same as `torch.slopes.divided_differences`, for stand-ins."""
    on, halves = w.backend, w * 0.5
    points = on.xp.moveaxis(halves, -1, 0)[..., None] + halves
    middles = _slopes(on.target, lambda x: f(on.wrap(x)).node, points.node)
    return _table(w, values, on.xp.moveaxis(on.wrap(middles), 0, -2))


def _table(w: Array, values: Array, middles: Array) -> Array:
    xp = w.backend.xp
    ends, peak = xp.linalg.diagonal(middles), xp.max(xp.abs(w), axis=-1)
    table = table_of_slopes(xp, w, values, middles, ends, peak)
    return xp.where(xp.eye(w.shape[-1], dtype=xp.bool), 0, table)


def _slopes(backend: Backend, f: Callable[[Node], Node], points: Node) -> Node:
    variable = ir.array_input(next(_unused_labels), points.shape, points.dtype)
    values = f(variable)
    ones = ir.broadcast(ir.constant(1, values.dtype), values.shape)
    return ir.substitute(gradients(backend, [values], [ones], [variable]), {variable: points})[0]


class _Basis(NamedTuple):
    """The matrix X V f(w), or its transpose, perhaps with the conjugate of V."""

    eigh: Node
    f: Node  # elementwise in `_POINTS`, and in arrays whose last two extents are 1
    transposed: bool = False
    conjugated: bool = False
    x: Node | None = None  # None for the identity


def with_exact_rules(backend: Backend, roots: Sequence[Node]) -> tuple[Node, ...]:
    """Return the same values, to rounding, with each V f(w) V^H as the product of funmh."""
    bases: dict[Node, _Basis] = {}

    def exact(node: Node) -> Node:
        if found := _basis(node, bases):
            bases[node] = found
        if not (_factors(node) and all(x in bases for x in _factors(node))):
            return node
        left, right = (bases[x] for x in _factors(node))
        if left.eigh is not right.eigh or left.transposed or not right.transposed:
            return node
        if left.x and right.x:  # Such a quadratic form would lose digits by the new order.
            return node
        if left.conjugated == right.conjugated and _is_complex(left.eigh):
            return node
        on, f = TracingBackend(backend), _combined("multiply", left.f, right.f)
        product = _product(on, left.eigh, ir.real(f))
        if _is_complex(f):
            product = product + 1j * _product(on, left.eigh, ir.elementwise("imag", f))
        product = product.mT if left.conjugated else product
        product = on.wrap(left.x) @ product if left.x else product
        product = product @ on.wrap(right.x).mT if right.x else product
        return ir.broadcast(ir.astype(product.node, node.dtype), node.shape)

    return ir.rewrite(roots, exact)


def _product(on: TracingBackend, eigh: Node, f: Node) -> Array:
    w: Array = on.wrap(ir.result(eigh, 0))
    values = on.wrap(_applied(f, w[..., None, :].node))[..., 0, :]
    halves = on.xp.broadcast_to(w * 0.5, values.shape)
    points = halves[..., None, :] + halves[..., None]
    middles = on.wrap(_slopes(on.target, lambda x: _applied(f, x), points.node))
    operands = ir.result(eigh, 1), eigh.operands[0], values.node, _table(w, values, middles).node
    return on.wrap(ir.result(ir.call(FUNMH_PRODUCT_WITH_SLOPES, operands, (False,)), 0))


def _applied(f: Node, points: Node) -> Node:
    new = {_POINTS[points.dtype]: points}
    for node in ir.ordered([f]):
        if any(x in new for x in node.operands):
            new[node] = reapplied(node, [new.get(x, x) for x in node.operands])
    values = new.get(f, f)
    return ir.broadcast(values, ir.elementwise("add", values, points).shape)


# Recognising the factors


def _basis(node: Node, bases: Mapping[Node, _Basis]) -> _Basis | None:
    """Describe a node, given the descriptions of those before it."""
    if node.kind == "result" and node.operands[0].params[0] is EIGH:
        is_basis = node.params == (1,) and 0 not in node.shape
        return _Basis(node.operands[0], ir.constant(1, real_of(node.dtype))) if is_basis else None
    if node.kind == "result" and node.operands[0].params[0] is INV:
        found = bases.get(node.operands[0].operands[0])
        if not found or found.x:
            return None
        inverse = _combined("reciprocal", found.f)
        return _Basis(found.eigh, inverse, not found.transposed, not found.conjugated)
    operands = _factors(node) or node.operands
    for place, found in enumerate(map(bases.get, operands)):
        if not found or real_of(node.dtype) != real_of(found.eigh.dtype):
            continue
        other, f = operands[place - 1], None
        if _swaps_last_axes(node):
            return found._replace(transposed=not found.transposed)
        if node.name == "conj":
            f, x = _combined("conj", found.f), found.x and ir.elementwise("conj", found.x)
            return found._replace(f=f, x=x, conjugated=not found.conjugated)
        if node.name == "astype" or (
            node.kind == "broadcast" and other.shape[-2:] == node.shape[-2:]
        ):
            return found
        if node.name == "multiply" or (node.name == "divide" and place == 0):
            f = _function(other, found.eigh, -2 if found.transposed else -1)
        elif _factors(node) and found.transposed == place and (diagonal := _diagonal(other)):
            f = _function(diagonal, found.eigh, -1) or _function(diagonal, found.eigh, -2)
        elif _factors(node) and found.transposed != place and not found.x:
            return found._replace(x=ir.transposed(other) if found.transposed else other)
        if f:
            return found._replace(f=_combined(node.name or "multiply", found.f, f))
    return None


def _function(scales: Node, eigh: Node, axis: int) -> Node | None:
    """Return the f for which a matrix has f(w) along this one of its last two axes, if any."""
    w = ir.result(eigh, 0)

    @cache
    def of(node: Node, axis: int, rank: int) -> Node | None:
        batch, core = node.shape[:-rank], node.shape[-rank:]
        if math.prod(core) == 1:
            return ir.reshape(node, (*batch, 1, 1)) if node.shape else node
        if node is w:
            return _POINTS[w.dtype] if (axis, rank) == (-1, 1) else None
        if node.kind == "elementwise":
            operands = [f for x in node.operands if (f := of(x, axis, rank))]
            return reapplied(node, operands) if len(operands) == len(node.operands) else None
        x = node.operands[0] if node.operands else node
        if node.kind == "broadcast":
            return of(x, axis, rank)
        if _swaps_last_axes(node) and rank == 2:
            return of(x, -3 - axis, rank)
        is_vector = node.ndim >= -axis and node.shape[axis] == math.prod(core)
        if node.kind == "reshape" and is_vector and x.shape[: len(batch)] == batch:
            own = x.shape[len(batch) :]
            if node.shape[axis] in own:
                return of(x, own.index(node.shape[axis]) - len(own), len(own))
        return None

    return of(scales, axis, 2)


def _diagonal(node: Node) -> Node | None:
    """Return the array whose diagonal a matrix keeps, if it is zero elsewhere."""
    if node.name == "astype" and _is_complex(node):
        found = _diagonal(node.operands[0])
        return found and ir.astype(found, node.dtype)
    if node.name == "where" and _is_identity(node.operands[0]):
        return node.operands[1] if node.operands[2] is ir.constant(0, node.dtype) else None
    if node.name == "multiply":
        for mask, scales in (node.operands, node.operands[::-1]):
            if _is_identity(mask):
                return scales
    return None


def _is_identity(node: Node) -> bool:
    while node.name == "astype" or node.kind == "broadcast":
        (node,) = node.operands
    if node.name != "equal" or node.ndim != 2:
        return False
    places = ir.arange(node.shape[0])
    return {*node.operands} == {places, ir.reshape(places, (node.shape[0], 1))}


def _combined(name: str, *fs: Node) -> Node:
    """Apply an elementwise function. The result is real if the operands only seem complex."""
    dtype = real_of(fs[0].dtype)
    bare = [f.operands[0] if f.name == "astype" and _is_complex(f) else f for f in fs]
    dtype = complex_of(dtype) if any(map(_is_complex, bare)) else dtype
    return ir.elementwise(name, *(ir.astype(f, dtype) for f in bare))


def _factors(node: Node) -> tuple[Node, ...]:
    is_product = node.kind == "result" and node.operands[0].name == "matmul"
    return node.operands[0].operands if is_product else ()


def _swaps_last_axes(node: Node) -> bool:
    rank = node.ndim
    return node.kind == "permute" and node.params[0] == (*range(rank - 2), rank - 1, rank - 2)


def _is_complex(node: Node) -> bool:
    return node.dtype != real_of(node.dtype)
