"""The integer arithmetic for which a library raises, as a program then must."""

from collections.abc import Sequence

from .elementwise import apply
from .steps import Step, Steps, Value

NONE, _ZERO_DIVISOR, _NEGATIVE_EXPONENT = range(3)
OF_LIBRARY = {"numpy": _NEGATIVE_EXPONENT, "torch": _ZERO_DIVISOR}
OF_FUNCTION = {"floor_divide": _ZERO_DIVISOR, "remainder": _ZERO_DIVISOR, "pow": _NEGATIVE_EXPONENT}


def check(steps: Steps, kind: int, second: Value) -> None:
    test = "equal" if kind == _ZERO_DIVISOR else "less"
    marks = apply(steps, test, second, steps.constant(0, second.dtype))
    steps.write("refuse_if_marked", "bool", marks.labels.size, [], [marks], arguments=(kind,))


def with_only(steps: Sequence[Step], kind: int) -> list[Step]:
    """The checks of indices have no kind, and always stay."""
    return [x for x in steps if x.name != "refuse_if_marked" or x.arguments in ((), (kind,))]


def error(kind: int) -> Exception:
    if kind == _ZERO_DIVISOR:
        return RuntimeError("fuse: ZeroDivisionError: an integer is divided by zero.")
    return ValueError("fuse: Integers to negative integer powers are not allowed.")
