"""The QR, the SVD and the selective recomputation that equilibration.py is written in."""

from collections.abc import Callable, Sequence

from ...arrays import overwrite_marked
from ...backend import Backend
from ...operation import Operation
from ...plan.tracing import waits_for_device
from ...types import Array, Options
from ..algebra import Algebra
from ..qr import QR
from ..spectral.svd import REDUCED_SVD


class Toolkit(Algebra):
    """An `Algebra` that collects the failure codes of its SVDs, which any NaN reaches."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.xp = backend.xp
        self.codes: Array | None = None
        self._factored: Array | None = None

    def run(self, operation: Operation, *arrays: Array, options: Options = ()) -> Sequence[Array]:
        return self._backend.run(operation, *arrays, options=options)[0]

    def svd(self, x: Array) -> Sequence[Array]:
        factors, codes = self._backend.run(REDUCED_SVD, x)
        self._factored = x
        self._note(codes)
        return factors

    def qr(self, x: Array) -> Sequence[Array]:
        return self.run(QR["reduced"], x)

    def may_hold(self, marks: Array) -> bool:
        if self.speculates:
            return super().may_hold(marks)
        return not self.can_read(marks) or bool(self.xp.any(marks))

    def can_read(self, x: Array) -> bool:
        """Reading is also free after an SVD that waited for the device."""
        backend, last = self._backend, self._factored
        if backend.can_read(x):
            return True
        return last is not None and waits_for_device(backend, REDUCED_SVD, last)

    def amended(
        self,
        marks: Array,
        outputs: Sequence[Array],
        function: Callable[..., Sequence[Array]],
        *matrices: Array,
    ) -> Sequence[Array]:
        """Return the outputs, with those of `function(*matrices)` for the marked matrices."""
        xp = self.xp
        if not self.may_hold(marks):
            return outputs
        # Unmarked matrices become zeros, whose SVD is quick.
        if self.speculates or not self.can_read(marks):
            better = function(*(xp.where(marks[..., None, None], x, 0) for x in matrices))
            return [
                xp.where(marks[(..., *[None] * (new.ndim - marks.ndim))], new, old)
                for new, old in zip(better, outputs, strict=True)
            ]
        whole = [xp.broadcast_to(x, (*marks.shape, *x.shape[-2:])) for x in matrices]
        if xp.all(marks):
            return function(*whole)
        earlier, self.codes = self.codes, None
        better = function(*(x[marks] for x in whole))
        later, self.codes = self.codes, earlier
        if later is not None:
            self._note(self._scattered(marks, xp.zeros_like(marks, dtype=later.dtype), later))
        return [self._scattered(marks, old, new) for old, new in zip(outputs, better, strict=True)]

    def _scattered(self, marks: Array, old: Array, new: Array) -> Array:
        xp = self.xp
        copy = xp.astype(xp.broadcast_to(old, (*marks.shape, *new.shape[1:])), old.dtype, copy=True)
        return overwrite_marked(xp, marks, [copy], lambda select: [new])[0]

    def _note(self, codes: Array | None) -> None:
        if codes is not None:
            self.codes = codes if self.codes is None else self.xp.maximum(self.codes, codes)
