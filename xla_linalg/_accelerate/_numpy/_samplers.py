"""Keeps the seeded draws of `multivariate_normal`, which samples along singular vectors."""

from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

from xla_linalg_backends.core import reentrancy

from .._replacing import Replacements

_NAME = "multivariate_normal"


@cache
def replacements(random: ModuleType) -> Replacements:
    """It is compiled, so it leaves no frame by which a decomposition could know its caller."""
    found = Replacements()
    for owner in (random, random.mtrand, random.RandomState, random.Generator):
        found.add(owner, _NAME, partial(_unserved, getattr(owner, _NAME)))
    return found


def _unserved(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with reentrancy.guard():
        return original(*args, **kwargs)
