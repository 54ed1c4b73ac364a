"""The primitive that calls a routine of NumPy's arrays from a program.

`jax.pure_callback` hands over JAX's arrays, which XLA's threads must first fill. If those threads
are all in callbacks, or wait for one, the program hangs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive, subjaxprs
from jax.interpreters import mlir

from ..core.types import Array, Shape

Routine = Callable[..., Sequence[Array]]

_ON_HOST = Primitive("xla_linalg_on_host")
_ON_HOST.multiple_results = True


def on_host(
    routine: Routine, arrays: Sequence[Array], results: Sequence[tuple[Shape, str]]
) -> Sequence[Array]:
    """It runs only beneath a step, and so needs no rule for any transform."""

    def in_words(*operands: Array) -> list[Array]:
        """JAX would narrow 64 bits, since XLA's thread does not see `with jax.enable_x64`."""
        return [np.asarray(y)[..., None].view(np.uint32) for y in routine(*operands)]

    shapes = ((*shape, np.dtype(dtype).itemsize // 4) for shape, dtype in results)
    kinds = tuple(jax.core.ShapedArray(shape, np.dtype(np.uint32)) for shape in shapes)
    found = _ON_HOST.bind(*arrays, routine=in_words, kinds=kinds)
    return [y.view(dtype)[..., 0] for y, (_, dtype) in zip(found, results, strict=True)]


def calls_the_host(jaxpr: Any) -> bool:
    is_here = any(equation.primitive is _ON_HOST for equation in jaxpr.eqns)
    return is_here or any(map(calls_the_host, subjaxprs(jaxpr)))


def _lower(ctx: Any, *operands: Any, routine: Routine, kinds: Sequence[Any]) -> Any:
    return mlir.emit_python_callback(
        ctx,
        routine,
        None,
        operands,
        ctx.avals_in,
        kinds,
        has_side_effect=False,
        returns_token=False,
    )[0]


_ON_HOST.def_abstract_eval(lambda *operands, routine, kinds: [*kinds])
mlir.register_lowering(_ON_HOST, _lower)
