"""What the derivatives of eigenvalues and of singular values share."""

import math

from ..operation import Operation
from ..types import Array, Outcome
from .algebra import Algebra
from .rule import Derivatives, Point, Recorder, Rule

# Values closer than this many sqrt(n) eps of the largest count as one repeated value. Rounding
# splits such a value by up to about a third of it.
_RESOLUTION = 8


def reciprocals(on: Algebra, x: Array, values: Array) -> Array:
    """Return 1 / x for a matrix of gaps or sums of the values, and 0 where x is within rounding.

    A loss that is smooth there has only rounding errors to divide by that x.
    """
    xp, n, limits = on.xp, int(values.shape[-1]), on.xp.finfo(values.dtype)
    if n == 0:
        return x
    largest = xp.max(xp.abs(on.detach(values)), axis=-1)[..., None, None]
    lost = xp.abs(x) <= (largest * (_RESOLUTION * math.sqrt(n) * limits.eps)).clip(limits.tiny)
    return xp.where(lost, 0, 1 / xp.where(lost, 1, x))


def inverse_gaps(on: Algebra, values: Array) -> Array:
    """Return 1 / (values[j] - values[i]) at [i, j]."""
    return reciprocals(on, values[..., None, :] - values[..., None], values)


def values_only(operation: Operation, whole: Rule, place: int) -> Rule:
    """Declare an operation that gives one result of another, whose vectors its derivatives need."""

    def with_vectors(on: Algebra, at: Point) -> Point:
        return at._replace(results=on.run(whole.operation, *at.operands.values()))

    def jvp(on: Algebra, at: Point, *tangents: Array) -> Derivatives:
        return (whole.jvp(on, with_vectors(on, at), *tangents)[place],)

    def vjp(on: Algebra, at: Point, gvalues: Array) -> Derivatives:
        gradients = [gvalues if i == place else None for i in range(len(whole.results))]
        return whole.vjp(on, with_vectors(on, at), *gradients)

    def record(recorder: Recorder, *arrays: Array) -> Outcome:
        if not recorder.expects_a_derivative(arrays):
            return recorder.apply(rule, arrays, ())
        outputs, codes = recorder.apply(whole, arrays, ())  # One decomposition, and not two.
        return (outputs[place],), codes

    rule = Rule(
        operation.name,
        operation,
        jvp,
        vjp,
        keeps=tuple(range(len(whole.cores))),
        keeps_results=False,
        outputs=(whole.results[place],),
        record=record,
    )
    return rule
