"""What the choice of a kernel knows of a call, on any device."""

import math
from dataclasses import dataclass

import numpy as np

from ..dtypes import ITEM_BYTES
from ..operation import Primitive
from ..ops.least_squares import cutoffs
from ..shapes import Problem
from ..types import Layout, Options

_NONE, _UNIT, _GENERAL = range(3)  # `Sweep` of substitution.hpp

SUBSTITUTIONS = ("solve_triangular", "lu_solve", "cholesky_solve")
TRIANGULAR = ("triangular_sylvester", "triangular_stein", "triangular_root", "triangular_log")
# In the order of `Iteration` in eig/iterations.hpp
ITERATIONS = ("denman_beavers", "smith_sylvester", "smith_lyapunov", "smith_stein")
UPDATES = ("cholesky_update", "cholesky_downdate")
REFLECTIONS = ("orgqr", "ormqr")
_DEFAULT_CUTOFFS = {"pinv": cutoffs.standard_default, "lstsq": cutoffs.least_squares_default}

# Up to this order a matrix gives the same bits in any batch, so the batch may not affect its sums.
SAME_BITS_UP_TO = 16


@dataclass(frozen=True)
class Call:
    routine: str
    dtype: str
    options: Options
    sizes: dict[str, int]  # by the letters of the shape rule
    nrhs: int  # the columns that a factorisation is applied to, or that Q has
    count: int  # of matrices in the batch
    distinct: int  # of those that the first operand holds
    square_order: int  # of the largest result that is square whatever the input's shape, or 0
    strict: int = 0

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def rows(self) -> int:
        return self.sizes.get("m", self.columns)

    @property
    def columns(self) -> int:
        return self.sizes["n"]

    @property
    def tolerance(self) -> float:
        """Return the cut-off of a pinv or lstsq, relative to the greatest singular value."""
        default = _DEFAULT_CUTOFFS.get(self.routine)
        if default is None:
            return 0.0
        rtol = self.options[0]
        if isinstance(rtol, float):
            return rtol
        half = rtol if isinstance(rtol, cutoffs.HalfDefault) else None
        return default((self.rows, self.columns), float(np.finfo(self.dtype).eps), half)


def describe_call(primitive: Primitive, problem: Problem, first: Layout, options: Options) -> Call:
    sizes, result = problem.sizes, primitive.outputs[0].core
    nrhs = sizes.get("k", sizes[result[-1]] if result else 0)
    distinct = math.prod(first.distinct_shape(2)[:-2])
    count = math.prod(problem.batch)
    square = [sizes[y.core[0]] for y in primitive.outputs if y.core in ("mm", "nn")]
    return Call(
        primitive.routine,
        first.dtype,
        options,
        sizes,
        nrhs,
        count,
        distinct,
        max(square, default=0),
        primitive.strict,
    )


def variant_constants(call: Call) -> dict[str, int]:
    """Return the constants that say which variant of its routine a call is."""
    match call.routine, tuple(map(bool, call.options)):
        case "solve_triangular", (upper, unit, adjoint):
            sweep = _UNIT if unit else _GENERAL
            sweeps = (sweep, _NONE) if upper == adjoint else (_NONE, sweep)
            return _system(sweeps, (adjoint, adjoint))
        case "lu_inverse", _:
            return _system((_UNIT, _GENERAL), (False, False), pivoted=True)
        case "lu_solve", (adjoint,):
            sweeps = (_GENERAL, _UNIT) if adjoint else (_UNIT, _GENERAL)
            return _system(sweeps, (adjoint, adjoint), pivoted=True)
        case "cholesky_solve", (upper,):
            return _system((_GENERAL, _GENERAL), (upper, not upper))
        case "cholesky" | "cholesky_inverse", (upper,):
            return {"upper": upper, "strict": call.strict}
        case "ormqr", (left, adjoint):
            return {"right": not left, "adjoint": adjoint}
        case "orgqr", _:
            return {"right": False, "adjoint": False}
        case "inv" | "inv_slogdet", _:
            return {"with_slogdet": call.routine == "inv_slogdet", "strict": call.strict}
        case "det" | "slogdet" | "lu_det" | "lu_slogdet", _:
            return {"logarithmic": call.routine.endswith("slogdet"), "strict": call.strict}
        case "solve" | "lu_factor" | "lu_repair" | "ldl_factor", _:
            return {"strict": call.strict}
    return {}


def _system(
    sweeps: tuple[int, int], adjoints: tuple[bool, bool], pivoted: bool = False
) -> dict[str, int]:
    """See `Sweeps` in thread_warp/substitution.hpp."""
    names = ("forward", "backward", "forward_adjoint", "backward_adjoint", "pivoted")
    return dict(zip(names, (*sweeps, *adjoints, pivoted), strict=True))
