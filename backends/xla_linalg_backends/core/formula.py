"""Portable code on stacked matrices, from which a device may generate one kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .types import Array, Options, Shape


class Formula(NamedTuple):
    """`function(backend, arrays, *options)` returns arrays, with None for any that it leaves out.

    It is traced on one matrix of each operand, once for all batches, so it must treat them apart.
    """

    name: str
    function: Callable[..., Sequence[Array | None]]
    options: Options
    core_ranks: tuple[int, ...]  # of the operands
    least_steps: int = 2  # A kernel for fewer would spare no launch.
    # If one kernel cannot hold it, it is traced on the whole arrays, and divided among several.
    any_size: bool = False
    # It is called as `function` is, on a library's own arrays that have one batch axis.
    by_parts: Callable[..., Sequence[Array | None]] | None = None


# The batch to which each result is summed. Those not listed have the operands' whole batch.
ResultBatches = Sequence[Shape]
