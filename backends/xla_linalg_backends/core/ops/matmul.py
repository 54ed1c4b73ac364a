"""The matrix product."""

from dataclasses import replace

from ..backend import Backend
from ..dtypes import Domain
from ..fallback import direct
from ..operation import Output, Primitive
from ..shapes import Cores
from ..types import Array

MATMUL = Primitive(
    "matmul",
    Cores(("mk", "kn"), optional="mn"),
    direct.matmul,
    Domain.PRODUCT,
    can_fail=False,
    routine="matmul",
    outputs=(Output("mn"),),
)

# For composites, which keep their precision whatever the user's switches say.
EXACT_MATMUL = replace(MATMUL, domain=Domain.EXACT)


def exact_product(backend: Backend, a: Array, b: Array) -> Array:
    return backend.run(EXACT_MATMUL, a, b)[0][0]
