"""A valid call of every public function, for tests that must hold for all of them."""

from typing import Any, NamedTuple

import numpy as np

from xla_linalg import explain, linalg, namespace

from .families import gaussian, invertible, well_conditioned


class Call(NamedTuple):
    name: str
    # a: general, h: positive definite, f: a factor, t: tau, b: two columns, 3: 3-vectors, v: 1-D,
    # s: small enough that the exponential of ten times it is finite, d: a contraction,
    # p: not Hermitian, with its eigenvalues in the right half plane, e and g: the bands of a
    # tridiagonal matrix, beside and on its diagonal
    operands: str = "a"
    extra: tuple = ()
    options: Any = None
    can_fail: bool = True  # for a NaN anywhere in a triangle of its first operand

    def __str__(self):
        parts = [self.name, *self.extra, *(self.options or {}).values()]
        return "-".join(str(part) for part in parts if not callable(part))

    @property
    def function(self):
        return multi_dot if self.name == "multi_dot" else getattr(linalg, self.name)

    def arrays(self, batch, n, dtype, seed=0):
        makers = {
            "a": lambda seed: invertible((*batch, n, n), dtype, seed),
            "h": lambda seed: well_conditioned((*batch, n, n), dtype, seed),
            "f": lambda seed: well_conditioned((*batch, n, n), dtype, seed) / 2,
            "s": lambda seed: invertible((*batch, n, n), dtype, seed) / 4,
            "d": lambda seed: invertible((*batch, n, n), dtype, seed) / 64,
            "p": lambda seed: makers["h"](seed) + 4 * makers["d"](seed),
            "t": lambda seed: gaussian((*batch, n), dtype, seed) / 8,
            "e": lambda seed: gaussian((*batch, max(n - 1, 0)), dtype, seed),
            "g": lambda seed: gaussian((*batch, n), dtype, seed) + 12,
            "b": lambda seed: gaussian((*batch, n, 2), dtype, seed),
            "3": lambda seed: gaussian((*batch, n, 3), dtype, seed),
            "v": lambda seed: gaussian(n, dtype, seed),
        }
        return [makers[kind](seed + i) for i, kind in enumerate(self.operands)]

    def on(self, method, arrays):
        """Make the call through `target.run`, `target.call`, `explain` or `directly`."""
        arrays = list(arrays)
        if self.name == "cholesky_solve":
            arrays.reverse()
        if self.name in ("lu_solve", "ldl_solve"):
            arrays.insert(1, _swaps_with_the_last_row(arrays))
        if self.name == "einsum":
            arrays.insert(0, "...ij,...jk->...ki")
        if self.name == "multi_dot" and method is explain:
            return explain(linalg.multi_dot, arrays)
        return method(self.function, *arrays, *self.extra, **(self.options or {}))


def multi_dot(*arrays):
    return linalg.multi_dot(arrays)


def _swaps_with_the_last_row(operands):
    # A test may have spoiled the other.
    x = next(x for x in operands if hasattr(x, "dtype") and not hasattr(x, "nnz"))
    xp, n = namespace(x), x.shape[-2]
    return xp.full((n,), n, dtype=xp.int32, device=getattr(x, "device", None))


def directly(function, *args, **kwargs):
    return function(*args, **kwargs)


def outputs(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_close(result, expected, ulps=200):
    for y, reference in zip(outputs(result), outputs(expected), strict=True):
        assert (y.shape, y.dtype) == (reference.shape, reference.dtype)
        unit = np.finfo(y.dtype).eps if y.dtype.kind in "fc" else 0
        scale = max(1, abs(reference).max(initial=0))
        np.testing.assert_allclose(y, reference, rtol=0, atol=ulps * unit * scale, equal_nan=False)


def assert_all_nan(y):
    assert np.isnan(y.real).all()
    assert y.dtype.kind != "c" or np.isnan(y.imag).all()


def assert_failed_alone(result, clean, failed):
    for y, expected in zip(outputs(result), outputs(clean), strict=True):
        assert_all_nan(y[failed])
        np.testing.assert_array_equal(y[~failed], expected[~failed])


def _softsign(w):
    return w / (1 + abs(w))


CALLS = [
    *(Call(name) for name in ("inv", "inv_ex", "inv_slogdet", "det", "slogdet")),
    *(Call(name) for name in ("qr", "svd", "svdvals", "pinv", "matrix_rank", "eig", "eigvals")),
    *(Call(name, "h") for name in ("cholesky", "cholesky_ex", "eigh", "eigvalsh")),
    Call("cholesky", "h", options={"upper": True}),
    Call("solve", "ab"),
    Call("solve_ex", "av"),
    *(Call(name) for name in ("lu", "lu_factor", "geqrf", "qr_pivoted")),
    Call("ldl_factor"),
    Call("ldl_solve", "fb"),
    Call("cholesky_update", "fb"),
    Call("solve_tridiagonal", "egeb", can_fail=False),
    Call("lu_solve", "fb"),
    Call("solve_triangular", "fb", options={"upper": False}),
    Call("cholesky_solve", "fv"),
    Call("cholesky_inverse", "f"),
    Call("orgqr", "ft", can_fail=False),
    Call("ormqr", "ftb", can_fail=False),
    Call("matrix_power", extra=(-2,)),
    Call("matrix_norm", options={"ord": "nuc"}),
    Call("lstsq", "ab"),
    *(Call(name, "hh") for name in ("eigh_generalized", "eigvalsh_generalized")),
    *(Call(name) for name in ("polar", "nearest_rotation")),
    *(Call(name, "h") for name in ("sqrtmh", "logmh")),
    Call("funmh", "h", extra=(_softsign,)),
    Call("powmh", "h", extra=(-0.3,), options={"floor": 1.5}),
    *(Call(name, "s") for name in ("expmh", "matrix_exp")),
    Call("schur"),
    *(Call(name, "p") for name in ("sqrtm", "logm")),
    Call("solve_sylvester", "pha"),
    Call("solve_continuous_lyapunov", "pa"),
    Call("solve_discrete_lyapunov", "da"),
    Call("cond"),
    Call("cond", extra=(1,)),
    Call("norm", can_fail=False),
    Call("norm", options={"ord": 2, "axis": (-1, -2)}),
    *(Call("matrix_power", extra=(n,), can_fail=False) for n in (0, 3)),
    *(Call(name, can_fail=False) for name in ("matrix_norm", "vector_norm", "trace")),
    *(Call(name, can_fail=False) for name in ("diagonal", "matrix_transpose")),
    Call("matmul", "ab", can_fail=False),
    Call("einsum", "ab", can_fail=False),
    Call("tensordot", "av", options={"axes": 1}, can_fail=False),
    Call("vecdot", "aa", can_fail=False),
    Call("cross", "33", can_fail=False),
    Call("outer", "vv", can_fail=False),
    Call("multi_dot", "aab", can_fail=False),
]
ON_SCHUR_FORMS = (
    "schur",
    "sqrtm",
    "logm",
    "solve_sylvester",
    "solve_continuous_lyapunov",
    "solve_discrete_lyapunov",
)
# Their kernels work on a matrix in memory.
IN_MEMORY = ("qr_pivoted", "ldl_factor", "ldl_solve", "cholesky_update", "solve_tridiagonal")
FALLIBLE = [call for call in CALLS if call.can_fail]


def is_left_to_others(target, call):
    """Say whether a test of every function leaves this one out on a target of this name.

    These would cost the host several builds, and both libraries' routes run the same code.
    test_accuracy_schur.py and test_accuracy_pivoted.py have these targets.
    """
    is_repeated = "-host-" in target or target == "torch-cpu-library"
    names = *ON_SCHUR_FORMS, *IN_MEMORY, "lu"
    return is_repeated and isinstance(call, Call) and call.name in names
