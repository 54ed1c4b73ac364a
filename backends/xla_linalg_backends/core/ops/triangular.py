"""Solves with triangular matrices, alone or as the factors of LU and Cholesky."""

from collections.abc import Callable

from ..fallback import direct
from ..operation import Output, Primitive
from ..shapes import Cores
from ..types import Outcome

SINGULAR = "is singular (pivot {} is zero). Add a small multiple of the identity, or use pinv."


def _declare(name: str, portable: Callable[..., Outcome], **cores: str) -> Primitive:
    return Primitive(
        name,
        Cores(tuple(cores.values()), optional="k", names=tuple(cores)),
        portable,
        bad_pivot=SINGULAR,
        unpromoted="pivots",
        routine=name,
        outputs=(Output("nk"),),
    )


SOLVE_TRIANGULAR = _declare("solve_triangular", direct.solve_triangular, a="nn", b="nk")
CHOLESKY_SOLVE = _declare("cholesky_solve", direct.cholesky_solve, factor="nn", b="nk")
LU_SOLVE = _declare("lu_solve", direct.lu_solve, lu="nn", b="nk", pivots="n")
