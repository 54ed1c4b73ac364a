"""The rule of each operation that has one."""

from ..cholesky import CHOLESKY, CHOLESKY_EX
from ..composites.rank import MATRIX_RANK, PINV, PINV_WITH_FACTORS
from ..lu import INV, INV_EX, SOLVE, SOLVE_EX
from ..operation import Operation
from . import (
    determinant,
    eigen,
    exponential,
    factorisations,
    generalized,
    hermitian_functions,
    inverses,
    polar,
    products,
    reflectors,
    singular,
    solves,
)
from .pseudo_inverse import PINV_RULE, RANK_RULE, WITH_FACTORS_RULE
from .rule import Rule

_FAMILIES = (
    *(determinant, eigen, exponential, factorisations, generalized),
    *(inverses, products, reflectors, singular, solves),
)

RULES: dict[Operation, Rule] = {
    rule.operation: rule for family in _FAMILIES for rule in family.RULES
}
RULES |= {PINV: PINV_RULE, PINV_WITH_FACTORS: WITH_FACTORS_RULE, MATRIX_RANK: RANK_RULE}
RULES |= {INV_EX: RULES[INV], SOLVE_EX: RULES[SOLVE], CHOLESKY_EX: RULES[CHOLESKY]}
RULES |= hermitian_functions.RULE_OF.items()
RULES |= polar.RULE_OF.items()
