"""Two ways to the same results, of which a tile runs only those that its problems need."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .steps import Labels, Step, Steps, Value, nanoseconds, skipped_unless, table

Way = Callable[[], Sequence[Value]]


def either(steps: Steps, special: Way, general: Way) -> list[Value]:
    """`special` returns marks and then its results, which hold for the marked problems.

    Return the marks, and the results of each problem's own way. The leading axes of each result are
    those of the marks. Both ways write to the same slots, so only a tile that needs both copies.
    """
    (marks, *quick), quick_steps = steps.apart(special)
    others, other_steps = steps.apart(general)
    results, spare = ([steps.new(x.shape, x.dtype) for x in others] for _ in range(2))
    marked, unmarked = marks.rows(count := marks.labels.size), steps.new((count,), "bool").labels
    quick = [x.broadcast(y.shape) for x, y in zip(quick, results, strict=True)]
    tables = [table(values, count) for values in (results, spare, quick, others)]
    finds_marks = bool(np.isin(marked, _written(quick_steps)).all())

    def pruned(is_live: NDArray[np.bool_]) -> list[Step]:
        kept = is_live[tables[0]]
        y, saved, first, second = (x[kept] for x in tables)
        own_marks = np.broadcast_to(marked, kept.shape)[kept]
        attempt = _into(steps, y, first, steps.needed_for(quick_steps, np.append(first, marked)))
        rest = [
            *skipped_unless(marked, _moves(steps, "copy", saved, y)),
            *_into(steps, y, second, steps.needed_for(other_steps, second)),
            *skipped_unless(marked, _moves(steps, "where", y, own_marks, saved, y)),
        ]
        inner = [
            *(attempt if finds_marks else skipped_unless(marked, attempt)),
            Step("logical_not", "bool", unmarked, marked),
            *skipped_unless(unmarked, rest),
        ]
        reads = np.setdiff1d(np.concatenate([x.reads.reshape(-1) for x in inner]), _written(inner))
        writes = np.append(y, marked) if finds_marks else y
        time = nanoseconds(rest)
        return [Step("either", "", writes[None], reads[None], nanoseconds=time, inner=inner)]

    steps.write_later(np.append(tables[0], marked) if finds_marks else tables[0], pruned)
    return [marks, *results]


def _written(steps: Sequence[Step]) -> Labels:
    return np.concatenate([x.writes.reshape(-1) for x in steps] or [np.empty(0, np.int32)])


def _into(steps: Steps, targets: Labels, results: Labels, way: Sequence[Step]) -> list[Step]:
    """Have some steps write their results to the targets. Those that they repeat are copied."""
    is_direct = np.zeros(len(results), bool)
    is_direct[np.unique(results, return_index=True)[1]] = True
    is_direct &= np.isin(results, _written(way))
    new = np.arange(len(steps.is_wide), dtype=np.int32)
    new[results[is_direct]] = targets[is_direct]
    renamed = [x._replace(writes=new[x.writes], reads=new[x.reads]) for x in way]
    return renamed + _moves(steps, "copy", targets[~is_direct], new[results[~is_direct]])


def _moves(steps: Steps, name: str, targets: Labels, *operands: Labels) -> list[Step]:
    is_wide, reads = np.array(steps.is_wide, bool)[targets], np.stack(operands, 1)
    return [
        Step(name, kind, targets[rows, None], reads[rows])
        for kind, rows in (("float32", ~is_wide), ("float64", is_wide))
        if rows.any()
    ]
