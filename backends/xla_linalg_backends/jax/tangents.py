"""The primitive for a step's tangents, whose transpose has a formula of its own.

JAX derives reverse mode by transposing forward mode. Our formulas for the two differ in what they
can tell at repeated values, and a backward pass is one kernel. So the tangent stays one opaque
step until it is transposed.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..core.derivative import Derivatives
from ..core.types import Array
from . import _compat
from .arrays import default_promotion
from .primitive import not_linear, with_zeros, without_zeros
from .steps import MappedAxes, given, jvp_of, like, vmap_of


class Linearization(Protocol):
    """A step's derivative at one point, of which some arrays were saved. It is hashable."""

    def push(self, saved: Sequence[Array], tangents: Sequence[Array]) -> Derivatives:
        """Take the tangents that are not zero, and return those of the outputs that have one."""

    def pull(self, saved: Sequence[Array], cotangents: Derivatives) -> Derivatives:
        """The transpose of `push`. A result may have more leading axes, of extent 1."""


_TANGENT = Primitive("xla_linalg_tangent")
_TANGENT.multiple_results = True


def linear(
    rule: Linearization, saved: Sequence[Array], tangents: Sequence[Array], outputs: Sequence[Array]
) -> Sequence[Array]:
    """Return the tangents of these outputs."""
    kinds = tuple(jax.typeof(y).to_tangent_aval() for y in outputs)
    return tuple(_TANGENT.bind(*saved, *tangents, rule=rule, count=len(saved), kinds=kinds))


@default_promotion()
def _push(*arrays: Array, rule: Linearization, count: int, kinds: Sequence[Any]) -> list[Array]:
    pushed = rule.push(arrays[:count], arrays[count:])
    return [like(kind, 0 if d is None else d) for kind, d in zip(kinds, pushed, strict=True)]


def _jvp(arrays: Sequence[Array], tangents: Sequence[Any], **parameters: Any) -> Any:
    return with_zeros(*jvp_of(partial(_push, **parameters), arrays, without_zeros(tangents)))


@default_promotion()
def _transpose(
    cotangents: Sequence[Any], *operands: Any, rule: Linearization, count: int, kinds: object
) -> Derivatives:
    if not given(incoming := without_zeros(cotangents)):
        return [None] * len(operands)
    if any(map(ad.is_undefined_primal, operands[:count])):
        raise not_linear(f"derivative of {rule}")
    pairs = zip(operands[count:], rule.pull(operands[:count], incoming), strict=True)
    return [None] * count + [
        like(x.aval, g.reshape(x.aval.shape))
        if g is not None and ad.is_undefined_primal(x)
        else None
        for x, g in pairs
    ]


def _map(arrays: Sequence[Array], axes: MappedAxes, **parameters: Any) -> Any:
    return vmap_of(partial(_push, **parameters), arrays, axes)


_TANGENT.def_impl(_push)
_TANGENT.def_abstract_eval(lambda *operands, rule, count, kinds: [*kinds])
mlir.register_lowering(_TANGENT, mlir.lower_fun(_push))
_compat.lower_with_devices(_TANGENT)
ad.primitive_jvps[_TANGENT] = _jvp
ad.primitive_transposes[_TANGENT] = _transpose
batching.primitive_batchers[_TANGENT] = _map
