"""Where a program keeps values, and for how long."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..spec import rounded_up


@dataclass(frozen=True, eq=False)
class Registers:
    entry: str  # a format with a field for each axis
    axis: int | None  # along which the lanes take turns; with None, each has a copy
    words: int  # in each lane

    @property
    def rank(self) -> int:
        return self.entry.count("{")


@dataclass(frozen=True, eq=False)
class Shared:
    """An object in the warp's shared memory."""

    name: str
    type: str
    bytes: int
    split: int = 0  # In a `Tile`, the axes before this one make the rows, and the rest the columns.


@dataclass(frozen=True, eq=False)
class Global:
    name: str  # of a function of the place in C order


Place = Registers | Shared | Global


@dataclass(eq=False)
class Statement:
    lines: list[str]
    reads: set[Place] = field(default_factory=set)
    writes: list[Place] = field(default_factory=list)  # One that writes nothing is always kept.
    work: int = 0  # roughly its instructions
    repeated_work: int = 0  # those that it runs beyond them, in loops that stay rolled
    scratch_words: int = 0  # the registers that it needs beside those of its results
    call: str = ""  # the expression in its lines, if that calls a routine
    body: list["Statement"] | None = None  # if `lines` open a loop
    trips: int = 1  # of that loop


def needed(statements: Sequence[Statement], live: set[Place]) -> list[Statement]:
    """Drop the statements whose results nothing reads, and flatten the loops."""
    kept: list[Statement] = []
    for statement in reversed(statements):
        if statement.body is not None:
            read_later = set(live)
            body = needed(statement.body, live)
            written = [place for inner in body for place in inner.writes]
            # What it shares with the rest of the program must last through every trip.
            outer = {place for inner in body for place in inner.reads}.difference(written)
            for inner in body:
                inner.lines = [f"  {line}" for line in inner.lines]
                inner.repeated_work += (statement.trips - 1) * (inner.work + inner.repeated_work)
            start = Statement(statement.lines, writes=[x for x in written if x in read_later])
            kept += [Statement(["}"], outer), *reversed(body), start] * bool(body)
        elif not statement.writes or not live.isdisjoint(statement.writes):
            live |= statement.reads
            kept.append(statement)
    return kept[::-1]


class Lifetime(NamedTuple):
    place: Place
    first: int
    last: int


def lifetimes(statements: Sequence[Statement]) -> Iterator[Lifetime]:
    last = {x: i for i, step in enumerate(statements) for x in (*step.reads, *step.writes)}
    for i, statement in enumerate(statements):
        yield from (Lifetime(x, i, last.pop(x)) for x in statement.writes if x in last)


def most_words(statements: Sequence[Statement]) -> int:
    """Return the most registers that are live at once. Results may take those of dying operands."""
    born, dying = [0] * len(statements), [0] * len(statements)
    for place, first, last in lifetimes(statements):
        if isinstance(place, Registers):
            born[first] += place.words
            dying[last] += place.words * (last > first)
            born[first] -= place.words * (last == first)
    live = most = 0
    for statement, more, fewer in zip(statements, born, dying, strict=True):
        most = max(most, live + max(more - fewer, 0) + statement.scratch_words)
        live += more - fewer
    return most


def offsets(statements: Sequence[Statement]) -> dict[Shared, int]:
    """Lay out shared memory, with the largest or the most lasting objects first."""
    spans = {x: (first, last) for x, first, last in lifetimes(statements) if isinstance(x, Shared)}
    orders = (
        sorted(spans, key=lambda x: -x.bytes),
        sorted(spans, key=lambda x: x.bytes * (spans[x][0] - spans[x][1])),
    )
    return min((_packed(order, spans) for order in orders), key=total_bytes)


def total_bytes(offsets: Mapping[Shared, int]) -> int:
    return max((start + x.bytes for x, start in offsets.items()), default=16)


def _packed(order: Sequence[Shared], spans: Mapping[Shared, tuple[int, int]]) -> dict[Shared, int]:
    """Put each object at the lowest address that is free."""
    found: dict[Shared, int] = {}
    for place in order:
        (first, last), offset = spans[place], 0
        for other in sorted(found, key=found.__getitem__):
            meets = spans[other][0] <= last and first <= spans[other][1]
            if meets and offset + place.bytes > found[other]:
                offset = max(offset, rounded_up(found[other] + other.bytes, 16))
        found[place] = offset
    return {place: found[place] for place in spans}
