"""The gradient of a gather that is too large for a kernel. The standard has no function for it."""

import math

from ..core.backend import Backend
from ..core.dtypes import Domain
from ..core.operation import Composite, Output
from ..core.shapes import Problem
from ..core.types import Array, Outcome, Shape


def _add_at(backend: Backend, terms: Array, places: Array, shape: Shape) -> Outcome:
    """Add each term at its place, in C order, of an array of zeros. Only torch comes here."""
    total = terms.new_zeros(math.prod(shape))
    return (total.index_put_((places,), terms, accumulate=True).view(shape),), None


ADD_AT = Composite(
    "add_at",
    lambda shapes, options: Problem(options[0], {}),  # type: ignore[arg-type]
    _add_at,
    Domain.ANY,
    can_fail=False,
    promoted_operands=1,
    outputs=(Output(""),),
)
