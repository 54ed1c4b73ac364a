"""Which functions, dtypes and shapes a run covers."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from ._cases import CASES

BatchAndSize = tuple[int, int]
Grid = Mapping[str, Sequence[BatchAndSize]]  # by dtype

DTYPES = ("float32", "complex64", "float64", "complex128")

_CORE_SHAPES = ((100_000, 4), (100_000, 8), (10_000, 32), (500, 100))
_FLOAT32_SHAPES = (
    *((100_000, 3), (100_000, 4), (100_000, 8), (20_000, 16), (10_000, 32)),
    *((2000, 64), (500, 100), (32, 256), (32, 512)),
)
_FULL = {"float32": _FLOAT32_SHAPES, "complex64": _CORE_SHAPES, "float64": _CORE_SHAPES}

_SOLVES = {"float32": ((100_000, 4), (10_000, 32))}
_COMPOSED = (
    *("eigh_generalized", "eigvalsh_generalized", "polar", "nearest_rotation"),
    *("sqrtmh", "logmh", "expmh", "powmh", "matrix_exp"),
)
ON_SCHUR_FORMS = (
    "schur",
    "sqrtm",
    "logm",
    "solve_sylvester",
    "solve_continuous_lyapunov",
    "solve_discrete_lyapunov",
)
_FULL_EXCEPTIONS: dict[str, Grid] = {
    "geqrf": {"float64": tuple(product((1, 2, 32), (2, 8, 16, 32, 64, 128, 256, 512, 1024)))},
    **dict.fromkeys(("solve_triangular", "lu_solve", "cholesky_solve"), _SOLVES),
    **{name: {"float32": ((100_000, 3), (10_000, 16))} for name in _COMPOSED},
    **{name: {"float32": ((100_000, 4), (20_000, 16), (10_000, 32))} for name in ON_SCHUR_FORMS},
    **dict.fromkeys(("lu", "qr_pivoted", "ldl_factor", "ldl_solve", "cholesky_update"), _SOLVES),
    "solve_tridiagonal": {"float32": ((100_000, 8), (100_000, 32), (1000, 1000), (4, 100_000))},
    "lstsq": {"float32": ((10_000, 8),)},
    "eig+host": {"float32": ((100_000, 4), (10_000, 32), (500, 100))},
    "inv_slogdet+grad": {"complex64": ((100_000, 4),), "float32": ((10_000, 32),)},
    "solve+grad": {"complex64": ((100_000, 4),), "float32": ((500, 100),)},
    "eigvalsh+grad": {"float32": ((100_000, 4), (500, 100))},
}

# What second-order optimisers and Gaussian processes factor.
_LARGE_SHAPES = (
    *((1, 256), (1, 512), (1, 1024), (1000, 128), (40, 176), (40, 352)),
    *((640, 512), (60, 1024), (8, 2048)),
)
_WITH_LARGE_SHAPES = ("cholesky", "slogdet", "inv", "qr", "eigvalsh", "eigh", "svd", "matrix_exp")

_DEFAULT_FUNCTIONS = ("inv", "solve", "cholesky")
_DEFAULT = dict.fromkeys(("float32", "complex64"), ((100_000, 4), (20_000, 16)))


class Row(NamedTuple):
    function: str
    dtype: str
    batch: int
    n: int

    @property
    def shape(self) -> str:
        return f"{self.batch}x{self.n * CASES[self.function].rows_per_column}x{self.n}"


def select(
    full: bool, functions: Sequence[str], dtypes: Sequence[str], shapes: Sequence[BatchAndSize]
) -> list[Row]:
    """Return the grid's rows that match the filters. What the grid lacks is run all the same."""

    def grid_of(function: str) -> Grid:
        if not full:
            return _DEFAULT
        grid = _FULL_EXCEPTIONS.get(function, _FULL)
        if function in _WITH_LARGE_SHAPES:
            return {**grid, "float32": (*grid["float32"], *_LARGE_SHAPES)}
        return grid

    def shapes_of(grid: Grid, dtype: str) -> Sequence[BatchAndSize]:
        listed = grid.get(dtype) or min(grid.values(), key=len)
        if dtypes:
            return shapes or listed
        unlisted = set(shapes).difference(*grid.values())
        return [shape for shape in shapes or listed if shape in listed or shape in unlisted]

    rows = (
        Row(function, dtype, *shape)
        for function in functions or (CASES if full else _DEFAULT_FUNCTIONS)
        for dtype in dtypes or grid_of(function)
        for shape in shapes_of(grid_of(function), dtype)
    )
    return list(dict.fromkeys(rows))
