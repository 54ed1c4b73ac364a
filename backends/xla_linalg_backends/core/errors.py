"""Failure codes, and the exception that reports them.

A code is 0, the 1-based failing pivot, or one of those below. n is the number of columns.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

_MOST_NAMED = 5
_SHIFT = "Add a small multiple of the identity, or give powmh a positive floor."


def not_finite(n: int) -> int:
    return n + 1


def not_converged(n: int) -> int:
    return n + 2


def bad_exchange(n: int) -> int:
    return n + 3


def not_semidefinite(n: int) -> int:
    return n + 4


def not_definite(n: int) -> int:
    return n + 5


def zero_eigenvalue(n: int) -> int:
    return n + 6


def nearly_singular(n: int) -> int:
    return n + 7


class LinAlgError(np.linalg.LinAlgError):
    """One or more matrices of a batch failed.

    For torch tensors it is also a `torch.linalg.LinAlgError`.

    Attributes
    ----------
    indices : tuple of tuple of int
        The batch index of each failed matrix, in C order. A lone matrix has the index `()`.
    """

    __module__ = "xla_linalg"

    def __init__(self, message: str = "", indices: Iterable[tuple[int, ...]] = ()) -> None:
        super().__init__(message)
        self.indices = tuple(indices)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling the class would import `xla_linalg` in a Dask worker's task thread. That
        # deadlocks if the worker is just then unpickling something from one of its submodules.
        return _new_error if type(self) is LinAlgError else type(self), self.args, vars(self)


def _new_error(*arguments: Any) -> LinAlgError:
    return LinAlgError(*arguments)


def failure_message(
    function: str, bad_pivot: str, n: int, code: int, indices: Sequence[tuple[int, ...]]
) -> str:
    """Describe failed matrices, of which the first has this code."""
    causes = {
        not_finite(n): "holds NaN or inf.",
        not_converged(n): "did not converge.",
        bad_exchange(n): "has pivots that are not LAPACK's, which count from 1. Add 1 to SciPy's.",
        not_semidefinite(n): "is not positive semidefinite: an eigenvalue is negative, beyond "
        "rounding. powmh with floor=0 takes it for zero.",
        not_definite(n): f"is not positive definite: an eigenvalue is zero or negative. {_SHIFT}",
        zero_eigenvalue(n): f"is singular: an eigenvalue is zero. {_SHIFT}",
    }
    subject = f"matrix {list(indices[0])}" if indices[0] else "the matrix"
    return f"{function}: {subject} {causes.get(code) or bad_pivot.format(code)}{_others(indices)}"


def _others(indices: Sequence[tuple[int, ...]]) -> str:
    others = indices[1:]
    named = ", ".join(str(list(index)) for index in others[:_MOST_NAMED])
    rest = ", ..." if len(others) > _MOST_NAMED else "."
    return f" {len(others)} more failed: {named}{rest}" if others else ""


def merged(errors: Sequence[LinAlgError]) -> LinAlgError:
    """Return one error for calls whose matrices are numbered together."""
    first = min(errors, key=lambda error: error.indices)
    indices = sorted(index for error in errors for index in error.indices)
    return type(first)(str(first).removesuffix(_others(first.indices)) + _others(indices), indices)


@contextmanager
def blamed_on(function: str) -> Iterator[None]:
    """Put a function's name before the message of an error for bad input."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"{function}: {error}") from None


@cache
def warn_of_slower_routines(reason: str, remedy: str) -> None:
    """Warn once for each reason that our kernels cannot run."""
    message = f"xla_linalg runs slower routines: {reason}. {remedy}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
