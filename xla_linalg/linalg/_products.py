"""Products and powers. Integers stay integers, and NaN and inf follow IEEE rules."""

from collections.abc import Sequence

from xla_linalg_backends.core.ops.einsum import EINSUM
from xla_linalg_backends.core.ops.matmul import MATMUL
from xla_linalg_backends.core.ops.multi_dot import MULTI_DOT
from xla_linalg_backends.core.ops.power import NEGATIVE_POWER, POWER
from xla_linalg_backends.core.ops.products import (
    CROSS,
    OUTER,
    TENSORDOT,
    VECDOT,
)
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import integer, integers


def matmul(x1: Array, x2: Array, /) -> Array:
    """Multiply matrices, as `@` does. A 1-D operand is a vector, and loses its axis in the result.

    Examples
    --------
    >>> linalg.matmul(np.array([[1, 2], [3, 4]]), np.array([1, 1]))
    array([3, 7])
    """
    return call(MATMUL, (x1, x2))[0]


def multi_dot(arrays: Sequence[Array], /) -> Array:
    """Multiply a chain of two or more matrices, in the order that takes the least arithmetic.

    Batch axes broadcast. The first and the last may be 1-D, as in `matmul`.

    Examples
    --------
    >>> linalg.multi_dot([np.ones((5, 2, 3)), np.ones((3, 4)), np.ones(4)]).shape
    (5, 2)
    """
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"multi_dot: needs a list of arrays, but got {type(arrays).__name__}.")
    if len(arrays) < 2:
        raise ValueError(f"multi_dot: needs at least two arrays, but got {len(arrays)}.")
    return call(MULTI_DOT, tuple(arrays))[0]


def matrix_power(x: Array, n: int, /) -> Array:
    """Raise square matrices to an integer power. A negative one inverts, and fails as `inv` does.

    Examples
    --------
    >>> linalg.matrix_power(np.array([[1, 1], [1, 0]]), 10)
    array([[89, 55],
           [55, 34]])
    """
    n = integer("matrix_power", "n", n)
    return call(NEGATIVE_POWER if n < 0 else POWER, (x,), (n,))[0]


def tensordot(
    x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    """Contract the last `axes` axes of `x1` with the first of `x2`, or the two lists of axes given.

    Contracted axes must have equal sizes: they do not broadcast.

    Examples
    --------
    >>> linalg.tensordot(np.ones((2, 3, 4)), np.ones((3, 5)), axes=([1], [0])).shape
    (2, 4, 5)
    """
    if not isinstance(axes, Sequence):
        return call(TENSORDOT, (x1, x2), (integer("tensordot", "axes", axes),))[0]
    if len(axes) != 2:
        raise ValueError(f"tensordot: axes must be an integer or two sequences, but got {axes!r}.")
    pair = tuple(integers("tensordot", "axes", side) for side in axes)
    return call(TENSORDOT, (x1, x2), (pair,))[0]


def einsum(subscripts: str, /, *operands: Array) -> Array:
    """Multiply arrays and sum over axes, which `subscripts` names by NumPy's rules.

    Each operand has a letter for each axis, and `...` stands for axes that broadcast. The result
    has the letters after `->`, or else those that occur once, in alphabetical order. Operands are
    contracted in pairs, the one with the smallest product first. The result is never a view.

    Examples
    --------
    >>> linalg.einsum("...i,ij,...j->...", np.ones((4, 2)), np.eye(2), np.ones((4, 2)))
    array([2., 2., 2., 2.])
    """
    if not isinstance(subscripts, str):
        raise TypeError(
            f"einsum: subscripts must be a string, but got {type(subscripts).__name__}."
        )
    if not operands:
        raise TypeError("einsum: needs at least one array after the subscripts.")
    return call(EINSUM, operands, (subscripts,))[0]


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Return `sum(conj(x1) * x2)` along an axis. The other axes broadcast.

    Examples
    --------
    >>> linalg.vecdot(np.array([[1j, 2.0]]), np.array([1j, 3.0]))
    array([7.+0.j])
    """
    return call(VECDOT, (x1, x2), (integer("vecdot", "axis", axis),))[0]


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Return the cross products along an axis of length 3. The other axes broadcast.

    Examples
    --------
    >>> linalg.cross(np.array([1, 0, 0]), np.array([0, 1, 0]))
    array([0, 0, 1])
    """
    return call(CROSS, (x1, x2), (integer("cross", "axis", axis),))[0]


def outer(x1: Array, x2: Array, /) -> Array:
    """Return `x1[i] * x2[j]` for two 1-D arrays. Neither is conjugated.

    Examples
    --------
    >>> linalg.outer(np.array([1, 2]), np.array([3, 4]))
    array([[3, 4],
           [6, 8]])
    """
    return call(OUTER, (x1, x2))[0]
