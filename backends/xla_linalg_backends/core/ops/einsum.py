"""Sums of products in Einstein's notation, as a chain of matrix products."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from string import ascii_letters
from typing import Any, NamedTuple

from ..backend import Backend
from ..dtypes import Domain
from ..operation import Composite, Stacked
from ..shapes import Problem, listed
from ..types import Array, Axes, Outcome, Shape
from .matmul import MATMUL

_BROADCAST = 0x100  # The axes of an ellipsis are named by characters from here on, the last first.


class _Term(NamedTuple):
    place: int  # among the operands, and then the results of the steps
    labels: str


class Step(NamedTuple):
    """A function of arrays and options, whose result is the next array."""

    function: Callable[..., Array]
    places: tuple[int, ...]
    options: tuple[Any, ...]


class Contraction(NamedTuple):
    steps: list[Step]
    sizes: dict[str, int]  # by label
    products: list[tuple[Shape, Shape]]  # the shapes of the operands of each `matmul`
    shapes: list[Shape]  # of the operands, and then of each step's result


def labelled(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Return a character for each axis of each operand, and of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if any(set(term.replace("...", "", 1)) - set(ascii_letters) for term in (*terms, right)):
        raise ValueError(f"subscripts must be letters, with one '...' at most, in {subscripts!r}.")
    if len(terms) != len(ranks):
        raise ValueError(f"{subscripts!r} names {len(terms)} operands, but got {len(ranks)}.")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, count, rank in zip(terms, spare, ranks, strict=True):
        if count < 0 or (count and "..." not in term):
            raise ValueError(f"the subscripts {term!r} do not fit an array of {rank} axes.")
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    if any(x.isalpha() and (right.count(x) > 1 or x not in left) for x in right):
        raise ValueError(
            f"the result's subscripts must be distinct and the operands', in {subscripts!r}."
        )
    if max(spare) and "..." not in right:
        raise ValueError(f"the result needs '...' too, in {subscripts!r}.")

    def filled(term: str, count: int) -> str:
        return term.replace("...", "".join(chr(_BROADCAST + i) for i in reversed(range(count))))

    return [*map(filled, terms, spare)], filled(right, max(spare))


def _sizes(terms: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    """An axis of length 1 broadcasts, but not against another axis of its own operand."""
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            known = sizes.get(label, 1)
            if size != shape[term.index(label)] or (size != 1 and known not in (1, size)):
                axis = label if label in ascii_letters else "'...'"
                raise ValueError(f"the lengths of {axis} differ, in shapes {listed(shapes)}.")
            sizes[label] = known if size == 1 else size
    return sizes


def _shapes(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    _sizes(labelled(options[0], [*map(len, shapes)])[0], shapes)
    return Problem((), {})


class _Planning:
    """Works on labels alone, and notes the steps that the arrays will take."""

    def __init__(self, subscripts: str, shapes: Sequence[Shape]) -> None:
        given, result = labelled(subscripts, [*map(len, shapes)])
        self._sizes, self._shapes = _sizes(given, shapes), [*map(tuple, shapes)]
        self._steps: list[Step] = []
        self._products: list[tuple[Shape, Shape]] = []
        terms = [self._distinct(_Term(*pair)) for pair in enumerate(given)]

        def kept(*chosen: int) -> str:
            """Return the labels of these terms that are still needed, in the result's order."""
            own = "".join(terms[i].labels for i in chosen)
            others = result + "".join(x.labels for i, x in enumerate(terms) if i not in chosen)
            return "".join(x for x in dict.fromkeys(result + own) if x in own and x in others)

        terms = [self._summed(term, kept(i)) for i, term in enumerate(terms)]
        while len(terms) > 1:
            pairs = [*combinations(range(len(terms)), 2)]
            i, j = min(pairs, key=lambda pair: math.prod(self._shape(kept(*pair))))
            terms[i] = self._product(terms[i], terms[j], kept(i, j))
            del terms[j]
        last = self._arranged(terms[0], [*result])
        if len(shapes) == 1:
            self._step(_copy, (last,), self._shapes[last])
        self.contraction = Contraction(self._steps, self._sizes, self._products, self._shapes)

    def _shape(self, labels: Iterable[str]) -> Shape:
        return tuple(self._sizes[label] for label in labels)

    def _step(
        self, function: Callable[..., Array], places: tuple[int, ...], shape: Shape, *options: Any
    ) -> int:
        self._steps.append(Step(function, places, options))
        self._shapes.append(shape)
        return len(self._shapes) - 1

    def _reshaped(self, place: int, shape: Shape) -> int:
        return (
            place if shape == self._shapes[place] else self._step(_reshape, (place,), shape, shape)
        )

    def _distinct(self, term: _Term) -> _Term:
        """Take the diagonal of a repeated label, and drop an axis that broadcasts."""
        place, labels = term
        own = dict(zip(labels, self._shapes[place], strict=True))
        while label := next((label for label in labels if labels.count(label) > 1), ""):
            axes = labels.index(label), labels.rindex(label)
            labels = labels.replace(label, "", 1)[::-1].replace(label, "", 1)[::-1] + label
            place = self._step(_diagonal, (place,), tuple(own[x] for x in labels), axes)
        whole = "".join(label for label in labels if own[label] == self._sizes[label])
        return _Term(self._reshaped(place, self._shape(whole)), whole)

    def _summed(self, term: _Term, kept: str) -> _Term:
        place, labels = term
        left = "".join(label for label in labels if label in kept)
        if axes := tuple(axis for axis, label in enumerate(labels) if label not in kept):
            place = self._step(_sum, (place,), self._shape(left), axes)
        return _Term(place, left)

    def _arranged(self, term: _Term, groups: Sequence[str]) -> int:
        """Give it an axis for each group of labels, of length 1 if it lacks them."""
        place, own = term.place, [[x for x in group if x in term.labels] for group in groups]
        labels = [label for group in own for label in group]
        if labels != [*term.labels]:
            order = tuple(map(term.labels.index, labels))
            place = self._step(_permute, (place,), self._shape(labels), order)
        return self._reshaped(place, tuple(math.prod(self._shape(group)) for group in own))

    def _product(self, a: _Term, b: _Term, kept: str) -> _Term:
        """Only the last labels become rows and columns, so that the leading axes stay a batch."""
        summed = "".join(label for label in a.labels if label not in kept)
        if not summed:
            pair = tuple(self._arranged(term, [*kept]) for term in (a, b))
            return _Term(self._step(_multiply, pair, self._shape(kept)), kept)
        rows, columns = ("".join(x for x in kept if x not in term.labels)[-1:] for term in (b, a))
        if rows and columns and kept.index(rows) > kept.index(columns):  # This spares a transpose.
            a, b, rows, columns = b, a, columns, rows
        batch = [label for label in kept if label not in (rows, columns)]
        pair = (
            self._arranged(a, [*batch, rows, summed]),
            self._arranged(b, [*batch, summed, columns]),
        )
        left, right = (self._shapes[place] for place in pair)
        self._products.append((left, right))
        place = self._step(_matmul, pair, (*self._shape(batch), left[-2], right[-1]))
        labels = "".join(batch) + rows + columns
        return _Term(self._reshaped(place, self._shape(labels)), labels)


def _copy(backend: Backend, x: Array) -> Array:
    return backend.xp.astype(x, x.dtype, copy=True)


def _reshape(backend: Backend, x: Array, shape: Shape) -> Array:
    return backend.xp.reshape(x, shape)


def _permute(backend: Backend, x: Array, order: Axes) -> Array:
    return backend.xp.permute_dims(x, order)


def _diagonal(backend: Backend, x: Array, axes: Axes) -> Array:
    return backend.xp.linalg.diagonal(backend.xp.moveaxis(x, axes, (-2, -1)))


def _sum(backend: Backend, x: Array, axes: Axes) -> Array:
    return backend.xp.squeeze(backend.sum(x, axes, x.dtype), axis=axes)


def _multiply(backend: Backend, a: Array, b: Array) -> Array:
    return a * b


def _matmul(backend: Backend, a: Array, b: Array) -> Array:
    return backend.run(MATMUL, a, b)[0][0]


@lru_cache(1024)
def _remembered(subscripts: str, shapes: tuple[Shape, ...]) -> Contraction:
    return _Planning(subscripts, shapes).contraction


def contraction(subscripts: str, shapes: tuple[Shape, ...]) -> Contraction:
    if all(type(size) is int for shape in shapes for size in shape):  # A symbolic size has no hash.
        return _remembered(subscripts, shapes)
    return _Planning(subscripts, shapes).contraction


def _einsum(backend: Backend, *arguments: Any) -> Outcome:
    *operands, subscripts = arguments
    arrays = dict(enumerate(operands))  # Each is read once, and then let go.
    steps = contraction(subscripts, tuple(x.shape for x in operands)).steps
    for place, (function, places, options) in enumerate(steps, len(operands)):
        arrays[place] = function(backend, *map(arrays.pop, places), *options)
    return [*arrays.values()], None


def _without_batch(terms: Sequence[str], result: str, batch: str) -> Stacked | None:
    """Return one problem, if each operand starts with the last of these labels, or has none."""
    cores = ["".join(x for x in term if x not in batch) for term in terms]
    if not all((batch + core).endswith(term) for term, core in zip(terms, cores, strict=True)):
        return None
    kept = result.removeprefix(batch)
    letters = dict(zip(map(ord, dict.fromkeys("".join(cores))), ascii_letters, strict=False))
    return tuple(map(len, cores)), (f"{','.join(cores)}->{kept}".translate(letters),)


def _stacking(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Stacked | None:
    """The batch is the fewest of the result's first labels that leave matrices, if any do."""
    terms, result = labelled(options[0], [*map(len, shapes)])
    choices = (_without_batch(terms, result, result[: k + 1]) for k in range(len(result)))
    return min(filter(None, choices), key=lambda x: max(2, *x[0]), default=None)


def _summing(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Stacked | None:
    """A gradient needs another operand with the whole batch, to tell how long that is."""
    terms, result = labelled(options[0], [*map(len, shapes)])
    sizes, batch = _sizes(terms, shapes), max(terms, key=len)[:1]
    pairs = zip(terms, shapes, strict=True)
    whole = sum(term[:1] == batch and shape[:1] == (sizes.get(batch),) for term, shape in pairs)
    if whole < 2 or batch in result:
        return None
    return _without_batch(terms, result, batch)


EINSUM = Composite(
    "einsum",
    _shapes,
    _einsum,
    Domain.PRODUCT,
    can_fail=False,
    promoted_operands=sys.maxsize,
    stacking=_stacking,
    summing=_summing,
)
