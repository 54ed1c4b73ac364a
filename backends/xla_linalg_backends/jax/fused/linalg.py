"""Our own steps, and JAX's linear algebra, as calls in a graph. Each rule takes the backend."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...core.arrays import adjoint
from ...core.dtypes import ITEM_BYTES
from ...core.operation import Operation
from ...core.ops.cholesky import CHOLESKY
from ...core.ops.lu.determinant import DET
from ...core.ops.lu.inverse import INV, SLOGDET
from ...core.ops.lu.solve import SOLVE
from ...core.ops.qr import QR
from ...core.ops.spectral.eigh import EIGH, EIGVALSH
from ...core.ops.spectral.svd import FULL_SVD, REDUCED_SVD, SVDVALS
from ...core.ops.triangular import SOLVE_TRIANGULAR
from ...core.types import Options
from ...fusion import graph as ir
from ...fusion.backend import TracingBackend
from ...fusion.graph import Node
from ..calls import Call
from ..steps import Step
from .graph_steps import Fused
from .primitives import Rule, require


def _run(
    operation: Operation, on: TracingBackend, *operands: Node, options: Options = ()
) -> list[Node]:
    require(all(x.dtype in ITEM_BYTES for x in operands))
    return [y.node for y in on.run(operation, *map(on.wrap, operands), options=options)[0]]


def _step(on: TracingBackend, *operands: Node, step: Step) -> Sequence[Node]:
    if isinstance(step, Fused):
        outputs = step.differentiable if on.records else step.graph.outputs
        return ir.substitute(outputs, dict(zip(step.graph.inputs, operands, strict=True)))
    require(isinstance(step, Call))
    assert isinstance(step, Call)
    found, codes = on.run(step.operation, *map(on.wrap, operands), options=step.options)
    nodes = [y.node for y in found]
    return [*nodes, ir.constant(0, "int32") if codes is None else codes.node][: len(step.results)]


def _eigh(
    on: TracingBackend, x: Node, *, lower: bool, subset_by_index: Any, **_: Any
) -> Sequence[Node]:
    require(subset_by_index in (None, (0, x.shape[-1])))
    return _run(EIGH, on, x if lower else adjoint(on.xp, on.wrap(x)).node)[::-1]


def _svd(
    on: TracingBackend, x: Node, *, full_matrices: bool, compute_uv: bool, **others: Any
) -> Sequence[Node]:
    require(others["subset_by_index"] in (None, (0, min(x.shape[-2:]))))
    if not compute_uv:
        return _run(SVDVALS, on, x)
    u, s, vh = _run(FULL_SVD if full_matrices else REDUCED_SVD, on, x)
    return s, u, vh


def _qr(
    on: TracingBackend, x: Node, *, full_matrices: bool, pivoting: bool, **_: Any
) -> Sequence[Node]:
    require(not pivoting)
    return _run(QR["complete" if full_matrices else "reduced"], on, x)


def _triangular_solve(on: TracingBackend, a: Node, b: Node, **form: bool) -> Node:
    """X A = B is A^T X^T = B^T."""
    upper, is_left = not form["lower"], form["left_side"]
    a = ir.elementwise("conj", a) if form["conjugate_a"] else a
    if form["transpose_a"] == is_left:
        a, upper = ir.transposed(a), not upper
    options = upper, form["unit_diagonal"], False
    (x,) = _run(SOLVE_TRIANGULAR, on, a, b if is_left else ir.transposed(b), options=options)
    return x if is_left else ir.transposed(x)


def without_unused_vectors(roots: Sequence[Node]) -> tuple[Node, ...]:
    """JAX's eigvalsh is its eigh."""
    values = [
        x for x in ir.ordered(roots) if x.kind == "result" and x.operands[0].params[0] is EIGH
    ]
    whole = {x.operands[0] for x in values if x.params == (1,)}
    new: dict[Node, Node] = {}
    for node in ir.ordered(roots):
        operands = [new[x] for x in node.operands]
        is_spare = node.kind == "call" and node.params[0] is EIGH and node not in whole
        new[node] = ir.call(EIGVALSH, operands) if is_spare else ir.with_operands(node, operands)
    return tuple(new[x] for x in roots)


RULES: dict[str, Rule] = {
    "xla_linalg": _step,
    "cholesky": partial(_run, CHOLESKY, options=(False,)),
    "eigh": _eigh,
    "qr": _qr,
    "svd": _svd,
    "triangular_solve": _triangular_solve,
}

# The functions of jax.numpy.linalg that JAX makes from its LU, by their names.
FUNCTIONS: dict[str, Rule] = {
    operation.name: partial(_run, operation) for operation in (DET, INV, SLOGDET, SOLVE)
}
