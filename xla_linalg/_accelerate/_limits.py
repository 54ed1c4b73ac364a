"""The sizes at which a served call is faster than the library's own."""

from typing import NamedTuple, Self

# What a library spends on a matrix of any size, in the time that it spends on an entry.
ENTRIES_OF_A_MATRIX = 16


class Limits(NamedTuple):
    count: int  # the least number of matrices
    load: float  # the least sum over the batch of their entries and `ENTRIES_OF_A_MATRIX`
    order: int  # the largest in float32; another shape may have as many entries
    wide_order: int = 0  # the largest in the other dtypes, if that is less
    for_gradient: float = 2  # the factor on `load`, since our backward pass has more Python

    def for_call(self, dtype: str, has_gradient: bool) -> Self:
        order = self.order if dtype == "float32" else self.wide_order or self.order
        factor = self.for_gradient if has_gradient else 1
        return self._replace(load=self.load * factor, order=order)


def _table(rows: dict[str, Limits]) -> dict[str, Limits]:
    return {name: limits for names, limits in rows.items() for name in names.split()}


_CPU = _table(
    {
        "inv inv_ex solve solve_ex det slogdet lu_factor matrix_power cond": Limits(8, 16000, 24),
        "cholesky cholesky_ex solve_triangular lu_solve cholesky_solve cholesky_inverse": Limits(
            8, 16000, 24
        ),
        "qr geqrf orgqr ormqr eigh eigvalsh svd svdvals pinv matrix_rank matrix_norm norm eig eigvals lstsq matrix_exp": Limits(
            8, 2000, 24
        ),
        "matmul": Limits(8, 16000, 8),
    }
)
ON_CPU = {"torch": _CPU, "numpy": _CPU, "scipy.linalg": _CPU}

# For torch and CuPy, from docs/results/h100.csv. A served call adds about 60 us on the host to our
# time there, and one that can fail 30 us more for its wait. The comments give the faster library's
# time and then ours, in us, at the nearest size that was measured.
ON_CUDA = _table(
    {
        # 100000x3x3: 129, 22. 20000x16x16: 153, 42. 32x256x256: 1777, 430.
        "inv inv_ex solve solve_ex det slogdet lu_factor matrix_power": Limits(32, 2.5e6, 256),
        # 100000x3x3: 201, 28. At 64x64 the test of the pivots takes what we gain.
        "cholesky cholesky_ex cholesky_solve cholesky_inverse": Limits(32, 2.5e6, 32),
        "lu_solve": Limits(32, 6e6, 32),  # 100000x4x4: 137, 29. 10000x32x32: 224, 45.
        "solve_triangular": Limits(32, 2e7, 32),  # 10000x32x32: 116, 38.
        "qr": Limits(8, 0, 256),  # They take 50 us or more for each matrix.
        "geqrf orgqr ormqr": Limits(8, 3e4, 256),  # 32x32x32: 340, 42. 32x16x16: 121, 31.
        "eigh eigvalsh": Limits(32, 3e5, 100),  # 100000x3x3: 1060, 27. 500x100x100: 8010, 944.
        # 100000x3x3: 18414, 33. Above 32x32 they take 1000 us or more for each matrix.
        "svd svdvals pinv matrix_rank matrix_norm norm cond": Limits(8, 3e4, 256),
        "eig eigvals": Limits(2, 0, 100),  # They take 500 us or more for each matrix.
        "lstsq": Limits(32, 1e7, 32),  # 10000x32x8: 201, 83.
        "matrix_exp": Limits(1, 0, 64),  # torch's waits for the device.
        "matmul": Limits(40_000, 8e5, 16),  # 100000x4x4: 167, 25. 20000x16x16: 77, 46.
    }
)
