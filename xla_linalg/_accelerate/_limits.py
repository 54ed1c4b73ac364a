"""The sizes at which a served call is faster than the library's own.

A library's time for a small matrix is nearly proportional to its entries, plus a little for the
matrix itself. Ours is a fraction of that, plus a fixed cost. So the main limit is on that sum over
the batch, here called its load.
"""

from typing import NamedTuple

# What a library spends on a matrix of any size, in the time that it spends on an entry.
ENTRIES_OF_A_MATRIX = 16

HAVE_FREE_SIGNS = ("eig", "eigh", "svd")
HAVE_FREE_ORDER = ("eig", "eigvals")

LARGEST_ON_GPU = 2048  # Beyond that order, our spectra wait for the device as the library's do.

Orders = tuple[int, int, int]  # for entries of 4, 8 and 16 bytes


class Limits(NamedTuple):
    matrices: int  # the least
    load: float  # the least; that of a product counts only its result's entries
    order: int  # the largest; another shape may have as many entries


class Few(NamedTuple):
    """The larger orders at which a few matrices win, since the library takes them one by one."""

    matrices: int = 0  # the least; complex ones need twice as many, oblong ones more in proportion
    orders: range = range(0)

    def wins(self, count: int, rows: int, columns: int, dtype: str) -> bool:
        least = self.matrices * (2 if "complex" in dtype else 1)
        is_enough = count * min(rows, columns) >= least * max(rows, columns)
        return is_enough and rows in self.orders and columns in self.orders


class Row(NamedTuple):
    load: float
    orders: Orders
    gradient_orders: Orders = (32, 16, 8)
    gradient_factor: float = 3  # on the load, since our backward pass has more Python
    matrices: int = 16  # Fewer leave lanes of a SIMD register idle.
    few: Few = Few()
    few_with_gradient: Few = Few()

    def limits(self, item_bytes: int, has_gradient: bool) -> Limits:
        place = (4, 8, 16).index(item_bytes)
        if not has_gradient:
            return Limits(self.matrices, self.load, self.orders[place])
        order = min(self.orders[place], self.gradient_orders[place])
        return Limits(self.matrices, self.load * self.gradient_factor, order)


def _table(rows: dict[str, Row]) -> dict[str, Row]:
    return {name: row for names, row in rows.items() for name in names.split()}


def _on_gpu(matrices: int, load: float, order: int, *few: Few) -> Row:
    return Row(load, (order,) * 3, (order,) * 3, 2, matrices, *few)


def _few(matrices: int, least: int, largest: int = LARGEST_ON_GPU) -> Few:
    return Few(matrices, range(least, largest + 1))


# Whole served calls were timed on one Zen 3 core, against torch 2.13, NumPy 2.4 and SciPy 1.17.
# Each load is about twice that at which the times are equal, and each order still has a gain.
_TO_24, _TO_32, _TO_48 = (24, 24, 24), (32, 32, 32), (48, 48, 48)
_TORCH = _table(
    {
        "inv inv_ex": Row(12_000, (48, 32, 32)),
        "solve solve_ex": Row(20_000, (32, 32, 24)),
        "det slogdet": Row(20_000, _TO_32, _TO_32),
        "lu_factor": Row(100_000, _TO_32),
        "lu": Row(100_000, (32, 32, 16), (8, 8, 4)),
        "ldl_solve": Row(100_000, (16, 16, 8)),
        "ldl_factor": Row(100_000, (24, 24, 16)),
        "cholesky cholesky_ex": Row(50_000, _TO_32, gradient_factor=1),
        "cholesky_solve lu_solve": Row(30_000, _TO_32),
        "cholesky_inverse": Row(25_000, (16, 16, 8)),
        "solve_triangular": Row(150_000, (16, 8, 8)),
        "matrix_power": Row(25_000, (8, 8, 4)),
        "lstsq": Row(100_000, (4, 4, 4)),
        "matrix_exp": Row(0, (32, 32, 16), (32, 32, 16), matrices=1),
        "qr geqrf orgqr ormqr": Row(10_000, (64, 48, 48)),
        "eigvalsh svdvals pinv": Row(6_000, (64, 64, 64), _TO_32),
        "matrix_rank matrix_norm cond": Row(12_000, (64, 48, 48), (16, 16, 16)),
        # These would gain up to 64 too, but at any order that we serve a lone matrix changes sign.
        "eigh svd": Row(8_000, _TO_32, _TO_32),
        # They are served together, so that their values are in the same order.
        "eig eigvals": Row(12_000, _TO_32, (16, 16, 16)),
        "matmul": Row(12_000, (8, 6, 4), (8, 6, 4), 2),
    }
)
# NumPy computes all but its products in double precision.
_NUMPY = _TORCH | _table(
    {
        "inv": Row(8_000, _TO_24),
        "solve det slogdet": Row(15_000, _TO_24),
        "cholesky": Row(40_000, _TO_32),
        "qr geqrf orgqr": Row(12_000, _TO_32),
        "eigh eigvalsh svd svdvals pinv eig eigvals": Row(5_000, (64, 64, 64)),
    }
)
# SciPy spends 10 to 60 us in Python on each matrix. From 1.18 on, some functions loop in C.
_IN_A_LOOP = Row(0, _TO_48)
_SCIPY = _NUMPY | _table(
    {
        "lu_factor lu_solve cholesky_solve solve_triangular": _IN_A_LOOP,
        "eigh eigvalsh eigh_generalized eigvalsh_generalized polar": _IN_A_LOOP,
        "matrix_exp": Row(0, (8, 8, 8), matrices=200),
        "schur logm solve_sylvester solve_continuous_lyapunov solve_discrete_lyapunov": _IN_A_LOOP,
        "qr_pivoted ldl_factor solve_tridiagonal": _IN_A_LOOP,
        "lu": Row(10_000, (48, 48, 32)),
        "sqrtm": Row(10_000, _TO_32),
    }
)
_OLDER_SCIPY = _SCIPY | _table({"cholesky qr svd svdvals pinv eig eigvals": _IN_A_LOOP})
ON_CPU = {"torch": _TORCH, "numpy": _NUMPY, "scipy": _SCIPY, "scipy before 1.18": _OLDER_SCIPY}
ON_CPU["jax"] = _TORCH  # It calls LAPACK much as torch does.

# A matrix that JAX is tracing may stand for a batch of any size. Up to this order we gain the most
# if it does, and lose at most a few us if it does not.
ORDER_IN_ANY_BATCH = {"cpu": 12, "cuda": 32}

# NumPy's own einsum takes about 3 ns for each term of its sums, and ours 50 us for each product.
LEAST_TERMS_OF_A_PRODUCT = 40_000

# For torch and CuPy, from docs/results/h100.csv. A served call adds about 60 us on the host to our
# time there, and one that can fail 30 us more for its wait. The comments give the faster library's
# time and then ours, in us, at the nearest size that was measured.
# For a few large matrices, whole served calls were timed against torch 2.11 on an H200. Those
# comments give the speedup in float32.
_LU = _on_gpu(32, 2.5e6, 256)  # 100000x3x3: 129, 22. 20000x16x16: 153, 42. 32x256x256: 1777, 430.
_CHOLESKY = _on_gpu(32, 2.5e6, 32)  # 100000x3x3: 201, 28.
_EIGH = _few(8, 33, 512)
ON_CUDA = _table(
    {
        # 4x512x512: 4 x. A lone matrix: 0.5 to 1.4 x. With a gradient, 16x128x128: 0.5 x.
        "inv inv_ex solve solve_ex det slogdet lu_factor": _LU._replace(
            few=_few(4, 256), few_with_gradient=_few(8, 512)
        ),
        "lu matrix_power": _LU,
        # 4x512x512: 2 x. At 64x64 the test of the pivots takes what we gain.
        "cholesky cholesky_ex": _CHOLESKY._replace(few=_few(4, 512)),
        "cholesky_solve cholesky_inverse": _CHOLESKY,
        "lu_solve": _on_gpu(32, 6e6, 32),  # 100000x4x4: 137, 29. 10000x32x32: 224, 45.
        "ldl_factor ldl_solve": _on_gpu(32, 0, 64),  # torch calls cuSOLVER for each matrix.
        "solve_triangular": _on_gpu(32, 2e7, 32),  # 10000x32x32: 116, 38.
        # They take 50 us or more a matrix. A lone one: 1.2 to 2.4 x, and 0.9 x if it is tall.
        # At order 64 its gain of 0.1 ms is hidden behind a program's launches.
        "qr": _on_gpu(8, 0, 256, _few(1, 128), _few(4, 128)),
        "geqrf orgqr ormqr": _on_gpu(8, 3e4, 256),  # 32x32x32: 340, 42. 32x16x16: 121, 31.
        # 100000x3x3: 1060, 27. A graded matrix takes us as long as three take torch, and above 512
        # longer still. That rules out lone ones, though others gain 1.8 to 7 x.
        "eigh eigvalsh": _on_gpu(32, 3e5, 100, _EIGH, _EIGH),
        # 100000x3x3: 18414, 33. A lone matrix: from 1.3 x at 48 to 12 x at 2048.
        "svd svdvals pinv matrix_rank matrix_norm cond": _on_gpu(
            8, 3e4, 256, _few(0, 33), _few(0, 128)
        ),
        "eig eigvals": _on_gpu(2, 0, 100),  # They take 500 us or more for each matrix.
        "lstsq": _on_gpu(32, 1e7, 32),  # 10000x32x8: 201, 83.
        # torch's waits for the device. 16x1024x1024: 1.3 x, and 1.0 x in float64.
        "matrix_exp": Row(0, (1024, 512, 128), (512, 128, 64), matrices=1),
        "matmul": _on_gpu(40_000, 1e5, 16),  # 100000x4x4: 167, 25. 20000x16x16: 77, 46.
    }
)
