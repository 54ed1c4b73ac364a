"""Sums of products in Einstein's notation, as a chain of matrix products."""

import math
import sys
from collections.abc import Sequence
from itertools import combinations
from string import ascii_letters
from typing import Any, NamedTuple

from ..backend import Backend
from ..dtypes import Domain
from ..operation import Composite
from ..shapes import Problem, listed
from ..types import Array, Outcome, Shape
from .matmul import MATMUL

_BROADCAST = 0x100  # The axes of an ellipsis are named by characters from here on, the last first.


class _Term(NamedTuple):
    array: Array
    labels: str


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


def _einsum(backend: Backend, *arguments: Any) -> Outcome:
    *arrays, subscripts = arguments
    given, result = labelled(subscripts, [x.ndim for x in arrays])
    sizes = _sizes(given, [x.shape for x in arrays])
    terms = [_distinct(backend, _Term(*pair), sizes) for pair in zip(arrays, given, strict=True)]

    def kept(*chosen: int) -> str:
        """Return the labels of these terms that are still needed, in the result's order."""
        own = "".join(terms[i].labels for i in chosen)
        others = result + "".join(x.labels for i, x in enumerate(terms) if i not in chosen)
        return "".join(x for x in dict.fromkeys(result + own) if x in own and x in others)

    terms = [_summed(backend, term, kept(i)) for i, term in enumerate(terms)]
    while len(terms) > 1:
        pairs = [*combinations(range(len(terms)), 2)]
        i, j = min(pairs, key=lambda pair: math.prod([sizes[x] for x in kept(*pair)]))
        terms[i] = _product(backend, terms[i], terms[j], kept(i, j), sizes)
        del terms[j]
    y = _arranged(backend, terms[0], [*result], sizes)
    return (y * 1 if len(arrays) == 1 else y,), None


def _distinct(backend: Backend, term: _Term, sizes: dict[str, int]) -> _Term:
    """Take the diagonal of a repeated label, and drop an axis that broadcasts."""
    xp, (x, labels) = backend.xp, term
    while label := next((label for label in labels if labels.count(label) > 1), ""):
        x = xp.moveaxis(x, (labels.index(label), labels.rindex(label)), (-2, -1))
        rest = labels.replace(label, "", 1)[::-1].replace(label, "", 1)[::-1]
        x, labels = xp.linalg.diagonal(x), rest + label
    whole = "".join(label for label, n in zip(labels, x.shape, strict=True) if n == sizes[label])
    return _Term(xp.reshape(x, tuple(sizes[label] for label in whole)), whole)


def _summed(backend: Backend, term: _Term, kept: str) -> _Term:
    x, labels = term
    if axes := tuple(axis for axis, label in enumerate(labels) if label not in kept):
        x = backend.xp.squeeze(backend.sum(x, axes, x.dtype), axis=axes)
    return _Term(x, "".join(label for label in labels if label in kept))


def _arranged(backend: Backend, term: _Term, groups: Sequence[str], sizes: dict[str, int]) -> Array:
    """Return an array with an axis for each group of labels, of length 1 if it lacks them."""
    own = [[label for label in group if label in term.labels] for group in groups]
    order = tuple(term.labels.index(label) for group in own for label in group)
    shape = tuple(math.prod([sizes[label] for label in group]) for group in own)
    return backend.xp.reshape(backend.xp.permute_dims(term.array, order), shape)


def _product(backend: Backend, a: _Term, b: _Term, kept: str, sizes: dict[str, int]) -> _Term:
    """Only the last labels become rows and columns, so that the leading axes stay a batch."""
    summed = "".join(label for label in a.labels if label not in kept)
    if not summed:
        left, right = (_arranged(backend, term, [*kept], sizes) for term in (a, b))
        return _Term(left * right, kept)
    rows, columns = ("".join(x for x in kept if x not in term.labels)[-1:] for term in (b, a))
    batch = [label for label in kept if label not in (rows, columns)]
    left = _arranged(backend, a, [*batch, rows, summed], sizes)
    right = _arranged(backend, b, [*batch, summed, columns], sizes)
    (product,), _ = backend.run(MATMUL, left, right)
    labels = "".join(batch) + rows + columns
    return _Term(backend.xp.reshape(product, tuple(sizes[label] for label in labels)), labels)


EINSUM = Composite(
    "einsum", _shapes, _einsum, Domain.PRODUCT, can_fail=False, promoted_operands=sys.maxsize
)
