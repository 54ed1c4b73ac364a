"""Leaves a matrix to the library if it fails, or if it is singular to working precision.

The library rounds differently, so it might refuse such a matrix where we do not. Each call reads
one value back unless there is one.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from operator import index
from typing import Any

import numpy as np

from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.errors import LinAlgError
from xla_linalg_backends.core.fallback.routines import results_of
from xla_linalg_backends.core.ops.strict import STRICT, nearness
from xla_linalg_backends.core.types import Array

from ..linalg._dispatch import ResultWithInfo
from ..linalg._lu import LUFactorResult, SlogdetResult
from ..linalg._options import flag
from ._refusals import Singular, require

# A large batch of random matrices has a few such. Up to this share, the library sees only those.
_FEW = 1 / 16
_RESULT_TYPES = {"slogdet": SlogdetResult, "lu_factor": LUFactorResult}


def checked(
    backend: Backend,
    function: Callable[..., Any],
    operands: Sequence[Any],
    options: Mapping[str, Any],
    asks_in_part: bool,
) -> Any:
    """Return the function's result, or raise Singular if the library must make the whole call.

    With `asks_in_part`, the library's function is the one of that name in the backend's namespace.
    """
    name, a = function.__name__, operands[0]
    try:
        if name.removesuffix("_ex") in STRICT:
            require(a.shape[-1] == a.shape[-2], "not square")
            return _factored(backend, function, operands, options, asks_in_part)
        if _inverts(name, operands, options) and _doubtful(backend, "det", [a])[1] is not None:
            raise Singular
        if name not in _TESTS_OF_RESULT:
            with errstate.raising_forward():
                return function(*operands, **options)
        result = function(*operands, **options)
    except LinAlgError:
        raise Singular from None
    if not _TESTS_OF_RESULT[name](backend, a, result, options):
        raise Singular
    return result


def _inverts(name: str, operands: Sequence[Any], options: Mapping[str, Any]) -> bool:
    if name == "matrix_power":
        return index(operands[-1]) < 0
    # The least row or column of a singular matrix's inverse need not be large.
    return name == "cond" and options.get("p") in (-1, -math.inf)


def _factored(
    backend: Backend,
    function: Callable[..., Any],
    operands: Sequence[Array],
    options: Mapping[str, Any],
    asks_in_part: bool,
) -> Any:
    name, xp = function.__name__.removesuffix("_ex"), backend.xp
    require(len(operands) == 1 + (name == "solve") and {*options} <= {"upper"})
    require(name == "cholesky" or not options)
    upper = (flag(name, "upper", options.get("upper", False)),) if name == "cholesky" else ()
    is_watched, is_vector = backend.is_watched(operands), operands[-1].ndim == 1
    arrays = [operands[0], operands[1][:, None]] if is_vector else operands
    outputs, doubtful = _doubtful(backend, name, arrays, upper)
    theirs = None
    if doubtful is not None:
        if not asks_in_part or name == "lu_factor":
            raise Singular
        theirs = _ask_library(backend, name, arrays, options, doubtful)
    if is_watched:  # The strict call has no derivative.
        result = function(*operands, **options)
        if theirs and not xp.all(xp.isfinite(results_of(result)[name == "slogdet"][doubtful])):
            raise Singular
        return result
    if theirs:
        for y, part in zip(outputs, theirs, strict=True):
            y[doubtful] = part
    if name in _RESULT_TYPES:
        return _RESULT_TYPES[name](*outputs)
    (y,) = outputs
    result = y[..., 0] if is_vector else y
    if name == function.__name__:
        return result
    return ResultWithInfo(result, xp.zeros(y.shape[:-2], dtype=xp.int32, device=y.device))


def _doubtful(
    backend: Backend, name: str, arrays: Sequence[Array], options: tuple[bool, ...] = ()
) -> tuple[Sequence[Array], Array | None]:
    """Return the results, and a mask of the matrices that failed, if any did."""
    if backend.is_watched(arrays):
        arrays = [*map(backend.detach, arrays)]
    operation = STRICT[name]
    outputs, codes = backend.plan(operation, arrays, options, "").run(arrays, True)
    return outputs, codes != 0 if codes is not None and codes.any() else None


def _ask_library(
    backend: Backend, name: str, arrays: Sequence[Array], options: Mapping[str, Any], mask: Array
) -> Sequence[Array]:
    """If it objects, the whole call runs again, so that the error names the right matrix."""
    xp = backend.xp
    if int(mask.sum()) > _FEW * math.prod(mask.shape):
        raise Singular
    parts = [xp.broadcast_to(backend.detach(x), (*mask.shape, *x.shape[-2:]))[mask] for x in arrays]
    try:
        with np.errstate(all="ignore"):
            results = results_of(getattr(xp.linalg, name)(*parts, **options))
    except (np.linalg.LinAlgError, backend.routines.convergence_error):
        raise Singular from None
    if not xp.all(xp.isfinite(results[-1])):  # It may have a warning to give.
        raise Singular
    return results


def _cond(backend: Backend, a: Array, result: Any, options: Mapping[str, Any]) -> bool:
    y, least = backend.detach(result), nearness(backend.xp, a.dtype)
    return bool(backend.xp.all((y > least) & (y < 1 / least)))  # Order -2 is the reciprocal.


def _lstsq(backend: Backend, a: Array, result: Any, options: Mapping[str, Any]) -> bool:
    """Below full rank, each of LAPACK's drivers has its own idea of the rank."""
    values = backend.detach(result.singular_values)
    regular = result.rank == values.shape[-1]
    if options.get("rcond") is not None:  # By default the rank allows for the columns' units.
        regular &= values[..., -1] > nearness(backend.xp, a.dtype) * values[..., 0]
    return bool(backend.xp.all(regular))


def _ldl_factor(backend: Backend, a: Array, result: Any, options: Mapping[str, Any]) -> bool:
    """Only a 1x1 block can be singular."""
    xp, ld = backend.xp, backend.detach(result.ld)
    sizes = xp.abs(xp.linalg.diagonal(ld))
    least = nearness(xp, a.dtype) * xp.max(sizes, axis=-1, keepdims=True)
    return bool(xp.all((sizes > least) | (result.pivots < 0)))


# By function: says from the result that no matrix is singular. A failed one's NaN compares False.
_TESTS_OF_RESULT: dict[str, Callable[..., bool]] = {
    "cond": _cond,
    "lstsq": _lstsq,
    "ldl_factor": _ldl_factor,
}
