"""Whether programs are quicker than the ordinary calls that they would replace."""

import math
from collections.abc import Sequence

from ...fusion.graph import Node
from ...fusion.loops import is_product
from ...fusion.part import Part
from ...fusion.partition import ITERATIVE, Kernel, Partition, only_moves
from .. import tuning
from .routines import routine_of
from .steps import nanoseconds

_ARITHMETIC = ("add", "subtract", "multiply")


def why_slower(partition: Partition, block: int) -> str:
    kernels = [step for step in partition.steps if isinstance(step, Kernel)]
    calls = [step for step in partition.steps if isinstance(step, Node)]
    fused = unfused = useful = 0.0
    for part, code, _ in kernels:
        blocks, each = math.prod(part.batch) / block, nanoseconds(code.steps)
        work = [x for x in part.body.nodes() if x.kind != "input" and not only_moves(x)]
        work = [x for x in work if not is_product(x)]
        is_long = blocks * each > 2 * tuning.LEAST_DECLINED_NANOSECONDS
        if is_long and len(kernels) == 1 and _gains_nothing(work, part):
            return "there is too little to fuse"
        useful += blocks * each
        fused += math.ceil(blocks) * each + tuning.PASS_NANOSECONDS
        unfused += blocks * each * tuning.LEAST_GAIN + sum(map(_overhead, work))
    if fused > unfused + tuning.LEAST_DECLINED_NANOSECONDS:
        return "so few problems of this size would leave most SIMD lanes idle"
    # Around such calls, short programs save only Python, and a composite's parts overstate that.
    between = sum(x.kind == "call" or is_product(x) for x in calls) * tuning.ORDINARY_NANOSECONDS
    is_short = between and (useful < between or fused + between > unfused)
    if is_short or sum(map(_time_of_large, calls)) > 2 * fused:
        return "nearly all the time goes to large matrices"
    return ""


def _is_many_calls(called: Node) -> bool:
    return routine_of(called) in ("", "matrix_exp")


def _gains_nothing(work: Sequence[Node], part: Part) -> bool:
    """A routine has a kernel of its own, and a library adds or multiplies at memory's speed."""
    if any(y.summed for y in part.outputs):
        return False
    calls = [x for x in work if x.kind == "call"]
    if len(work) > 2 or any(map(_is_many_calls, calls)):
        return False
    if any(x.name not in _ARITHMETIC for x in work if x.kind != "call"):
        return False
    if len(work) == 1 or not calls:
        return True
    # Two calls on one matrix share their factors, and a library is slow to broadcast small cores.
    if len(calls) == 2 and calls[0].operands[0] is calls[1].operands[0]:
        return False
    return all(
        x.name != "matmul"
        if x.kind == "call"
        else all(y.shape in ((), x.shape) for y in x.operands)
        for x in work
    )


def _overhead(node: Node) -> float:
    """Estimate the time of the Python around an ordinary call."""
    if node.kind != "call" or node.name == "matmul":
        return tuning.STEP_NANOSECONDS
    return tuning.STEP_NANOSECONDS * (100 if _is_many_calls(node) else 5)


def _time_of_large(node: Node) -> float:
    called = node.operands[0] if is_product(node) else node
    if called.kind != "call":
        return 0
    rows, columns = (1, 1, *called.operands[0].shape)[-2:]
    steps = node.shape[-1] if is_product(node) else min(rows, columns)
    factor = 30 if called.name.startswith(ITERATIVE) else 1
    products = math.prod(called.shape) * rows * columns * steps * factor
    return products * tuning.LIBRARY_NANOSECONDS_PER_PRODUCT
