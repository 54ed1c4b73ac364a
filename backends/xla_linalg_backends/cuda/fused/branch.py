"""Finds the work that only the marked problems of a `where` need.

A warp skips it if none of its problems has a mark.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from ...core.plan.call import TRIANGULAR
from ...fusion.graph import Graph, Node, ordered
from ...fusion.loops import viewed
from ...fusion.partition import only_moves
from ..tuning import fused as tuning

_NUMBERS = ("constant", "scalar")
_OF_SCHUR_FORMS = ("schur", *TRIANGULAR)
# Other routines may share their factors with later ones, so they stay outside.
_UNSHARED = ("matmul", *_OF_SCHUR_FORMS)


class Branch(NamedTuple):
    choices: list[Node]  # Each is a `where` on the same mark, and none depends on another.
    inside: list[Node]  # what only their marked operands need, in order


def branches_of(graph: Graph) -> list[Branch]:
    """Return the longest, if it spares enough steps, and any that spare work on a Schur form."""
    nodes = graph.nodes()
    by_mark: dict[Node, list[Node]] = defaultdict(list)
    for x in nodes:
        if x.kind == "elementwise" and x.name == "where":
            mark = viewed(x.operands[0])
            if math.prod(mark.shape) == 1:
                by_mark[mark].append(x)
    branches = [_branch(graph, nodes, x) for mark, x in by_mark.items() if _may_be_rare(mark, x)]
    chosen, taken = list[Branch](), set[Node]()
    for branch in sorted(branches, key=_steps, reverse=True):
        pays = not chosen and _steps(branch) >= tuning.LEAST_STEPS_OF_A_BRANCH
        pays |= any(x.kind == "call" and x.name in _OF_SCHUR_FORMS for x in branch.inside)
        if pays and taken.isdisjoint(own := {*branch.choices, *branch.inside}):
            chosen.append(branch)
            taken |= own
    return chosen


def _may_be_rare(mark: Node, choices: list[Node]) -> bool:
    """A kernel that finds a mark only to put a constant elsewhere masks the odd failure."""
    is_given = all(x.kind in ("input", *_NUMBERS) for x in mark.operands)
    return is_given or any(viewed(x.operands[2]).kind not in _NUMBERS for x in choices)


def _steps(branch: Branch) -> int:
    return sum(x.kind != "input" and not only_moves(x) for x in branch.inside)


def _branch(graph: Graph, nodes: list[Node], choices: list[Node]) -> Branch:
    earlier = {*ordered([x for choice in choices for x in choice.operands])}
    choices = [x for x in choices if x not in earlier]
    outside = {*graph.outputs, *(x for x in nodes if x.kind == "call" and x.name not in _UNSHARED)}
    for x in reversed(nodes):
        if x in outside:
            outside.update(x.operands[::2] if x in choices else x.operands)
    return Branch(choices, [x for x in nodes if x not in outside])
