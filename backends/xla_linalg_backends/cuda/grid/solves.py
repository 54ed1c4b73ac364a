"""The triangular, Cholesky and LU solves, and the inverse from LU."""

from ...core.plan.call import variant_constants
from .copies import ENTRY, IDENTITY, NONZERO_ENTRY, ONE, ZERO, Checks, finish, load, permutation
from .matrices import ABSENT
from .products import LOWER, UPPER, solve
from .schedule import Schedule

_UNIT, _GENERAL = 1, 2  # `Sweep` of substitution.hpp


def substitute(on: Schedule) -> None:
    variant, (result,), checks = variant_constants(on.call), on.outputs, Checks(on)
    sweeps = [
        (triangle, variant[name], variant[f"{name}_adjoint"])
        for triangle, name in ((LOWER, "forward"), (UPPER, "backward"))
        if variant[name]
    ]
    read = {-triangle if adjoint else triangle for triangle, _, adjoint in sweeps}
    divides = any(kind == _GENERAL for _, kind, _ in sweeps)
    below, above = (ENTRY if triangle in read else ZERO for triangle in (LOWER, UPPER))
    wanted = below, NONZERO_ENTRY if divides else ONE, above
    n, inverts = result.rows, on.call.routine == "lu_inverse"
    factors = load(on, on.allocate(n, n), on.inputs[0], wanted, checks)
    origins = positions = ABSENT
    if variant["pivoted"]:
        origins, positions = permutation(on, on.inputs[-1], checks)
    # The inverse is U^-1 L^-1 P. With P last, the forward sweep can skip the identity's zeros.
    permutes_last = inverts or (variant["pivoted"] and variant["forward_adjoint"])
    x = on.allocate(n, result.columns) if permutes_last else result
    if inverts:
        load(on, x, wanted=IDENTITY)
    else:
        load(on, x, on.inputs[1], rows=ABSENT if permutes_last else origins)
    for triangle, kind, adjoint in sweeps:
        a = factors.adjoint() if adjoint else factors
        solve(on, a, x, triangle, kind == _UNIT, is_triangular=inverts and triangle == LOWER)
    if inverts:
        finish(on, result, checks, x, columns=positions)
    else:
        finish(on, result, checks, x if permutes_last else ABSENT, rows=positions)
