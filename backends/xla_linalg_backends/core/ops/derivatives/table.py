"""The rule of each operation that has one."""

from ...operation import Operation
from . import (
    determinant,
    eigen,
    exponential,
    factorisations,
    gaps,
    generalized,
    hermitian_functions,
    inverses,
    nuclear_norm,
    polar,
    products,
    pseudo_inverse,
    reflectors,
    singular,
    solves,
    unknown,
)
from .rule import Rule

_FAMILIES = (
    *(determinant, eigen, exponential, factorisations, gaps, generalized, hermitian_functions),
    *(inverses, nuclear_norm, polar, products, pseudo_inverse, reflectors, singular, solves),
    unknown,
)

RULES: dict[Operation, Rule] = {
    operation: rule
    for family in _FAMILIES
    for rule in family.RULES
    for operation in rule.serves or (rule.operation,)
}
