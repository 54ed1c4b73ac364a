"""The complex Schur form A = Z T Z^H."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from ...arrays import adjoint, taxicab, without_repeats
from ...backend import Backend
from ...derivative import Derivative, Derivatives
from ...dtypes import complex_of
from ...operation import Decomposition, Output, Primitive, only_as_kernel
from ...shapes import SQUARE, Cores
from ...types import Array, Outcome
from ..matmul import exact_product

_T = TypeVar("_T")
# The order up to which a call on a GPU is one kernel, in which few warps fit. On an H100, roots of
# 20000x16x16 take 1421 us so and 913 by stages, and Sylvester equations of 50000x8x8 1452 and 929.
LARGEST_IN_ONE_KERNEL = 4
_NOISE = 12  # roundings in an eigenvalue of a small Schur form


def _refuse(*arguments: object) -> Derivatives:
    raise NotImplementedError(
        "schur: it has no derivative. Use eig, sqrtm, logm or solve_sylvester, or detach its input."
    )


SCHUR = Primitive(
    "schur",
    SQUARE,
    lambda backend, x: backend.routines.schur(x),
    skips_repeats=True,
    outputs=(Output("nn", complex_of), Output("nn", complex_of)),
    derivative=Derivative(_refuse, _refuse, saves_results=0),
)
# On a GPU, a warp whose marks are all zero returns at once, and leaves its results unwritten.
SCHUR_WHERE_MARKED = Primitive(
    "schur_where_marked",
    Cores(("nn", "1")),
    only_as_kernel,
    promoted_operands=1,
    unpromoted="factors",
    outputs=SCHUR.outputs,
)


class Form(NamedTuple):
    """A = D Z T Z^H D^-1, where D has a column of `units` on its diagonal.

    As operands of a composite, the last three only serve the computation, and have no derivative.
    """

    a: Array
    units: Array
    t: Array
    z: Array

    def transposed(self, xp: Any) -> "Form":
        """T^T is upper triangular too, once its rows and columns are reversed."""
        t, z = xp.flip(self.t.mT, axis=(-2, -1)), xp.flip(xp.conj(self.z), axis=-1)
        return Form(self.a.mT, 1 / self.units, t, z)

    def adjoint(self, xp: Any) -> "Form":
        t, z = xp.flip(adjoint(xp, self.t), axis=(-2, -1)), xp.flip(self.z, axis=-1)
        return Form(adjoint(xp, self.a), 1 / self.units, t, z)


def cores_of_form(core: str) -> tuple[str, ...]:
    return core, f"{core[0]}1", core, core


def in_units(x: Array, rows: Array, columns: Array) -> Array:
    """Return D^-1 X E, for the units of D and of E."""
    return x * (1 / rows * columns.mT)


def from_units(x: Array, rows: Array, columns: Array) -> Array:
    return x * (rows * (1 / columns).mT)


@dataclass(frozen=True)
class ByForms:
    """A decomposition in three stages, of which the second finds the Schur forms.

    `balance` takes the coefficients as constants, and returns a matrix and its units for each form.
    `finish` takes the operands, and then the units, T and Z of each form.
    """

    balance: Decomposition
    finish: Decomposition
    marks: Array = None  # for SCHUR_WHERE_MARKED

    def __call__(self, backend: Backend, *operands: Array) -> Outcome:
        xp, given = backend.xp, coefficients(operands)
        distinct = [without_repeats(backend, x, core_rank=2) for x in given]
        constants = map(backend.detach, distinct) if backend.records else distinct
        found, _ = self.balance(backend, *constants)
        schur, *marks = (SCHUR,) if self.marks is None else (SCHUR_WHERE_MARKED, self.marks)
        forms, failures = list[Array](), []
        for matrix, units in zip(found[::2], found[1::2], strict=True):
            (t, z), own = backend.run(schur, matrix, *marks)
            forms += units, t, z
            failures.append((own, t.shape[-1]))
        (y,), last = self.finish(backend, *distinct, *operands[len(given) :], *forms)
        if is_repeated := any(map(operator.is_not, distinct, given)):
            batch = xp.broadcast_shapes(*(x.shape[:-2] for x in operands))
            y = xp.broadcast_to(y, (*batch, *y.shape[-2:]))

        def all_codes() -> Array | None:
            """They count from the result's order. The later steps fail too, but do not know why."""
            codes = last
            for own, order in reversed(failures):
                if own is not None and codes is not None:
                    codes = xp.where(own != 0, own + (y.shape[-1] - order), codes)
            return xp.broadcast_to(codes, batch) if is_repeated and codes is not None else codes

        return (y,), all_codes


def coefficients(operands: Sequence[_T]) -> Sequence[_T]:
    """Those of an equation come before its right-hand side."""
    return operands[:-1] or operands


def product(backend: Backend, left: Array, middle: Array, right: Array) -> Array:
    return exact_product(backend, exact_product(backend, left, middle), right)


def values_and_noise(xp: Any, a: Array, t: Array, z: Array) -> tuple[Array, Array]:
    """Return rows of the eigenvalues and of their rounding errors.

    Those are as large as the rows and columns that a Schur vector mixes, if it mixes any. A graded
    matrix's small row counts for as little as its place on the diagonal.
    """
    down, values = {"axis": -2, "keepdims": True}, xp.linalg.diagonal(t)[..., None, :]
    sizes, limits = taxicab(xp, a), xp.finfo(t.dtype)
    lines = xp.minimum(xp.max(sizes, axis=-1), xp.max(sizes, axis=-2))
    largest = xp.max(lines, axis=-1, keepdims=True) + float(limits.smallest_normal)
    lines = xp.maximum(lines * (lines / largest), xp.linalg.diagonal(sizes))
    weights, unit = xp.square(xp.real(z)) + xp.square(xp.imag(z)), _NOISE + t.shape[-1] / 4
    noise = xp.sum(weights * lines[..., None], **down) + taxicab(xp, values)
    mixes = xp.sum(xp.astype(weights > 0, weights.dtype), **down) > 1
    return values, xp.where(mixes, noise * (unit * limits.eps), 0.0)
