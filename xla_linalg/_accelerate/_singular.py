"""Leaves a matrix to the library if it fails, or if it is singular to working precision.

The library rounds differently, so it might refuse such a matrix where we do not. Each call reads
one value back unless there is one.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from operator import index
from typing import Any

import numpy as np

from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.errors import LinAlgError
from xla_linalg_backends.core.fallback.routines import results_of
from xla_linalg_backends.core.ops.strict import ORDINARY, STRICT, WELL_CONDITIONED, nearness
from xla_linalg_backends.core.types import Array, Options

from .. import linalg
from ..linalg._dispatch import ResultWithInfo
from ..linalg._ldl import LDLFactorResult
from ..linalg._lu import LUFactorResult, SlogdetResult
from ..linalg._options import flag
from ._refusals import Singular, require

# A large batch of random matrices has a few such. Up to this share, the library sees only those.
_FEW = 1 / 16
_RESULT_TYPES = {
    "slogdet": SlogdetResult,
    "lu_factor": LUFactorResult,
    "ldl_factor": LDLFactorResult,
}


def checked(
    backend: Backend,
    function: Callable[..., Any],
    operands: Sequence[Any],
    options: Mapping[str, Any],
    asks_in_part: bool,
    by_condition: bool = False,
) -> Any:
    """Return the function's result, or raise Singular if the library must make the whole call.

    With `asks_in_part`, the library's function is the one of that name in the backend's namespace.
    """
    name, a = function.__name__, operands[0]
    try:
        if name.removesuffix("_ex") in STRICT:
            return _factored(backend, name, operands, options, asks_in_part, by_condition)
        if name == "matrix_power" and (power := index(operands[-1])) < 0:
            inverse = _factored(backend, "inv", [a], {}, asks_in_part)
            return checked(backend, function, (inverse, -power), options, asks_in_part)
        # The least row or column of a singular matrix's inverse need not be large.
        if name == "cond" and (order := options.get("p")) in (-1, -math.inf):
            inverse = _factored(backend, "inv", [a], {}, False)
            return linalg.matrix_norm(a, ord=order) * linalg.matrix_norm(inverse, ord=order)
        if name not in _TESTS_OF_RESULT:
            with errstate.raising_forward():
                return function(*operands, **options)
        result = function(*operands, **options)
    except LinAlgError:
        raise Singular from None
    if not _TESTS_OF_RESULT[name](backend, a, result, options):
        raise Singular
    return result


def _factored(
    backend: Backend,
    called: str,
    operands: Sequence[Array],
    options: Mapping[str, Any],
    asks_in_part: bool,
    by_condition: bool = False,
) -> Any:
    name, xp, a = called.removesuffix("_ex"), backend.xp, operands[0]
    require(a.shape[-1] == a.shape[-2], "not square")
    require(len(operands) == 1 + (name == "solve") and {*options} <= {"upper"})
    require(name == "cholesky" or not options)
    upper = (flag(name, "upper", options.get("upper", False)),) if name == "cholesky" else ()
    is_watched, is_vector = backend.is_watched(operands), operands[-1].ndim == 1
    arrays = [a, operands[1][:, None]] if is_vector else operands
    plain = [*map(backend.detach, arrays)] if is_watched else arrays
    strict = (WELL_CONDITIONED if by_condition else STRICT)[name]
    # In forward mode the backend would record the parts, even of detached arrays.
    plan = (
        backend.planner.plan(strict, plain, upper)
        if is_watched
        else backend.plan(strict, plain, upper, "")
    )
    outputs, codes = plan.run(plain, True)
    if codes is not None and codes.any():
        doubtful = codes != 0
        if not asks_in_part or name.endswith("factor"):
            raise Singular
        # Our backward pass will factor these too.
        if is_watched and not xp.all(xp.isfinite(outputs[-1][doubtful])):
            raise Singular
        theirs = _ask_library(backend, name, plain, options, doubtful)
        for y, part in zip(outputs, theirs, strict=True):
            y[doubtful] = part
    if is_watched:
        outputs = _recorded(name, arrays, upper, outputs)
    if name in _RESULT_TYPES:
        return _RESULT_TYPES[name](*outputs)
    (y,) = outputs
    result = y[..., 0] if is_vector else y
    if name == called:
        return result
    return ResultWithInfo(result, xp.zeros(y.shape[:-2], dtype=xp.int32, device=y.device))


def _recorded(
    name: str, arrays: Sequence[Array], options: Options, outputs: Sequence[Array]
) -> Any:
    """Give a strict call the derivative of the ordinary one. Only torch watches its arrays."""
    operators = import_module("xla_linalg_backends.torch.operators").OPERATORS
    return operators[ORDINARY[name].derivative].recorded(arrays, options, outputs)


def _ask_library(
    backend: Backend, name: str, arrays: Sequence[Array], options: Mapping[str, Any], mask: Array
) -> Sequence[Array]:
    """If it objects, the whole call runs again, so that the error names the right matrix."""
    xp = backend.xp
    if int(mask.sum()) > _FEW * math.prod(mask.shape):
        raise Singular
    parts = [xp.broadcast_to(x, (*mask.shape, *x.shape[-2:]))[mask] for x in arrays]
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


# Their kernels return the measure itself, so it only has to be read. A failed matrix's NaN compares
# False.
_TESTS_OF_RESULT: dict[str, Callable[..., bool]] = {"cond": _cond, "lstsq": _lstsq}
