"""The calls of `scipy.linalg` that give explicit triangular factors, and its banded solve."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xla_linalg_backends.core.arrays import adjoint
from xla_linalg_backends.core.ops.ldl import Unpacked
from xla_linalg_backends.core.types import Array

from .. import linalg
from ._scipy_linalg import _call, _results, _serves
from ._serving import NotThisTime, Ours, require


@_serves("lu")
def _lu(
    ours: Ours,
    a: Array,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    require(a.shape[-2:] != (1, 1), "1x1 matrices, whose results have other dtypes")
    permutation, lower, upper = _call(ours, linalg.lu, a)
    if not (permute_l or p_indices):
        return np.ascontiguousarray(permutation.real), lower, upper
    rows = permutation.real.argmax(axis=-1)
    if permute_l:
        return np.take_along_axis(lower, rows[..., None], axis=-2), upper
    return rows.astype(np.int32), lower, upper


@_serves("ldl")
def _ldl(
    ours: Ours,
    A: Array,
    lower: bool = True,
    hermitian: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
) -> Any:
    require(lower and (hermitian or A.dtype.kind != "c"), "another form of the factors")
    ld, pivots = _call(ours, linalg.ldl_factor, A)
    if np.linalg.diagonal(A).imag.any():
        raise NotThisTime("a diagonal is not real")
    factors = Unpacked(np, pivots, ld.shape[:-2])
    outer, half = factors.outer(ld) + factors.ones, factors.half_of_blocks(ld)
    order = np.argsort(factors.places[..., -1])
    return _results("ldl", outer.astype(ld.dtype), half + adjoint(np, half), order)


def solve_tridiagonal(bands: Array, b: Array) -> Array:
    """It has the name by which the call is judged and counted."""
    return linalg.solve_tridiagonal(bands[..., 2, :-1], bands[..., 1, :], bands[..., 0, 1:], b)


@_serves("solve_banded")
def _solve_banded(
    ours: Ours,
    l_and_u: Sequence[int],
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    require(ab.shape[-2:-1] == (3,) and ab.shape[-1] > 1, "another band")
    if any(map(np.ndim, l_and_u)) or tuple(l_and_u) != (1, 1):
        raise NotThisTime("another band")
    return _call(ours, solve_tridiagonal, ab, b)
