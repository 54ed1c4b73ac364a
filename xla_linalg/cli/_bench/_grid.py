"""Which functions, dtypes and shapes a run covers."""

from collections.abc import Sequence
from typing import NamedTuple

from ._cases import CASES

BatchAndSize = tuple[int, int]

DTYPES = ("float32", "complex64", "float64", "complex128")

_CORE_SHAPES = ((100_000, 4), (100_000, 8), (10_000, 32), (500, 100))
_FLOAT32_SHAPES = (
    *((100_000, 3), (100_000, 4), (100_000, 8), (20_000, 16), (10_000, 32)),
    *((2000, 64), (500, 100), (32, 256), (32, 512)),
)
_FULL = {"float32": _FLOAT32_SHAPES, "complex64": _CORE_SHAPES, "float64": _CORE_SHAPES}

_DEFAULT_FUNCTIONS = ("inv", "solve", "cholesky")
_DEFAULT = dict.fromkeys(("float32", "complex64"), ((100_000, 4), (20_000, 16)))


class Row(NamedTuple):
    function: str
    dtype: str
    batch: int
    n: int

    @property
    def shape(self) -> str:
        return f"{self.batch}x{self.n}x{self.n}"


def select(
    full: bool, functions: Sequence[str], dtypes: Sequence[str], shapes: Sequence[BatchAndSize]
) -> list[Row]:
    """Return the grid's rows that match the filters. What the grid lacks is run all the same."""
    grid = _FULL if full else _DEFAULT

    def shapes_of(dtype: str) -> Sequence[BatchAndSize]:
        listed = grid.get(dtype, grid["complex64"])
        if dtypes:
            return shapes or listed
        unlisted = set(shapes).difference(*grid.values())
        return [shape for shape in shapes or listed if shape in listed or shape in unlisted]

    rows = (
        Row(function, dtype, *shape)
        for function in functions or (CASES if full else _DEFAULT_FUNCTIONS)
        for dtype in dtypes or grid
        for shape in shapes_of(dtype)
    )
    return list(dict.fromkeys(rows))
