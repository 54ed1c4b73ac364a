"""`jax.numpy.linalg` in terms of ours, with JAX's signatures, dtypes, results and derivatives.

A served call is one jitted function, which also gives the vectors their signs.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from importlib import import_module
from operator import mul
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.numpy.linalg import EighResult, EigResult, QRResult, SlogdetResult, SVDResult

from xla_linalg_backends.core import errstate, reentrancy
from xla_linalg_backends.core.dtypes import ITEM_BYTES
from xla_linalg_backends.core.types import Array

from .. import linalg
from . import _jax_backward, _signs, _wins
from ._limits import (
    ENTRIES_OF_A_MATRIX,
    HAVE_FREE_SIGNS,
    ON_CPU,
    ON_CUDA,
    ORDER_IN_ANY_BATCH,
)
from ._refusals import TRACING
from ._serving import NotCovered, Ours, require, require_a_failure
from ._sharing import Shared
from ._tally import Tally
from ._target import Target

# JAX has formulas for these orders, which XLA fuses with their neighbours.
_CLOSED_FORMS = {"det": (2, 3), "slogdet": (1, 2)}
# The gate knows only the CPU's limits. These are served below them, on a GPU or for their signs.
_BELOW_THE_GATE = ("qr", "eigvals", *HAVE_FREE_SIGNS)


def _executor(arrays: Sequence[Array]) -> Any:
    """Importing the adapter may be what imports JAX, and so this module."""
    return import_module("xla_linalg_backends.jax.executor").expected_executor(arrays)


def _is_traced(x: Array) -> bool:
    return isinstance(x, jax.core.Tracer)


def _subclasses(kind: Any) -> Iterator[type]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


@Shared
@contextmanager
def _traced_anew() -> Iterator[None]:
    """A jitted function would go on calling whatever it was first traced with."""
    jax.clear_caches()
    try:
        yield
    finally:
        jax.clear_caches()


class _JaxTarget(Target):
    tracers = frozenset(_subclasses(jax.core.Tracer))

    @staticmethod
    def describe(x: Array) -> Hashable:
        place = None if _is_traced(x) else getattr(x, "sharding", "host")
        return x.shape, x.dtype, getattr(x, "weak_type", False), place

    @staticmethod
    def mode() -> Hashable:
        switches = jax.enable_x64, jax.default_device, jax.numpy_dtype_promotion
        return errstate.state.get().mode, *[switch.value for switch in switches]

    @staticmethod
    def device_type(x: Array) -> str:
        return str(_executor([x]).device)

    def while_in_place(self) -> AbstractContextManager[object]:
        return _jax_backward.followed(self)

    @contextmanager
    def serving(self, tally: Tally) -> Iterator[None]:
        with _traced_anew(), super().serving(tally):
            yield

    def keeps_signs(self) -> str:
        return TRACING if _jax_backward.came_late() else super().keeps_signs()

    def can_turn(self, vectors: Array) -> bool:
        return isinstance(vectors, jax.Array) and all(type(n) is int for n in vectors.shape)

    def turned(self, arrays: Sequence[Array], are_ours: bool) -> Sequence[Array]:
        return arrays if are_ours else _turned(*arrays)


def target(module: ModuleType) -> Target:
    concrete = import_module("jax._src.array").ArrayImpl
    served = _JaxTarget("jax", concrete, np.ndarray, *_JaxTarget.tracers)
    for name, translation in _TRANSLATIONS.items():
        served.serves(jnp.linalg, name, any_size=name in _BELOW_THE_GATE)(translation)
    return served


# Whether a call is served, and how it runs


def _serve(
    ours: Ours, name: str, function: Callable[..., Any], arrays: Sequence[Array], *options: Any
) -> Any:
    """Return `function(*arrays, *options)`, on arrays that are promoted as JAX would."""
    require(all(hasattr(x, "shape") for x in arrays), "not a plain array")
    reports = errstate.state.get().mode in ("raise", "defer")
    if not ours.is_known_to_win:
        _check(name, arrays, reports or _wins.FORCED in _wins.SWITCHES)
    ours.name, ours.has_won = name, True
    if reports:
        if _wins.keeps_their_signs("jax", name, _JaxTarget.device_type(arrays[0]), arrays[0]):
            require_a_failure(arrays)
        return _promoting(function, options, *arrays)
    return _jitted(name, function, options)(*arrays)


@lru_cache(256)
def _jitted(name: str, function: Callable[..., Any], options: tuple[Any, ...]) -> Any:
    def call(*arrays: Array) -> Any:
        # A transform may trace it again, outside the call that we serve.
        with reentrancy.guard(), errstate.errstate("nan"):
            return _promoting(function, options, *arrays)

    call.__name__ = call.__qualname__ = name
    return jax.jit(call)


def _promoting(function: Callable[..., Any], options: Sequence[Any], *arrays: Array) -> Any:
    dtype = _dtype(arrays)
    return function(*(jnp.asarray(x, dtype) for x in arrays), *options)


def _dtype(arrays: Sequence[Array]) -> Any:
    """Integers become floats of their width, or of 32 bits."""
    dtype = jnp.result_type(*arrays)
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return jnp.dtype("float64" if dtype.itemsize == 8 else "float32")


def _check(name: str, arrays: Sequence[Array], at_any_size: bool) -> None:
    require(_dtype(arrays).name in ITEM_BYTES, "a dtype that we have no kernels for")
    require(all(type(n) is int for x in arrays for n in x.shape), "a symbolic shape")
    require(all(0 not in x.shape for x in arrays), "an empty array")
    require(arrays[0].ndim >= 2, "not a matrix")
    if at_any_size:
        return
    on = _executor(arrays)
    if isinstance(kernels := on.kernels(on.device), str):
        raise NotCovered(kernels)
    if reason := _why_not(name, on.device, arrays):
        raise NotCovered(reason)


def _why_not(name: str, device: str, arrays: Sequence[Array]) -> str:
    *batch, rows, columns = arrays[0].shape
    if columns in _CLOSED_FORMS.get(name, ()):
        return _wins.NEVER
    row = (ON_CUDA if device == "cuda" else ON_CPU["jax"])[name]
    is_traced = any(map(_is_traced, arrays))
    limits = row.limits(_dtype(arrays).itemsize, has_gradient=is_traced)  # A trace does not tell.
    # The right-hand sides take as much room as the matrix does.
    width = max([columns, *(x.shape[-1] for x in arrays[1:] if x.ndim > 1)])
    entries, count = rows * width, math.prod(jnp.broadcast_shapes(*(x.shape[:-2] for x in arrays)))
    # A call costs more through JAX, so it needs the wider margin.
    few = row.few if name == "svd" else row.few_with_gradient
    if (batch or name == "svd") and few.wins(count, rows, width, _dtype(arrays).name):
        return ""
    if entries > limits.order**2:
        return _wins.LARGE
    # JAX's vectors would need a second call for their signs.
    if (is_traced or name in HAVE_FREE_SIGNS) and entries <= ORDER_IN_ANY_BATCH[device] ** 2:
        return ""
    if count == 1 and not batch:
        return _wins.LONE
    # The least load pays for our Python, of which a compiled program has none.
    is_light = not is_traced and count * (rows * columns + ENTRIES_OF_A_MATRIX) < limits.load
    return _wins.SMALL * (count < limits.matrices or is_light)


# What a served call computes


def _hermitian_part(a: Array) -> Array:
    return (a + a.mT.conj()) / 2


@jax.jit  # type: ignore[untyped-decorator]
def _turned(*vectors: Array) -> list[Array]:
    def constants(xp: Any, x: Array) -> tuple[Any, ...]:
        return _signs.constants(np, np.empty(x.shape[-2:], x.dtype))

    detached = [*map(jax.lax.stop_gradient, vectors)]
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return _signs.turned(jnp, vectors, detached, mul, constants)


def _factor(a: Array, upper: bool) -> Array:
    """JAX leaves the zeros of a failed factor."""
    factor = jnp.tril(linalg.cholesky(_hermitian_part(a)))
    return factor.mT.conj() if upper else factor


def _sign_and_logarithm(a: Array) -> Any:
    return SlogdetResult(*linalg.slogdet(a))


def _qr_factors(a: Array, mode: str) -> Any:
    q, r = linalg.qr(a, mode="complete" if mode == "complete" else "reduced")
    return r if mode == "r" else QRResult(q, r)


def _hermitian_pairs(a: Array) -> Any:
    values, vectors = linalg.eigh(_hermitian_part(a))
    return EighResult(values, *_turned(vectors))


def _hermitian_values(a: Array) -> Array:
    return linalg.eigvalsh(_hermitian_part(a))


def _eigenpairs(a: Array) -> Any:
    values, vectors = linalg.eig(a)
    return EigResult(values, *_turned(vectors))


def _singular_triples(a: Array, full_matrices: bool) -> Any:
    u, values, vh = linalg.svd(a, full_matrices=full_matrices)
    u, vh = _turned(u, vh)
    return SVDResult(u, values, vh)


def _pseudo_inverse(a: Array, rtol: float | None) -> Array:
    default = 10 * max(a.shape[-2:]) * float(jnp.finfo(a.dtype).eps)
    return linalg.pinv(a, rtol=default if rtol is None else rtol)


def _rank(a: Array) -> Array:
    return jnp.maximum(linalg.matrix_rank(a), 0).astype(int)


# JAX's signatures


def _unary(name: str, function: Callable[..., Any], ours: Ours, /, a: Array) -> Any:
    return _serve(ours, name, function, [a])


def _solve(ours: Ours, /, a: Array, b: Array) -> Any:
    return _serve(ours, "solve", linalg.solve, [a, b])


def _cholesky(
    ours: Ours, /, a: Array, *, upper: bool = False, symmetrize_input: bool = True
) -> Any:
    require(symmetrize_input)  # Otherwise JAX's derivative reads the triangle that it does not.
    return _serve(ours, "cholesky", _factor, [a], bool(upper))


def _qr(ours: Ours, /, a: Array, mode: str = "reduced") -> Any:
    require(mode in ("reduced", "complete", "r"))
    return _serve(ours, "qr", _qr_factors, [a], mode)


def _eigh(ours: Ours, /, a: Array, UPLO: str | None = None, symmetrize_input: bool = True) -> Any:
    require(symmetrize_input and UPLO in (None, "L", "U"))
    return _serve(ours, "eigh", _hermitian_pairs, [a])


def _eigvalsh(
    ours: Ours, /, a: Array, UPLO: str | None = "L", *, symmetrize_input: bool = True
) -> Any:
    require(symmetrize_input and UPLO in (None, "L", "U"))
    return _serve(ours, "eigvalsh", _hermitian_values, [a])


def _svd(
    ours: Ours,
    /,
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    require(not hermitian and subset_by_index is None)
    if not compute_uv:
        return _svdvals(ours, a)
    return _serve(ours, "svd", _singular_triples, [a], bool(full_matrices))


def _svdvals(ours: Ours, x: Array, /) -> Any:
    return _serve(ours, "svdvals", linalg.svdvals, [x])


def _pinv(
    ours: Ours, /, a: Array, rtol: Any = None, hermitian: bool = False, *, rcond: Any = None
) -> Any:
    require(not hermitian and (rtol is None or rcond is None))
    tolerance = rcond if rtol is None else rtol
    require(tolerance is None or isinstance(tolerance, int | float))
    return _serve(ours, "pinv", _pseudo_inverse, [a], tolerance)


def _matrix_rank(
    ours: Ours, /, M: Array, rtol: Any = None, *, hermitian: bool = False, tol: Any = None
) -> Any:
    require(not hermitian and rtol is None and tol is None)
    return _serve(ours, "matrix_rank", _rank, [M])


_TRANSLATIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_unary, name, getattr(linalg, name)) for name in ("inv", "det", "eigvals")},
    "slogdet": partial(_unary, "slogdet", _sign_and_logarithm),
    "eig": partial(_unary, "eig", _eigenpairs),
    "solve": _solve,
    "cholesky": _cholesky,
    "qr": _qr,
    "eigh": _eigh,
    "eigvalsh": _eigvalsh,
    "svd": _svd,
    "svdvals": _svdvals,
    "pinv": _pinv,
    "matrix_rank": _matrix_rank,
}
