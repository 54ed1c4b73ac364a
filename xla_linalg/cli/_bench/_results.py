"""What is measured on one row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ._grid import Row

Role = Literal["ours", "peer", "copy"]


@dataclass(frozen=True)
class Cell:
    role: Role
    library: str
    seconds: float | None = None  # for the whole batch
    scaled_from: int | None = None  # the smaller batch that was timed
    peak_bytes: int | None = None
    route: str = ""
    failure: str = ""


@dataclass(frozen=True)
class Result:
    row: Row
    cells: Sequence[Cell]

    def of(self, role: Role) -> list[Cell]:
        return [cell for cell in self.cells if cell.role == role]

    def fastest(self, role: Role) -> Cell | None:
        timed = [cell for cell in self.of(role) if cell.seconds]
        return min(timed, key=lambda cell: cell.seconds or 0, default=None)

    def speedup(self, cell: Cell) -> float | None:
        return _ratio(self.fastest("peer"), cell)

    def copies(self, cell: Cell) -> float | None:
        return _ratio(cell, self.fastest("copy"))


def cause(error: Exception) -> str:
    """Describe a call's failure in one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _ratio(numerator: Cell | None, denominator: Cell | None) -> float | None:
    if numerator and denominator and numerator.seconds and denominator.seconds:
        return numerator.seconds / denominator.seconds
    return None
