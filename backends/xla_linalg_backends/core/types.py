"""The plain data that planning works on."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = tuple[int, ...]
Options: TypeAlias = tuple[Hashable, ...]

# The outputs, and a failure code for each matrix: see `errors`. None stands for all zeros.
Outcome: TypeAlias = tuple[Sequence[Array], Array | None]

# Runs a planned call. The flag says whether the caller will look at the failure codes.
Runner: TypeAlias = Callable[[Sequence[Array], bool], Outcome]


# Takes some matrices out of a batch.
Select: TypeAlias = Callable[[Array], Array]


class Layout(NamedTuple):
    """All that routing may know of an array."""

    shape: Shape
    strides: Shape  # in elements
    dtype: str
    device: str  # "cpu", "cuda:0", ...
    alignment: int = 16  # of the first element, in bytes, up to 16
    conjugated: bool = False  # memory holds the conjugates of the values
    addressable: bool = True  # false if the values are not plain, aligned elements in memory
    autocast: bool = False  # the library would lower the precision of a product

    def distinct_shape(self, core_rank: int) -> Shape:
        """Return the shape with 1 for each batch axis along which the values repeat."""
        batch = zip(self.shape[:-core_rank], self.strides, strict=False)
        return (*(extent if stride else 1 for extent, stride in batch), *self.shape[-core_rank:])

    def as_dense(self, shape: Shape, dtype: str) -> "Layout":
        """Return the layout of a new array that is computed from this one."""
        return self._replace(
            shape=shape,
            strides=dense_strides(shape),
            dtype=dtype,
            alignment=16,
            conjugated=False,
            addressable=True,
        )


class Route(NamedTuple):
    """A way to run one primitive. Choosing it costs little; `prepare` may compile."""

    name: str
    reason: str
    blocks_host: bool
    prepare: Callable[[], Runner]


class Summary(NamedTuple):
    """What `explain` says of a call, which may take several routes."""

    name: str
    reason: str
    blocks_host: bool


def dense_strides(shape: Shape) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def pointer_alignment(pointer: int) -> int:
    pointer |= 16
    return pointer & -pointer


def describe_strided(x: Array, pointer: int, device: str) -> Layout:
    """Describe an array in NumPy's style, whose strides count bytes."""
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
