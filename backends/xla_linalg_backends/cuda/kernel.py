"""What routing knows of a call, and the kernel that it picks."""

from dataclasses import dataclass
from typing import NamedTuple

from ..core.dtypes import ITEM_BYTES
from ..core.types import Options

_NONE, _UNIT, _GENERAL = range(3)  # `Sweep` of substitution.hpp

SUBSTITUTIONS = ("solve_triangular", "lu_solve", "cholesky_solve")
REFLECTIONS = ("orgqr", "ormqr")


@dataclass(frozen=True)
class Call:
    routine: str
    dtype: str
    options: Options
    sizes: dict[str, int]  # by the letters of the shape rule
    sides: int  # the columns that a factorisation is applied to, or that Q has
    count: int  # of matrices in the batch
    distinct: int  # of those that the first operand holds

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def rows(self) -> int:
        return self.sizes.get("m", self.columns)

    @property
    def columns(self) -> int:
        return self.sizes["n"]


class Kernel(NamedTuple):
    """A C++ class of `kernels/entries`, the constants that it is compiled with, and its tasks."""

    name: str
    constants: dict[str, int]
    reason: str
    matrices_per_task: int = 1
    sides_per_task: int = 0  # 0 if a task takes them all
    untiled: tuple[int, ...] = ()  # the operands that it reads by their strides in any case
    warps: int = 0  # of a task that is a whole block
    room_bytes: int = 0  # of shared memory, for such a task's panel
    scratch_bytes: int = 0  # of global memory, for a panel that is too tall for that


def variant_constants(call: Call) -> dict[str, int]:
    """Return the constants that say which variant of its routine a call is."""
    match call.routine, tuple(map(bool, call.options)):
        case "solve_triangular", (upper, unit, adjoint):
            sweep = _UNIT if unit else _GENERAL
            sweeps = (sweep, _NONE) if upper == adjoint else (_NONE, sweep)
            return _system(sweeps, (adjoint, adjoint))
        case "lu_solve", (adjoint, *_):
            sweeps = (_GENERAL, _UNIT) if adjoint else (_UNIT, _GENERAL)
            return _system(sweeps, (adjoint, adjoint), pivoted=True)
        case "cholesky_solve", (upper,):
            return _system((_GENERAL, _GENERAL), (upper, not upper))
        case "cholesky", (upper,):
            return {"upper": upper}
        case "ormqr", (left, adjoint):
            return {"right": not left, "adjoint": adjoint}
        case "orgqr", _:
            return {"right": False, "adjoint": False}
        case "inv" | "inv_slogdet", _:
            return {"with_slogdet": call.routine == "inv_slogdet"}
        case "det" | "slogdet" | "lu_det" | "lu_slogdet", _:
            return {"logarithmic": call.routine.endswith("slogdet")}
    return {}


def _system(
    sweeps: tuple[int, int], adjoints: tuple[bool, bool], pivoted: bool = False
) -> dict[str, int]:
    """See given_factors.hpp."""
    names = ("forward", "backward", "forward_adjoint", "backward_adjoint", "pivoted")
    return dict(zip(names, (*sweeps, *adjoints, pivoted), strict=True))


def power_of_two_from(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def rounded_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
