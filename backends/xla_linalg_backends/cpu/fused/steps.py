"""A problem's work, number by number.

Each real number that a problem computes has a label, and an array is an array of labels. So views
cost nothing, and what no result needs can be dropped entry by entry.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...core.dtypes import INTEGERS, real_of
from ...core.types import Shape
from .native import Site

Labels: TypeAlias = NDArray[Any]

_NANOSECONDS_PER_SLOT = 0.3
_USUAL_ROUNDS = 3  # of a loop


def parts_of(dtype: str) -> int:
    return 1 + dtype.startswith("complex")


def held_as(dtype: str) -> str:
    """Return the dtype that has the instructions for this one."""
    return "int64" if dtype in INTEGERS and dtype != "uint64" else dtype


def moved_as(dtype: str) -> str:
    """Return the real dtype whose slots are as wide."""
    return "float32" if dtype in ("bool", "float32", "complex64") else "float64"


class Value(NamedTuple):
    labels: Labels  # A further last axis has the real part, and any imaginary one.
    dtype: str

    @property
    def shape(self) -> Shape:
        return self.labels.shape[:-1]

    @property
    def parts(self) -> "Value":
        """The real array that has the parts along a last axis."""
        return Value(self.labels[..., None], real_of(self.dtype))

    def part(self, place: int) -> "Value":
        return Value(self.labels[..., place : place + 1], real_of(self.dtype))

    def at(self, *index: Any) -> "Value":
        return Value(self.labels[(*index, slice(None))], self.dtype)

    def reshaped(self, shape: Shape) -> "Value":
        return Value(self.labels.reshape(*shape, self.labels.shape[-1]), self.dtype)

    def permuted(self, axes: Sequence[int]) -> "Value":
        return Value(self.labels.transpose(*axes, len(axes)), self.dtype)

    def swapped(self, first: int = -2, second: int = -1) -> "Value":
        rank = len(self.shape)
        return Value(self.labels.swapaxes(first % rank, second % rank), self.dtype)

    def broadcast(self, shape: Shape) -> "Value":
        if shape == self.shape:
            return self
        return Value(np.broadcast_to(self.labels, (*shape, self.labels.shape[-1])), self.dtype)

    def rows(self, count: int) -> Labels:
        return self.labels.reshape(count, -1)


View: TypeAlias = Callable[[Value], Value]


def joined(parts: Sequence[Value], axis: int) -> Value:
    axis %= len(parts[0].shape)
    return Value(np.concatenate([x.labels for x in parts], axis), parts[0].dtype)


def of_parts(re: Value, im: Value, dtype: str) -> Value:
    return Value(np.concatenate([re.labels, im.broadcast(re.shape).labels], -1), dtype)


def chosen(marks: NDArray[np.bool_], x: Value, y: Value) -> Value:
    return Value(np.where(marks[..., None], x.labels, y.labels), x.dtype)


class Step(NamedTuple):
    """An instruction on labels. Its rows are independent."""

    name: str
    dtype: str
    writes: Labels  # by rows. A step that writes none stores a result.
    reads: Labels
    arguments: tuple[int, ...] = ()
    words: NDArray[np.int64] | None = None  # one for each row
    site: Site | None = None  # of a call
    nanoseconds: float = 0  # for each row and block, beyond the time to reach its slots
    inner: Sequence["Step"] = ()  # what takes its place once the slots are handed out
    pruned: "Pruned | None" = None  # of `Steps.write_later`
    # From each of these columns on, what a row reads may lie in the slots that it writes.
    overwrites: Sequence[int] = ()

    def only(self, rows: Any) -> "Step":
        words = None if self.words is None else self.words[rows]
        return self._replace(writes=self.writes[rows], reads=self.reads[rows], words=words)


# From the marks of the labels that are needed, to the steps that write them.
Pruned: TypeAlias = Callable[[NDArray[np.bool_]], list[Step]]


def nanoseconds(steps: Sequence[Step]) -> float:
    """Estimate the time of a block, to within a factor of about two."""
    return sum(
        len(x.reads) * x.nanoseconds + (x.reads.size + 2 * x.writes.size) * _NANOSECONDS_PER_SLOT
        for x in steps
    )


class Steps:
    """Collects steps, and hands out labels."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.is_wide = bytearray()  # for each label, whether it takes 64 bits
        self.opposites: dict[int, int] = {}  # For some labels, one that is equal up to its sign.
        self._fills: list[Step] = []  # of the constants, which any loop may share
        self._constants: dict[tuple[str, int], int] = {}

    def new(self, shape: Shape, dtype: str) -> Value:
        first, shape = len(self.is_wide), (*shape, parts_of(dtype))
        self.is_wide += bytes([moved_as(dtype) == "float64"]) * math.prod(shape)
        return Value(np.arange(first, len(self.is_wide), dtype=np.int32).reshape(shape), dtype)

    def write(
        self,
        name: str,
        dtype: str,
        rows: int,
        results: Sequence[Value],
        operands: Sequence[Value],
        **details: Any,
    ) -> None:
        """The entries of each array are shared out among the rows, in C order."""
        tables = table(results, rows), table(operands, rows)
        self.steps.append(Step(name, dtype, *tables, **details))

    def constant(self, numbers: Any, dtype: str) -> Value:
        numbers = np.array(numbers, dtype, order="C")
        if dtype == "bool" or dtype in INTEGERS:
            bits = numbers.astype(np.int64) * (-1 if dtype == "bool" else 1)
        else:
            bits = numbers.reshape(-1).view(f"i{np.dtype(real_of(dtype)).itemsize}")
        kind = moved_as(dtype)
        labels = [self._constant(word, kind) for word in bits.reshape(-1).tolist()]
        return Value(np.array(labels, np.int32).reshape(*numbers.shape, -1), dtype)

    def _constant(self, word: int, kind: str) -> int:
        if (kind, word) not in self._constants:
            self._constants[kind, word] = len(self.is_wide)
            labels, words = self.new((1,), kind).labels, np.array([word])
            self._fills.append(Step("constant", kind, labels, labels[:, :0], words=words))
        return self._constants[kind, word]

    def up_to_sign(self, x: Value) -> Value:
        if x.labels.flat[0] not in self.opposites:
            return x
        labels = [self.opposites.get(label, label) for label in x.labels.flat]
        return Value(np.array(labels, np.int32).reshape(x.labels.shape), x.dtype)

    def write_later(self, results: Labels, pruned: Pruned) -> None:
        """Leave some steps unwritten until it is known which of their results are needed."""
        results = results.reshape(1, -1)
        self.steps.append(Step("", "", results, results[:, :0], pruned=pruned))

    def apart(self, write: Callable[[], Sequence[Value]]) -> tuple[Sequence[Value], list[Step]]:
        """Return what a function returns and the steps that it writes, which are not kept here."""
        outer, self.steps = self.steps, []
        results = write()
        inner, self.steps = self.steps, outer
        return results, inner

    def repeat(self, body: Callable[..., Sequence[Value]], start: Sequence[Value]) -> list[Value]:
        """Replace a state by `body(*state)` while a tile has a mark in its first array.

        Beside that state, the body may read only constants. It must return new entries.
        """
        state = [self.new(x.shape, x.dtype) for x in start]
        results, inner = self.apart(lambda: body(*state))
        results = [y.broadcast(x.shape) for x, y in zip(state, results, strict=True)]
        inner = self.needed_for(inner, table(results, 1)) + _copies(state, results)
        read = np.concatenate([x.reads.reshape(-1) for x in inner])
        constants = np.intersect1d(read, [*self._constants.values()]).astype(np.int32)[None]
        kept = np.concatenate([table(state, 1), constants], 1)
        back = Step("skip", "bool", kept[:, :0], kept, (-len(inner) - 2,))
        loop = _copies(state, start) + skipped_unless(state[0].labels, [*inner, back])
        reads = np.concatenate([table(start, 1), constants], 1)
        time = _USUAL_ROUNDS * nanoseconds(inner)
        self.steps.append(Step("loop", "", table(state, 1), reads, nanoseconds=time, inner=loop))
        return state

    def needed(self) -> list[Step]:
        """Return the rows that some stored result depends on."""
        return self.needed_for(self._fills + self.steps, np.empty(0, np.int32))

    def needed_for(self, steps: Sequence[Step], results: Labels) -> list[Step]:
        is_live, kept, waiting = np.zeros(len(self.is_wide), bool), [], [*steps]
        is_live[results] = True
        while waiting:
            step = waiting.pop()
            if step.writes.size and not (rows := is_live[step.writes].any(1)).all():
                if not rows.any():
                    continue
                step = step.only(rows)
            if step.pruned:
                waiting += step.pruned(is_live)
            else:
                is_live[step.reads] = True
                kept.append(step)
        return kept[::-1]


def _copies(targets: Sequence[Value], sources: Sequence[Value]) -> list[Step]:
    return [
        Step("copy", moved_as(x.dtype), y.rows(y.labels.size), x.rows(y.labels.size))
        for y, x in zip(targets, sources, strict=True)
    ]


def skipped_unless(marks: Labels, steps: Sequence[Step]) -> list[Step]:
    """Put a test before some steps, so that only a tile with one of the marks runs them."""
    marks, count = marks.reshape(-1, 1), len(flattened(steps))
    return [Step("skip_unless_marked", "bool", marks[:, :0], marks, (count,)), *steps]


def flattened(steps: Sequence[Step]) -> list[Step]:
    """Return the instructions, with the inner ones of each step in its place."""
    return [own for step in steps for own in step.inner or [step]]


def table(values: Sequence[Value], rows: int) -> Labels:
    if len(values) < 2:
        return values[0].rows(rows) if values else np.empty((rows, 0), np.int32)
    return np.concatenate([x.rows(rows) for x in values], 1)
