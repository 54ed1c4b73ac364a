"""All that we use of JAX's private names."""

from collections.abc import Callable
from typing import Any

import jax
from jax._src.config import trace_context
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.core import ShapedArray
from jax.extend.core import Primitive

# `trace_context` returns all the settings and named axes that a trace may depend on.
__all__ = ["give_tracers", "jit_primitive", "lower_with_devices", "tile_counts", "trace_context"]


def lower_with_devices(primitive: Primitive) -> None:
    """`custom_partitioning` needs the devices, which JAX keeps from the rules of most programs."""
    prim_requires_devices_during_lowering.add(primitive)


def jit_primitive(function: Any, name: str) -> Callable[..., Any]:
    """`jax_debug_nans` then blames it by this name, and does not run it again without `jit`."""
    function.__name__ = function.__qualname__ = name
    function._apply_primitive = True
    jitted: Callable[..., Any] = jax.jit(function)
    return jitted


def tile_counts(x: Any) -> tuple[int, ...]:
    """Return the number of shards along each axis, and then that of any replicas."""
    return tuple(x.sharding._to_xla_hlo_sharding(x.ndim).tile_assignment_dimensions())


def give_tracers(name: str, attribute: Any) -> None:
    """A tracer looks in its type for the attributes that it lacks."""
    setattr(ShapedArray, name, attribute)
