"""Which nodes a program can run. Their shapes are those of one problem."""

import math

from ...core.dtypes import INTEGERS, ITEM_BYTES
from ...fusion.graph import ORDERED, Node, problem_of
from ...fusion.whole_calls import is_one_routine
from .. import tuning
from .routines import describe, routine_of


def why_not(node: Node) -> str:
    """Return why no program can run a node, or nothing if one can."""
    for x in (node, *node.operands):
        if x.dtype not in (*ITEM_BYTES, *INTEGERS, "bool"):
            return f"the CPU's programs do not compute in {x.dtype}"
        if 0 in x.shape:
            return "an array has no entries"
        if math.prod(x.shape) > tuning.MOST_FUSED_ENTRIES:
            return f"an array of shape {x.shape} for each problem would not stay in the cache"
    dtype = node.operands[0].dtype if node.operands else node.dtype
    if node.name in ORDERED and dtype.startswith("complex"):
        return f"the CPU's programs have no {node.name} of complex numbers"
    if node.kind in ("scan", "sort"):
        length = node.shape[node.params[0]]
        is_brief = node.kind == "sort" and dtype != "int32"  # Pivots are sorted to invert them.
        longest = tuning.LONGEST_FUSED_SORT if is_brief else tuning.LONGEST_FUSED_SCAN
        return f"this {node.kind} is fused only up to {longest} entries" if length > longest else ""
    if node.kind != "call" or node.name == "matmul":
        return ""
    if is_one_routine(node.params[0], problem_of(node)):
        return ""
    if (
        routine_of(node) == "matrix_exp"
        and node.operands[0].shape[-1] <= tuning.LARGEST_FUSED_ORDER
    ):
        return ""
    family = tuning.FAMILY_OF.get(routine_of(node))
    if not family:
        return f"the CPU's programs have no {node.name} of shape {node.operands[0].shape}"
    call = describe(node)
    side = (min if call.routine in ("svd", "svdvals") else max)(call.rows, call.columns)
    fits = min(side, family.order(call)) <= tuning.LARGEST_FUSED_ORDER
    if not fits or (call.routine == "lu_factor" and call.rows != call.columns):
        return f"{node.name} of shape {node.operands[0].shape[-2:]} is left to the ordinary call"
    return ""
