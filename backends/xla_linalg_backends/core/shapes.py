"""Shape rules for functions of stacked matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from .types import Options, Shape


class Problem(NamedTuple):
    """The sizes of one call."""

    batch: Shape
    sizes: dict[str, int]  # by axis letter; "r" is the lesser of "m" and "n", and "e" is n - 1
    missing: str = ""  # letters of the axes that 1-D operands lack; their size is 1
    # How many last axes of each operand are not batch axes. Empty unless all batch axes lead.
    core_ranks: tuple[int, ...] = ()

    def shape(self, core: str) -> Shape:
        """Return the shape of an output with these core axes, of which "1" has that size."""
        sizes = {"1": 1, **self.sizes}
        return self.batch + tuple(sizes[axis] for axis in core if axis not in self.missing)


@dataclass(frozen=True)
class Cores:
    """A rule that names each operand's last axes by letters, and broadcasts the others."""

    operands: tuple[str, ...]
    optional: str = ""  # a 1-D operand goes without its axis of one of these letters
    names: tuple[str, ...] = ()  # for errors, where users pass the operands in another order

    def __call__(self, shapes: Sequence[Shape], options: Options) -> Problem:
        sizes: dict[str, int] = {}
        missing = ""
        batches = []
        for core, shape in zip(self.operands, shapes, strict=False):
            present = self._as_vector(core) if len(shape) == 1 else core
            if len(shape) < len(present):
                raise self._mismatch(shapes, "too few dimensions")
            missing += "".join(axis for axis in core if axis not in present)
            split = len(shape) - len(present)
            batches.append(shape[:split])
            for axis, size in zip(present, shape[split:], strict=True):
                if sizes.setdefault(axis, size) != size:
                    square = core == axis * 2 and shape[-2] != shape[-1]
                    cause = f"{axis} is both {sizes[axis]} and {size}"
                    raise self._mismatch(shapes, "not square" if square else cause)
        sizes.update(dict.fromkeys(missing, 1))
        if "m" in sizes:
            sizes["r"] = min(sizes["m"], sizes["n"])
        ranks = tuple(len(shape) - len(own) for shape, own in zip(shapes, batches, strict=False))
        return Problem(broadcast(batches, shapes), sizes, missing, ranks)

    def _as_vector(self, core: str) -> str:
        return "".join(axis for axis in core if axis not in self.optional)

    def _mismatch(self, shapes: Sequence[Shape], cause: str) -> ValueError:
        forms = []
        for core in self.operands[: len(shapes)]:
            vector = self._as_vector(core)
            forms.append(f"({', '.join(['...', *core])})" + f" or ({vector},)" * (vector != core))
        got = listed(shapes)
        if self.names:
            forms = [f"{form} for {name}" for form, name in zip(forms, self.names, strict=True)]
            got = " and ".join(
                f"{x} for {name}" for x, name in zip(shapes, self.names, strict=True)
            )
        return ValueError(f"needs shape {' with '.join(forms)}, but got {got}: {cause}.")


def listed(shapes: Sequence[Shape]) -> str:
    return " and ".join(map(str, shapes))


def broadcast(parts: Sequence[Shape], whole_shapes: Sequence[Shape]) -> Shape:
    """Broadcast `parts`, which were cut from the shapes that an error should show."""
    result = []
    for extents in zip_longest(*(reversed(part) for part in parts), fillvalue=1):
        wide = [extent for extent in extents if extent != 1]  # A symbolic size has no hash.
        if any(extent != wide[0] for extent in wide):
            raise ValueError(
                f"the batch axes {listed(parts)} of shapes {listed(whole_shapes)} do not broadcast."
            )
        result.append(wide[0] if wide else 1)
    return tuple(reversed(result))


def normalized_axes(axes: Sequence[int], shape: Shape) -> tuple[int, ...]:
    rank = len(shape)
    for axis in axes:
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} is out of range for shape {shape}.")
    normalized = tuple(axis % rank for axis in axes)
    if len(set(normalized)) < len(normalized):
        raise ValueError(f"needs distinct axes, but got {tuple(axes)} for shape {shape}.")
    return normalized


SQUARE = Cores(("nn",))
MATRIX = Cores(("mn",))
