"""Applies one function to lists of arrays, with equal shapes batched."""

from collections.abc import Callable, Hashable, Iterable, Sequence, Sized
from typing import Any, TypeVar

from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.errors import LinAlgError, merged
from xla_linalg_backends.registry import torch_is_compiling

from .. import linalg
from ._groups import Batch, batches
from ._stacking import Item

_Result = TypeVar("_Result")


def foreach(
    function: Callable[..., _Result], /, *lists: Iterable[Any], **options: Any
) -> list[_Result]:
    """Return `[function(*items, **options) for items in zip(*lists)]`, from as few calls as can be.

    Items with equal shapes, dtypes and devices are stacked into one call. On a GPU the calls on
    larger matrices run side by side, on streams that start from the current one and end in it.

    Parameters
    ----------
    function : callable
        A function of `xla_linalg.linalg`.
    *lists : iterable
        One for each positional argument. `itertools.repeat(x)` gives every item the same.
    **options
        The keywords of every call.

    Raises
    ------
    LinAlgError
        As `errstate` says. Each of its `indices` starts with the item's place in the list.

    Examples
    --------
    >>> xla_linalg.foreach(linalg.det, [2 * np.eye(2), 2 * np.eye(3), np.eye(2)])
    [np.float64(4.0), np.float64(8.0), np.float64(1.0)]
    """
    if torch_is_compiling():  # It schedules the calls in its own way.
        return [function(*item, **options) for item in zip(*lists, strict=False)]
    items = _items(function, lists)
    if function is linalg.multi_dot and all(map(_is_one_list, items)):
        function, items = _multi_dot, [tuple(arrays) for (arrays,) in items]
    results: dict[int, Any] = {}
    failures: list[LinAlgError] = []

    def run(batch: Batch) -> Any:
        try:
            with errstate.numbering(batch.places, batch.is_stacked):
                return batch.run()
        except LinAlgError as error:  # The other batches may have failures to add.
            failures.append(error)
        except (TypeError, ValueError) as error:
            error.args = (f"foreach: item {batch.places[0]}: {error}",)
            raise

    for batch, result in _scheduled(run, batches(function, items, options)):
        if not failures:
            results.update(zip(batch.places, batch.split(result), strict=True))
    if failures:
        raise merged(failures)
    return [results[place] for place in range(len(items))]


def _items(function: Callable[..., Any], lists: Sequence[Iterable[Any]]) -> list[Item]:
    name = getattr(function, "__name__", "")
    if name == "LinAlgError" or getattr(linalg, name, None) is not function:
        raise TypeError(f"foreach: needs a function of xla_linalg.linalg, but got {function!r}.")
    if not lists:
        raise TypeError(f"foreach: needs a list for each argument of {name}, but got none.")
    for values in lists:
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(
                f"foreach: needs a list for each argument of {name}, but got {values!r}. "
                "To give every item the same, pass itertools.repeat of it."
            )
    lengths = [len(values) for values in lists if isinstance(values, Sized)]
    if len(set(lengths)) > 1:
        raise ValueError(f"foreach: needs lists of one length, but got {lengths}.")
    return [*zip(*lists, strict=False)]


def _is_one_list(item: Item) -> bool:
    return len(item) == 1 and isinstance(item[0], list | tuple)


def _multi_dot(*arrays: Any, **options: Any) -> Any:
    return linalg.multi_dot(arrays, **options)


def _scheduled(run: Callable[[Batch], Any], found: Iterable[Batch]) -> list[tuple[Batch, Any]]:
    """Run each batch, and return it with its result."""
    done: list[tuple[Batch, Any]] = []
    by_device: dict[Hashable, list[Batch]] = {}
    for batch in found:
        if batch.streams:
            by_device.setdefault(batch.streams, []).append(batch)
        else:
            done.append((batch, run(batch)))
    for long in by_device.values():
        assert long[0].streams
        done += zip(long, long[0].streams.overlapped(run, long), strict=True)
    return done
