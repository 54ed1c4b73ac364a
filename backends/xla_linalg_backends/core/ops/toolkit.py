"""A backend's operations, as the `Toolkit` of equilibration.py."""

from collections.abc import Sequence
from typing import Any

from ..arrays import device_of
from ..backend import Backend
from ..plan.tracing import waits_for_device
from ..types import Array
from .equilibration import Amendment, amended_by_masks
from .matmul import exact_product
from .qr import QR
from .spectral import REDUCED_SVD
from .triangular import SOLVE_TRIANGULAR


class BackendToolkit:
    """The SVDs' failure codes stand for all: any NaN reaches an SVD."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.xp = backend, backend.xp
        self._factored: Array | None = None
        self.codes: Array | None = None

    def device(self, x: Array) -> Any:
        return device_of(x)

    def svd(self, x: Array) -> Sequence[Array]:
        factors, codes = self._backend.run(REDUCED_SVD, x)
        self._factored = x
        self._note(codes)
        return factors

    def qr(self, x: Array) -> Sequence[Array]:
        return self._backend.run(QR["reduced"], x)[0]

    def product(self, a: Array, b: Array) -> Array:
        return exact_product(self._backend, a, b)

    def solve_upper(self, a: Array, b: Array) -> Array:
        return self._backend.run(SOLVE_TRIANGULAR, a, b, options=(True, False, False))[0][0]

    def may_hold(self, condition: Array) -> bool:
        return not self._reads(condition) or bool(condition.any())

    def amended(
        self, marks: Array, outputs: Sequence[Array], function: Amendment, *matrices: Array
    ) -> Sequence[Array]:
        xp = self.xp
        if not self._reads(marks):
            return amended_by_masks(xp, marks, outputs, function, *matrices)
        if not marks.any():
            return outputs
        if marks.all():
            return function(*(xp.broadcast_to(x, (*marks.shape, *x.shape[-2:])) for x in matrices))

        def scattered(old: Array, new: Array) -> Array:
            y = xp.empty((*marks.shape, *new.shape[1:]), dtype=old.dtype, device=device_of(old))
            y[...] = old
            y[marks] = new
            return y

        marked = (xp.broadcast_to(x, (*marks.shape, *x.shape[-2:]))[marks] for x in matrices)
        earlier, self.codes = self.codes, None
        better = function(*marked)
        later, self.codes = self.codes, earlier
        if later is not None:
            self._note(scattered(xp.zeros((), dtype=later.dtype, device=device_of(later)), later))
        return [scattered(old, new) for old, new in zip(outputs, better, strict=True)]

    def _note(self, codes: Array | None) -> None:
        if codes is not None:
            self.codes = codes if self.codes is None else self.xp.maximum(self.codes, codes)

    def _reads(self, condition: Array) -> bool:
        """Say whether reading is free, as it is after an SVD that waited for the device."""
        backend = self._backend
        if backend.can_read(condition):
            return True
        if self._factored is None:
            return False
        return waits_for_device(backend, REDUCED_SVD, self._factored)
