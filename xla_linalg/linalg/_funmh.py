"""Any elementwise function of the eigenvalues of a Hermitian matrix."""

from collections.abc import Callable
from functools import partial

import array_api_compat

from xla_linalg_backends.core.dtypes import SINGLE_OF_HALF
from xla_linalg_backends.core.errors import blamed_on
from xla_linalg_backends.core.ops.hermitian_functions.funmh import (
    FUNMH_FACTORS,
    FUNMH_PRODUCT,
    FUNMH_PRODUCT_WITH_PARAMETERS,
    FUNMH_PRODUCT_WITH_SLOPES,
    FUNMH_STEPS,
)
from xla_linalg_backends.core.types import Array
from xla_linalg_backends.fusion.arrays import recording_of
from xla_linalg_backends.registry import find, torch_is_compiling

from ._dispatch import Probe, call
from ._options import dtype_name

Function = Callable[[Array], Array]


def funmh(x: Array, f: Function, /) -> Array:
    """Return `V f(w) V^H`, from the eigenvalues `w` and eigenvectors `V` of Hermitian matrices.

    Only the lower triangle is read. In torch and JAX, the derivative is exact where eigenvalues
    repeat, also with respect to the arrays that `f` closes over.

    Parameters
    ----------
    f : callable
        Maps an array of real eigenvalues, of shape (..., n), to a real or complex one of the same
        shape, entry by entry. For a derivative it is called again, once with one more leading
        axis. A matrix fails if `f` is not finite at one of its eigenvalues.

    Examples
    --------
    >>> linalg.funmh(np.array([[1.0, 3.0], [3.0, 1.0]]), abs)
    array([[3., 1.],
           [1., 3.]])
    """
    if not callable(f):
        raise TypeError(f"funmh: f must be callable, but got {f!r}.")
    if isinstance(x, Probe):
        return call(FUNMH_STEPS, (x,))
    backend = None if _is_tensor(x) else find(type(x))
    if backend is None:
        return _funmh(x, f)
    # The arrays that are made between our calls, by f too, must belong to a captured graph.
    with blamed_on("funmh"):
        device = backend.describe(x).device
    run = backend.safe_in_graphs(lambda arrays, _: ([_funmh(arrays[0], f)], None), device)
    return run((x,), False)[0][0]


def _funmh(x: Array, f: Function) -> Array:
    given = dtype_name(x)
    if given in SINGLE_OF_HALF:  # The factors and f keep single precision.
        result = _funmh(_converted(x, SINGLE_OF_HALF[given]), f)
        return _converted(result, given) if dtype_name(result) == SINGLE_OF_HALF[given] else result
    w, v = call(FUNMH_FACTORS, (x,))
    # The NaN of a failed matrix would reach the gradients of what f closes over.
    if _is_tensor(w):
        w = w.where(w == w, 1)
    elif _is_jax(w):
        w = w.__array_namespace__().where(w == w, w, 1)
    values = f(w + 0)  # It may write to its argument.
    if getattr(values, "shape", None) != w.shape:
        raise ValueError(
            f"funmh: f must return an array of its argument's shape, {tuple(w.shape)}, but "
            f"returned {getattr(values, 'shape', values)!r}."
        )
    if not dtype_name(values).startswith("complex"):
        return _product(x, w, v, f, values)
    real, imaginary = (partial(_part, name) for name in ("real", "imag"))
    hermitian = _product(x, w, v, lambda t: real(f(t)), real(values))
    return hermitian + 1j * _product(x, w, v, lambda t: imaginary(f(t)), imaginary(values))


def _part(name: str, z: Array) -> Array:
    """The standard's arrays need not have these attributes."""
    if hasattr(z, name):
        return getattr(z, name)
    return getattr(array_api_compat.array_namespace(z), name)(z)


def _product(x: Array, w: Array, v: Array, f: Function, values: Array) -> Array:
    if not torch_is_compiling() and (recording := recording_of([w])):
        if recording.records and w.shape[-1] > 0:
            from xla_linalg_backends.fusion import matrix_functions

            values = values.to(w.dtype)
            slopes = matrix_functions.divided_differences(lambda t: f(t + 0).to(w.dtype), w, values)
            return call(FUNMH_PRODUCT_WITH_SLOPES, (v, x, values, slopes), (False,))[0]
    elif _is_tensor(w) and w.shape[-1] > 0:
        from xla_linalg_backends.torch.slopes import (
            depends_only_on,
            divided_differences,
            is_eager,
            needs_a_derivative,
        )

        values = values.to(w.dtype)
        if needs_a_derivative(w):
            has_diagonal = is_eager(w) and values.requires_grad
            slopes = divided_differences(lambda t: f(t + 0).to(w.dtype), w, values, has_diagonal)
            if has_diagonal and not depends_only_on(values, w):
                again = f(w.detach() + 0).to(w.dtype)
                return call(FUNMH_PRODUCT_WITH_PARAMETERS, (v, x, values, slopes, again), (True,))[
                    0
                ]
            return call(FUNMH_PRODUCT_WITH_SLOPES, (v, x, values, slopes), (has_diagonal,))[0]
        if needs_a_derivative(values):
            slopes = v.real.new_zeros(v.shape)
            return call(FUNMH_PRODUCT_WITH_SLOPES, (v, x, values, slopes), (False,))[0]
    elif _is_jax(w) and w.shape[-1] > 0:
        from xla_linalg_backends.jax import slopes as by_jax
        from xla_linalg_backends.jax.arrays import is_traced

        if is_traced(w, values):
            values = values.astype(w.dtype)
            slopes = by_jax.divided_differences(lambda t: f(t).astype(w.dtype), w, values)
            return call(FUNMH_PRODUCT_WITH_SLOPES, (v, x, values, slopes), (False,))[0]
    return call(FUNMH_PRODUCT, (v, values))[0]


def _is_jax(x: Array) -> bool:
    return not _is_tensor(x) and getattr(find(type(x)), "name", "") == "jax"


def _is_tensor(x: Array) -> bool:
    return hasattr(x, "requires_grad")


def _converted(x: Array, dtype: str) -> Array:
    if not _is_tensor(x):
        return x.astype(dtype)
    import torch

    return x.to(getattr(torch, dtype))
