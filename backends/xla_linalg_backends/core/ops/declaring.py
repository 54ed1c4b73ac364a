"""Forms that several declarations share."""

from collections.abc import Callable
from typing import Any

from ..backend import Backend
from ..operation import Composite, Output, Primitive, only_as_kernel
from ..shapes import Cores
from ..types import Array, Outcome


def kernel_for(name: str, shapes: Cores, *outputs: Output, routine: str = "") -> Primitive:
    """Declare the `fused` form of a composite, which runs only where it has a kernel."""
    return Primitive(name, shapes, only_as_kernel, routine=routine, outputs=outputs)


def fused(
    name: str,
    shapes: Cores,
    portable: Callable[..., Outcome],
    *outputs: Output,
    routine: str = "",
    **fields: Any,
) -> Composite:
    """Declare a composite that one kernel can do as a whole."""
    kernel = kernel_for(name, shapes, *outputs, routine=routine)
    return Composite(name, shapes, portable, outputs=outputs, fused=kernel, **fields)


def generated(
    name: str, shapes: Cores, portable: Callable[..., Outcome], *outputs: Output, **fields: Any
) -> Composite:
    """Declare a composite of so many elementwise steps that a GPU fuses them at any size."""
    return Composite(name, shapes, portable, outputs=outputs, generated="always", **fields)


def without_residuals(name: str, whole: Composite, alone: Callable[..., Outcome]) -> Composite:
    """Declare the first result of `whole`. `alone` starts with it, and need not finish the rest."""

    def first(backend: Backend, x: Array, *options: Any) -> Outcome:
        if backend.records:
            outputs, codes = backend.run(whole, x, options=options)
        else:
            outputs, codes = alone(backend, x, *options)
        return outputs[:1], codes

    return Composite(name, whole.shapes, first)
