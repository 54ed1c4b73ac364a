"""The layout of an array in NumPy's style, whose strides count bytes."""

from ..types import Array, Layout, pointer_alignment


def describe_strided(x: Array, pointer: int, device: str) -> Layout:
    size = max(1, x.itemsize)
    whole = pointer % min(size, 16) == 0 and all(stride % size == 0 for stride in x.strides)
    return Layout(
        x.shape,
        tuple(stride // size for stride in x.strides),
        x.dtype.name,
        device,
        pointer_alignment(pointer),
        addressable=(whole or x.size == 0) and x.dtype.isnative,
    )
