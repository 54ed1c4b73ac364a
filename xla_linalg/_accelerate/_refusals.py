"""How a translation leaves a call to the library."""

TRACING = "traced, transformed or not dense"
SINGULAR = "a matrix is singular or failed"


class NotCovered(Exception):
    """The call is one for the library, as is any with the same shapes, dtypes and options."""

    def __init__(self, reason: str = "an option that we lack") -> None:
        self.reason = reason


class NotThisTime(NotCovered):
    """The same, for a reason that depends on values or on the library's state."""


class Singular(NotThisTime):
    """We found out only by doing the work."""

    def __init__(self) -> None:
        super().__init__(SINGULAR)


def require(covered: object, reason: str = "an option that we lack") -> None:
    if not covered:
        raise NotCovered(reason)
