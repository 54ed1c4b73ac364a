"""A run of a Hermitian matrix's eigenvalues, by their indices, with or without their vectors.

The derivative of a vector involves all the others, so it is that of a slice of the whole.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...arrays import adjoint
from ...backend import Backend
from ...dtypes import real_of
from ...operation import Composite, Operation, Output
from ...shapes import Cores, Problem
from ...types import Array, Options, Outcome, Shape
from ..declaring import fused
from .eigh import EIGH, EIGVALSH


class SubsetCores(Cores):
    """k values are wanted, from index t on."""

    def __call__(self, shapes: Sequence[Shape], options: Options) -> Problem:
        problem = super().__call__(shapes, options)
        bounds: Any = options
        (first, last), n = bounds, problem.sizes["n"]
        if not 0 <= first <= last < n:
            raise ValueError(
                f"subset_by_index must be (first, last) with 0 <= first <= last < {n}, but got "
                f"({first}, {last})."
            )
        problem.sizes.update(k=last - first + 1, t=first)
        return problem


_CORES = SubsetCores(("nn",))


def _sliced(whole: Operation, backend: Backend, x: Array, first: int, last: int) -> Outcome:
    outputs, codes = backend.run(whole, x)
    return [y[..., first : last + 1] for y in outputs], codes


def _of_upper_triangle(lower: Operation, backend: Backend, x: Array, *bounds: int) -> Outcome:
    return backend.run(lower, adjoint(backend.xp, x), options=bounds)


def _declare(whole: Operation, *outputs: Output) -> tuple[Composite, Composite]:
    name = whole.name
    lower = fused(name, _CORES, partial(_sliced, whole), *outputs, routine=f"{name}_subset")
    return lower, Composite(name, _CORES, partial(_of_upper_triangle, lower), generated="never")


# Each is a pair: for the lower triangle, and for the upper.
EIGH_SUBSETS = _declare(EIGH, Output("k", real_of), Output("nk"))
EIGVALSH_SUBSETS = _declare(EIGVALSH, Output("k", real_of))
