"""What the routines share: how a call to a function of the kernel headers is written."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.plan.call import Call
from ...core.types import Shape
from ..spec import ceil_div
from .places import Place, Registers, Shared
from .values import Index, Value
from .writer import SYNC, Writer

ROWS, COLUMNS = 0, 1  # the axis along which the lanes take turns


@dataclass(frozen=True)
class Site:
    """One call in a program. A routine takes it and its operands, which have no leading axes, and
    returns its results and then its failure code."""

    writer: Writer
    call: Call
    shapes: Sequence[Shape]  # of the results
    dtypes: Sequence[str]


class Invocation:
    """A statement `auto result = function(arguments)`, built piece by piece."""

    def __init__(self, writer: Writer, stem: str) -> None:
        self._writer, self.name = writer, writer.name(stem)
        self._reads: list[Place] = []
        self._writes: list[Value | Place] = []
        self._after: list[str] = []
        self._uses_shared = False

    def fragment(self, x: Value, axis: int | None = ROWS) -> str:
        return self.object(self._writer.fragment(x, axis))

    def object(self, x: Value) -> str:
        """Return the name of the variable that holds a value."""
        place = x.places[0]
        self._reads.append(place)
        return place.entry.split(".")[0] if isinstance(place, Registers) else f"{place.name}[group]"

    def tile(self, x: Value, split: int = 1) -> Value:
        """Return a copy of a matrix in shared memory, by default with its own rows and columns."""
        tile = self._writer.in_tile(x.shape, x.dtype, split)
        self._writer.copied(x, tile)
        self._reads += tile.places
        return tile

    def entries(self, x: Value) -> str:
        """Return something with entries `x(i, j)` to read. A view of a tile needs no copy."""
        if x.cost:
            return self.object(self.tile(x))
        index = tuple(Index(name, is_fixed=False) for name in "ij")
        text, read = self._writer.read_later(x, index)
        self._reads += read
        return f"[&](int i, int j) {{ return {text}; }}"

    def scalar(self, x: Value) -> str:
        return x.at(()) if x.is_pattern else self.object(self._writer.computed(x))

    def new_tile(self, shape: Shape, dtype: str) -> tuple[Value, str]:
        tile = self._writer.in_tile(shape, dtype, split=len(shape) - 1)
        self._writes.append(tile)
        self._uses_shared = True
        assert isinstance(tile.places[0], Shared)
        return tile, f"{tile.places[0].name}[group]"

    def workspace(self, kind: str, warp_bytes: int) -> str:
        place = Shared(self._writer.name("workspace"), kind, ceil_div(warp_bytes, 16) * 16)
        self._writes.append(place)
        self._uses_shared = True
        return place.name

    def member(self, name: str, shape: Shape, dtype: str, axis: int | None = None) -> Value:
        """Return a number or a fragment of the result. A vector is a fragment of one row."""
        entry = ("", ".at[0][{0}]", ".at[{1}][{0}]" if axis == COLUMNS else ".at[{0}][{1}]")
        x = self._writer.in_registers(f"{self.name}{name}{entry[len(shape)]}", shape, dtype, axis)
        self._writes.append(x)
        return x

    def masked(self, name: str, shape: Shape, dtype: str, axis: int | None = None) -> Value:
        """The same for a fragment that the function leaves as it is if the matrix fails."""
        self._after.append(f"{self.name}{name}.set_nan_if({self.name}.info != 0);")
        return self.member(name, shape, dtype, axis)

    def also_writes(self, x: Value) -> None:
        self._writes.append(x)
        self._uses_shared |= isinstance(x.places[0], Shared)

    def info(self) -> Value:
        return self.member(".info", (), "int32")

    def write(
        self, expression: str, work: int, scratch_words: int = 0, repeated_work: int = 0
    ) -> None:
        self._writer.use(*self._reads)
        # A group's own barriers do not hold back the other groups, which may use the same memory.
        barrier = [SYNC] * self._uses_shared
        lines = [*barrier, f"RESULT {self.name} = {expression};", *self._after, *barrier]
        self._writer.write(
            lines,
            *self._writes,
            work=work,
            repeated_work=repeated_work,
            scratch_words=scratch_words,
            call=expression,
        )
