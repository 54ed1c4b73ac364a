"""Serves NumPy, by replacing the compiled routines beneath its public functions.

So NumPy's own code still converts the arguments, dispatches on `__array_function__` and builds the
results, and a function that was imported or pickled earlier is the same object as ever. Only
`matmul`, which has nothing beneath it, and `pinv` are replaced themselves.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy._core import einsumfunc
from numpy.linalg import _linalg, _umath_linalg

from xla_linalg_backends.core.types import Array

from ... import linalg
from .. import _products
from .._imports import after_import
from .._serving import NotThisTime, Ours, into, require
from .._target import Target
from . import _samplers
from ._identity import keeping_identities
from ._warnings import without_warnings


class _NumpyTarget(Target):
    @contextmanager
    def while_in_place(self) -> Iterator[None]:
        with keeping_identities(), ExitStack() as undo:

            def keep_draws(random: ModuleType) -> None:
                undo.enter_context(_samplers.replacements(random).in_place(True))

            with after_import("numpy.random", keep_draws):
                yield


def target(numpy: ModuleType) -> Target:
    served = _NumpyTarget("numpy", np.ndarray)
    for gufuncs, (name, translation) in _GUFUNCS.items():
        served.serves(_umath_linalg, *gufuncs.split(), name=name, is_private=True)(
            partial(_as_gufunc, translation)
        )
    for owner, attribute in ((np, "matmul"), (einsumfunc, "matmul"), (_linalg, "_core_matmul")):
        served.serves(owner, attribute, name="matmul", is_private=owner is not np)(_matmul)
    served.serves(einsumfunc, "c_einsum", name="einsum", is_private=True)(_einsum)
    served.serves(np.linalg, "pinv")(_pinv)
    return served


def _as_gufunc(
    translation: Callable[..., Any], ours: Ours, /, *arrays: Array, signature: str
) -> Any:
    """The signature names double precision, whatever the arrays' own."""
    doubles = [x.astype(signature[0], casting="safe", copy=False) for x in arrays]
    return translation(ours, *doubles)


def _calling(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return lambda ours, *arrays: ours(function, *arrays, **options)


def _det(ours: Ours, a: Array) -> Array:
    return without_warnings(ours(linalg.det, a))


def _geqrf(ours: Ours, a: Array) -> Array:
    """It works in place, on a copy that `qr` has made."""
    a[...], tau = ours(linalg.geqrf, a)
    return tau


def _complete_q(ours: Ours, reflectors: Array, tau: Array) -> Array:
    *batch, rows, columns = reflectors.shape
    square = np.zeros((*batch, rows, rows), reflectors.dtype)
    square[..., :columns] = reflectors
    return ours(linalg.orgqr, square, tau)


# By gufunc, the public function that it is counted under, and its translation. `cond`,
# `matrix_rank`, `matrix_power` and the spectral norms are made of these and of `matmul`.
# NumPy 2.0 has one gufunc for wide matrices and one for tall ones.
_GUFUNCS: dict[str, tuple[str, Callable[..., Any]]] = {
    "inv": ("inv", _calling(linalg.inv)),
    "solve": ("solve", _calling(linalg.solve)),
    "solve1": ("solve", _calling(linalg.solve)),
    "det": ("det", _det),
    "slogdet": ("slogdet", _calling(linalg.slogdet)),
    "cholesky_lo": ("cholesky", _calling(linalg.cholesky)),
    "cholesky_up": ("cholesky", _calling(linalg.cholesky, upper=True)),
    "qr_r_raw qr_r_raw_m qr_r_raw_n": ("qr", _geqrf),
    "qr_reduced": ("qr", _calling(linalg.orgqr)),
    "qr_complete": ("qr", _complete_q),
    "eigh_lo": ("eigh", _calling(linalg.eigh)),
    "eigh_up": ("eigh", _calling(linalg.eigh, UPLO="U")),
    "eigvalsh_lo": ("eigvalsh", _calling(linalg.eigvalsh)),
    "eigvalsh_up": ("eigvalsh", _calling(linalg.eigvalsh, UPLO="U")),
    "eig": ("eig", _calling(linalg.eig)),
    "eigvals": ("eigvals", _calling(linalg.eigvals)),
    "svd svd_m svd_n": ("svdvals", _calling(linalg.svdvals)),
    "svd_s svd_m_s svd_n_s": ("svd", _calling(linalg.svd, full_matrices=False)),
    "svd_f svd_m_f svd_n_f": ("svd", _calling(linalg.svd)),
}


def as_numpy_would(ours: Ours, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Run a function of the standard as NumPy does: all but products in double precision."""
    name = function.__name__
    if name == "matmul" or (name == "matrix_power" and args[1] >= 0):
        return without_warnings(ours(function, *args, **options))
    x = args[0]
    ours.check(function, *args, **options)
    if name in ("pinv", "matrix_rank") and options.get("rtol") is None:
        options["rtol"] = max(x.shape[-2:]) * float(np.finfo(x.dtype).eps)
    double = np.promote_types(x.dtype, np.float64)
    doubles = [y.astype(double, copy=False) if isinstance(y, np.ndarray) else y for y in args]
    result = ours(function, *doubles, **options)
    if name in ("det", "matrix_power", "pinv"):
        without_warnings(result)
    if x.dtype.type is double.type:  # The byte order may differ.
        return result
    return [*map(_in_single, result)] if isinstance(result, tuple) else _in_single(result)


def _in_single(x: Array) -> Array:
    return x.astype({"f": np.float32, "c": np.complex64}.get(x.dtype.kind, x.dtype))


def _pinv(
    ours: Ours, a: Array, rcond: float | None = None, hermitian: bool = False, **rtol: float | None
) -> Array:
    """Its parts would be served too, but take twice as long."""
    require(rtol.keys() <= {"rtol"} and (rcond is None or not rtol) and not hermitian)
    tolerance = rtol.get("rtol", 1e-15 if rcond is None else rcond)
    require(isinstance(tolerance, float | int | None))
    return as_numpy_would(ours, linalg.pinv, a, rtol=tolerance)


def _matmul(ours: Ours, x1: Array, x2: Array, /, out: Any = None) -> Array:
    return into(out, without_warnings(_products.matmul(ours, x1, x2)))


def _einsum(ours: Ours, subscripts: Any, /, *operands: Array, out: Any = None) -> Array:
    if all(x.flags.f_contiguous for x in operands) and any(x.flags.fnc for x in operands):
        raise NotThisTime("operands in Fortran order")  # NumPy promises a result like them.
    return into(out, _products.einsum(ours, subscripts, operands))
