"""All that we use of JAX's private names."""

from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.extend.core import Primitive


def lower_with_devices(primitive: Primitive) -> None:
    """`custom_partitioning` needs the devices, which JAX keeps from the rules of most programs."""
    prim_requires_devices_during_lowering.add(primitive)
