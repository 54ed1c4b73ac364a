"""Tells which axis is the batch when that is as short as a matrix's side.

It is then treated as a long one would be, so that all sizes of batch take the same kernels.
"""

import math
from collections import Counter
from collections.abc import Callable

from .graph import Node
from .loops import LARGEST_MATRIX, Factor, Identification, is_product

MOST_PRODUCT_STEPS = 256  # in one problem, if the rows of a tall matrix are the batch


def short_batch(
    axes: Identification, is_exempt: Callable[[Node], bool] = lambda node: False
) -> Factor | None:
    """Return the factor that only ever comes first in the inputs, and in the most nodes.

    No node may need it within one problem, unless that node `is_exempt`.
    """
    inputs = [axes.factors(x) for x in axes.loops if x.kind == "input"]
    candidates = dict.fromkeys(own[0] for own in inputs if own)
    if any(factor.extent > LARGEST_MATRIX for factor in candidates):
        return None
    excluded = {factor for own in inputs for factor in own[1:]}
    leads: Counter[Factor] = Counter()
    for node in axes.loops:
        own = axes.factors(node)
        leads.update(own[:1])
        excluded.update(factor for factor in own if own.count(factor) > 1)
        if node not in axes.refused and not is_exempt(node):
            excluded.update(_needed(axes, node))
    return max((x for x in candidates if x not in excluded), key=leads.__getitem__, default=None)


def _needed(axes: Identification, node: Node) -> list[Factor]:
    loops = axes.loops[node]
    if not is_product(node):
        return axes.factors(node, loops.core)
    matrix = axes.factors(node, [node.ndim - 2, node.ndim - 1, *loops.summed])
    steps = math.prod(factor.extent for factor in matrix)
    return [x for x in matrix if node.ndim > 2 or steps > x.extent * MOST_PRODUCT_STEPS]
