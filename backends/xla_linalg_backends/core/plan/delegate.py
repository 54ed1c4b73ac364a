"""What an adapter provides for a library that plans calls itself, as Dask does for its blocks."""

from collections.abc import Sequence
from typing import Protocol

from ..operation import Operation
from ..types import Array, Options, Summary


class Delegate(Protocol):
    """Takes whole calls, in place of a planner. It checks them, and answers for `errstate`."""

    name: str

    def call(
        self, operation: Operation, arrays: Sequence[Array], options: Options
    ) -> Sequence[Array]: ...

    def call_ex(
        self, operation: Operation, arrays: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        """Return the outputs and then the failure codes, whatever `errstate` says."""

    def explain(
        self, operation: Operation, arrays: Sequence[Array], options: Options
    ) -> Summary: ...
