"""Gives the graphs of a translation the kernels of a long batch, as fusion/long_batch.py finds."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ...core.types import Shape
from ...fusion.graph import Graph
from ...fusion.long_batch import long_batch
from ..executor import Executor
from .graph_steps import Fused
from .translation import Segment, Translation


def with_long_batches(
    on: Executor,
    translation: Translation,
    arguments: int,
    traced_with: Callable[[Mapping[int, Shape]], Translation | None],
) -> Translation:
    """The `arguments` fill so many first slots, by which `traced_with` takes their shapes."""

    def with_long_batch(place: int, segment: Segment) -> Segment:
        step, reads = segment.work, segment.reads
        passed = [k for k, slot in enumerate(reads) if slot < arguments]

        def graph_with(shapes: Mapping[int, Shape]) -> Graph | None:
            other = traced_with({reads[k]: shapes[k] for k in passed if k in shapes})
            if not (other and len(other.segments) == len(translation.segments)):
                return None
            work = other.segments[place].work
            return work.whole if isinstance(work, Fused) else None

        if not isinstance(step, Fused):
            return segment
        long = long_batch(on, step.whole, passed, [], graph_with)
        return segment._replace(work=replace(step, long=long))

    segments = (with_long_batch(*pair) for pair in enumerate(translation.segments))
    return translation._replace(segments=tuple(segments))
