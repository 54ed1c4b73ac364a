"""What the derivatives of eigenvalues and of singular values share."""

from ...operation import Operation
from ...types import Array, Outcome
from .algebra import Algebra
from .rule import Derivatives, Point, Recorder, Rule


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
