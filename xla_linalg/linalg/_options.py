"""Checks on the arguments that are not arrays. Each returns a plain, hashable value."""

import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np

_Choice = TypeVar("_Choice")
# The test for an abstract class takes a microsecond, so the usual classes come first.
_REALS = (int, float, Real)
_CHOICES = (str, *_REALS)


def flag(function: str, name: str, value: object) -> bool:
    if value is False or value is True:
        return value
    if not isinstance(value, np.bool_):
        raise TypeError(f"{function}: {name} must be True or False, but got {value!r}.")
    return bool(value)


def integer(function: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{function}: {name} must be an integer, but got {value!r}.") from None


def integers(function: str, name: str, value: object) -> tuple[int, ...]:
    """Take one integer or a sequence of them."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    items = value if not isinstance(value, int) and isinstance(value, Sequence) else (value,)
    return tuple(integer(function, name, item) for item in items)


def real(function: str, name: str, value: object) -> float:
    if not isinstance(value, _REALS):
        raise TypeError(f"{function}: {name} must be a real number, but got {value!r}.")
    if value != value:  # With dynamic shapes, torch.compile cannot trace math.isnan.
        raise ValueError(f"{function}: {name} must be a number, but got NaN.")
    return float(value)


def one_of(function: str, name: str, value: object, choices: Sequence[_Choice]) -> _Choice:
    if not isinstance(value, _CHOICES) or value not in choices:
        raise ValueError(f"{function}: {name} must be one of {choices}, but got {value!r}.")
    return choices[choices.index(value)]


def dtype_name(x: object) -> str:
    """Return NumPy's name for the dtype of any library's array, or "" for anything else."""
    return str(getattr(x, "dtype", "")).rpartition(".")[2]
