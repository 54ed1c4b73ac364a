"""CuPy's functions in terms of ours, with CuPy's argument names, shape rules and result types."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.types import Array

from .. import linalg
from . import _products
from ._serving import Ours, into, require
from ._target import Target


def target(cupy: ModuleType) -> Target:
    served, theirs = Target("cupy", cupy.ndarray), cupy.linalg
    for name, translation in _TRANSLATIONS.items():
        served.serves(theirs, name)(translation)
    # `matrix_rank` and the spectral norms call the one, and `matrix_power` the other.
    served.serves(theirs._decomposition, "svd")(_svd)
    served.serves(theirs._solve, "inv")(_TRANSLATIONS["inv"])
    for owner in (cupy, theirs):
        served.serves(owner, "matmul")(_matmul)
    served.serves(cupy.ndarray, "__matmul__")(_matmul)  # Unlike NumPy's, it is a Python class.
    served.serves(cupy, "einsum")(_einsum)
    return served


def as_cupy_would(ours: Ours, function: Callable[..., Any], /, *arrays: Any, **options: Any) -> Any:
    """By default CuPy does not wait to see whether a matrix fails, and its result is undefined."""
    if errstate.was_chosen() or import_module("cupyx").geterr()["linalg"] == "raise":
        return ours(function, *arrays, **options)
    ours.check(function, *arrays, **options)
    with errstate.errstate("nan"):
        result = ours.at_any_size(function, *arrays, **options)
    return result.clip(0, None) if function is linalg.matrix_rank else result


def _call(ours: Ours, function: Callable[..., Any], /, *arrays: Array, **options: Any) -> Any:
    result = as_cupy_would(ours, function, *arrays, **options)
    return tuple(result) if isinstance(result, tuple) else result


def _unary(function: Callable[..., Any], ours: Ours, /, a: Array) -> Any:
    return _call(ours, function, a)


def _hermitian(function: Callable[..., Any], ours: Ours, /, a: Array, UPLO: str = "L") -> Any:
    require(UPLO in ("L", "U"))
    return _call(ours, function, a, UPLO=UPLO)


def _solve(ours: Ours, a: Array, b: Array) -> Any:
    require(b.ndim == 1 or a.shape[:-1] == b.shape[:-1], "batch axes that differ")
    require(np.float16 not in (a.dtype, b.dtype), "mixed dtypes")
    return _call(ours, linalg.solve, *_products.promoted((a, b)))


def _qr(ours: Ours, a: Array, mode: str = "reduced") -> Any:
    if mode == "r":
        return _call(ours, linalg.qr, a)[1]
    return _call(ours, linalg.qr, a, mode=mode)


def _svd(ours: Ours, a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return _call(ours, linalg.svdvals, a)
    return _call(ours, linalg.svd, a, full_matrices=bool(full_matrices))


def _pinv(ours: Ours, a: Array, rcond: float = 1e-15) -> Any:
    require(isinstance(rcond, float | int))
    return _call(ours, linalg.pinv, a, rtol=rcond)


_TRANSLATIONS: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_unary, getattr(linalg, name))
        for name in ("inv", "det", "slogdet", "cholesky", "eig", "eigvals")
    },
    **{name: partial(_hermitian, getattr(linalg, name)) for name in ("eigh", "eigvalsh")},
    "solve": _solve,
    "qr": _qr,
    "svd": _svd,
    "pinv": _pinv,
}


def _matmul(ours: Ours, x1: Array, x2: Array, /, *, out: Any = None) -> Array:
    return into(out, _products.matmul(ours, x1, x2))


def _einsum(ours: Ours, subscripts: Any, /, *operands: Array, optimize: Any = False) -> Array:
    require(optimize in (False, True, "greedy", "optimal"))
    return _products.einsum(ours, subscripts, operands)
