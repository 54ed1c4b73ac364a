"""The results as CSV: one record for each cell."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ._results import Cell, Result

_COLUMNS = (
    *("device", "function", "dtype", "batch", "n", "role", "library"),
    *("microseconds", "scaled_from", "speedup", "copy_ratio", "peak_bytes", "route", "failure"),
)


@contextmanager
def recording(path: Path, device: str) -> Iterator[Callable[[Result], None]]:
    """Yield a function that writes a result at once, so that an interrupted run keeps its rows."""
    with path.open("x", newline="", buffering=1, encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        yield lambda result: writer.writerows(
            (device, *result.row, *_fields(result, cell)) for cell in result.cells
        )


def _fields(result: Result, cell: Cell) -> tuple[object, ...]:
    return (
        cell.role,
        cell.library,
        _rounded(cell.seconds and cell.seconds * 1e6),
        cell.scaled_from,
        _rounded(result.speedup(cell)),
        _rounded(result.copies(cell)),
        cell.peak_bytes,
        cell.route,
        cell.failure,
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.5g}")
