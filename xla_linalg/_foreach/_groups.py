"""Sorts items into the batches that one call each computes."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from xla_linalg_backends import registry
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.dtypes import ITEM_BYTES
from xla_linalg_backends.core.types import Array

from ._stacking import Item, Stacking, stacking

if TYPE_CHECKING:
    from xla_linalg_backends.cuda.side_streams import SideStreams

_MOST_STACKED_BYTES = 2**28  # in one call
# A product or a norm reads its operands just once, so from this size on a copy costs more than
# another call does. The second is for a GPU.
_MOST_BYTES_READ_ONCE = 2**14, 2**21
_LEAST_LONG_ORDER = 33  # A smaller matrix takes less time than a change of streams.


@dataclass(frozen=True)
class Batch:
    """Items that one call computes."""

    function: Callable[..., Any]
    places: tuple[int, ...]
    items: Sequence[Item]
    stacking: Stacking | None = None
    streams: "SideStreams | None" = None  # if it is worth running beside others

    @property
    def is_stacked(self) -> bool:
        return len(self.items) > 1

    @property
    def arrays(self) -> list[Array]:
        assert self.stacking
        return self.stacking.arrays(self.items)

    @property
    def cost(self) -> float:
        """A rough measure of its time. A few large matrices take no longer than one."""
        assert self.stacking
        *batch, rows, columns = self.stacking.layouts[0].shape
        return rows * columns * math.sqrt(len(self.items) * math.prod(batch))

    def run(self) -> Any:
        if self.stacking and self.is_stacked:
            return self.stacking.run(self.items)
        return self.function(*self.items[0])

    def split(self, result: Any) -> Sequence[Any]:
        """Return each item's share of the call's result."""
        return self.stacking.split(result) if self.stacking and self.is_stacked else [result]


def batches(
    function: Callable[..., Any], items: Sequence[Item], options: Mapping[str, Any]
) -> Iterator[Batch]:
    groups: dict[Hashable, list[int]] = {}
    for place, item in enumerate(items):
        kinds = tuple(map(_kind, item))
        groups.setdefault(place if None in kinds else kinds, []).append(place)
    alone = partial(function, **options)
    for kind, places in groups.items():
        first = items[places[0]]
        may_gain = not isinstance(kind, int) and (
            len(places) > 1 or any(_backend(x) and _is_long(x) for x in first)
        )
        found = _stacking(function, first, options) if may_gain else None
        streams = found and _streams(found, first)
        calls = math.ceil(len(places) / (_most_items(found) if found else 1))
        for k in range(calls):
            some = tuple(places[k * len(places) // calls : (k + 1) * len(places) // calls])
            yield Batch(alone, some, [items[place] for place in some], found, streams)


def _backend(x: object) -> Backend | None:
    return None if isinstance(x, np.generic) else registry.find(type(x))


def _kind(x: Any) -> Hashable:
    """Return what is equal for arguments that one call can take, or None if it must go alone."""
    if backend := _backend(x):
        kind = backend.stack_key(x)
        return kind and (backend, kind)
    is_value = x is None or isinstance(x, Number | str)
    key: tuple[object, ...] = type(x), x if is_value else id(x)
    return key


def _stacking(
    function: Callable[..., Any], item: Item, options: Mapping[str, Any]
) -> Stacking | None:
    """Return None for the arrays of other libraries, and for what the call itself will refuse."""
    positions = [k for k, x in enumerate(item) if _backend(x)]
    if not positions or any(hasattr(x, "shape") and x.shape and not _backend(x) for x in item):
        return None
    try:
        return stacking(function, item, positions, options)
    except (TypeError, ValueError):
        return None


def _most_items(found: Stacking) -> int:
    size = sum(math.prod(x.shape) * ITEM_BYTES.get(x.dtype, 8) for x in found.layouts)
    is_cheap = not found.operation.can_fail and found.operation.name not in ("orgqr", "ormqr")
    on_gpu = found.layouts[0].device.startswith("cuda")
    if found.function is None or (is_cheap and size > _MOST_BYTES_READ_ONCE[on_gpu]):
        return 1
    return max(1, _MOST_STACKED_BYTES // size)


def _is_long(x: object) -> bool:
    shape = getattr(x, "shape", ())
    return len(shape) > 1 and min(shape[-2:]) >= _LEAST_LONG_ORDER


def _streams(found: Stacking, item: Item) -> "SideStreams | None":
    """A backward pass would run on a side stream too, as would the user's function in `funmh`."""
    backend, first = found.backend, found.layouts[0]
    if not (_is_long(first) and found.operation.can_fail):
        return None
    if backend.is_watched(found.operands) or any(map(callable, item)):
        return None
    return backend.side_streams(first.device)
