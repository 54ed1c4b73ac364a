"""Runs a whole function of arrays as a few kernels."""

from collections.abc import Callable
from functools import update_wrapper
from types import MethodType
from typing import Any, ParamSpec, TypeVar, cast

from xla_linalg_backends.registry import torch_is_compiling

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def fuse(function: Callable[_Parameters, _Result], /) -> Callable[_Parameters, _Result]:
    """Return a function with the same results and derivatives, from as few kernels as can be.

    It also serves as a decorator, of methods too. The function is traced on stand-in arrays, once
    for each set of shapes and dtypes. Arguments and results may be arrays, Python values, and
    tuples, lists, dicts and dataclasses of them. Arrays and numbers that it reads from anywhere
    else are read again in each call.

    Raises
    ------
    TypeError
        From a call, if the function branches on an array's values or passes an array to code that
        cannot be traced. The message names the line.

    Examples
    --------
    >>> @xla_linalg.fuse
    ... def distance(cov, x):
    ...     xp = xla_linalg.namespace(cov, x)
    ...     return xp.sum(x * xp.linalg.solve(cov, x), axis=(-2, -1))
    >>> distance(np.array([[[2.0, 0.0], [0.0, 4.0]]]), np.ones((1, 2, 1)))
    array([0.75])
    """
    # These take a while to import, and most programs never fuse.
    from xla_linalg_backends.fusion.function import Fusion

    from ._spellings import Spellings

    if not callable(function):
        raise TypeError(f"fuse: needs a function, but got {type(function).__name__}.")
    if isinstance(function, MethodType):  # A deep copy of its object then gets a method of its own.
        return MethodType(fuse(function.__func__), function.__self__)
    fusion = Fusion(function, Spellings())
    call = fusion.__call__  # A bound method is quicker to call than its object.

    def fused(*args: Any, **kwargs: Any) -> Any:
        if torch_is_compiling():  # It fuses in its own way.
            return function(*args, **kwargs)
        return call(args, kwargs)

    update_wrapper(fused, function, updated=())
    vars(fused)["_fusion"] = fusion
    return cast("Callable[_Parameters, _Result]", fused)
