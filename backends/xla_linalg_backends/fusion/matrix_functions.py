"""Finds V f(w) V^H in a graph, and gives it the derivative of funmh.

Through the vectors of eigh, that derivative cannot be known where values repeat. From the divided
differences of f, it can.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ..core.backend import Backend
from ..core.dtypes import real_of
from ..core.ops.hermitian_functions.funmh import FUNMH_PRODUCT_WITH_SLOPES, table_of_slopes
from ..core.ops.spectral.eigh import EIGH
from . import graph as ir
from .arrays import Traced
from .backend import TracingBackend
from .backpropagation import gradients
from .graph import Node

# Stands for the argument of a function of the eigenvalues, until `_applied` gives it a shape.
_POINTS = {dtype: ir.array_input(-1, (), dtype) for dtype in ("float32", "float64")}


class _Basis(NamedTuple):
    """The matrix V f(w), or its transpose, perhaps with the conjugate of V."""

    eigh: Node
    f: Node  # elementwise in `_POINTS`, and in arrays whose last two extents are 1
    transposed: bool = False
    conjugated: bool = False


def with_exact_rules(backend: Backend, roots: Sequence[Node]) -> tuple[Node, ...]:
    """Return the same values, to rounding, with each V f(w) V^H as the product of funmh."""
    bases: dict[Node, _Basis | None] = {}

    def exact(node: Node) -> Node:
        bases[node] = _basis(node, bases.get)
        left, right = map(bases.get, _factors(node) or (None, None))
        if not (left and right and left.eigh is right.eigh) or 0 in node.shape:
            return node
        is_real = left.eigh.dtype == real_of(left.eigh.dtype)
        if left.transposed or not right.transposed:
            return node
        if left.conjugated == right.conjugated and not is_real:
            return node
        f = _combined("multiply", left.f, right.f)
        product = ir.astype(_product(backend, left.eigh, ir.real(f)), node.dtype)
        if f.dtype != real_of(f.dtype):
            imaginary = ir.astype(_product(backend, left.eigh, _combined("imag", f)), node.dtype)
            product = (Traced(product) + 1j * Traced(imaginary)).node
        product = Traced(product).mT.node if left.conjugated else product
        return ir.broadcast(product, node.shape)

    return ir.rewrite(roots, exact)


def with_slopes(backend: Backend, eigh: Node, values: Node, middles: Node) -> Node:
    """Return V diag(values) V^H. `middles` is f' halfway between each pair of eigenvalues."""
    xp, (w, v) = TracingBackend(backend).xp, ir.results(eigh)
    points, slopes = Traced(w), Traced(middles)
    peak = xp.max(xp.abs(points), axis=-1)
    table = table_of_slopes(xp, points, Traced(values), slopes, xp.linalg.diagonal(slopes), peak)
    table = xp.where(xp.eye(w.shape[-1], dtype=xp.bool), 0, table).node
    # Only a higher derivative passes through the vectors.
    operands = v, eigh.operands[0], ir.astype(values, v.dtype), ir.astype(table, v.dtype)
    return ir.result(ir.call(FUNMH_PRODUCT_WITH_SLOPES, operands), 0)


def slope(backend: Backend, f: Callable[[Node], Node], points: Node) -> Node:
    """Return f' at the points, for an elementwise f that may broadcast them."""
    variable = ir.array_input(-2, f(points).shape, points.dtype)
    values = f(variable)
    ones = ir.broadcast(ir.constant(1, values.dtype), values.shape)
    found = gradients(backend, [values], [ones], [variable])
    return ir.substitute(found, {variable: ir.broadcast(points, variable.shape)})[0]


def _product(backend: Backend, eigh: Node, f: Node) -> Node:
    w = Traced(ir.result(eigh, 0))
    function, halves = partial(_applied, f), w * 0.5
    values = Traced(function(w[..., None, :].node))[..., 0, :]
    middles = slope(backend, function, (halves[..., None, :] + halves[..., None]).node)
    return with_slopes(backend, eigh, values.node, middles)


def _applied(f: Node, points: Node) -> Node:
    new = {_POINTS[points.dtype]: points}
    for node in f, :
        pass
    return points
