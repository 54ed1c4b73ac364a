"""Gives a matrix's eigenvectors and singular vectors the same signs, whichever route ran.

Each vector is scaled so that its product with a fixed positive vector is real and positive. A rule
about its largest entry would leave the choice to rounding wherever a matrix has a symmetry. The
smaller of U and V sets each pair's phase, and the other's extra vectors set their own.

The functions that turn vectors take the eigenvectors, or U and V^H.
"""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import imul
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

from xla_linalg_backends import registry
from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.dtypes import ITEM_BYTES
from xla_linalg_backends.core.types import Array, Outcome, Runner
from xla_linalg_backends.cpu import extension
from xla_linalg_backends.cuda import turning

from . import _wins
from ._serving import like

if TYPE_CHECKING:
    from ._target import Target

KEEPS_SIGNS = "the caller keeps the library's signs"

# Their seeded results are drawn along such vectors. They pass no batches, so nothing is lost.
_SAMPLERS = ("sklearn.", "scipy.stats.", "cupy.random.")
_BETWEEN = ("xla_linalg", "numpy", "scipy", "torch", "cupy", "array_api_compat")

# On the CPU, array operations would take several times as long as a small decomposition.
turn_capsules = extension.builtin("turn_capsules")
_kept: dict[tuple[Any, ...], tuple[Array, Array]] = {}


class Vectors:
    """Those that one of a library's decompositions returns."""

    def __init__(self, peer: str, name: str, returns_v: bool) -> None:
        self._is_svd, self._returns_v = name == "svd", returns_v
        # By type of device. A larger matrix is the library's in any batch, and keeps its signs.
        self.most_entries = {x: n * n for x, n in _wins.largest_orders(peer, name).items()}

    def among(self, result: Sequence[Array]) -> Sequence[Array]:
        if not self._is_svd:
            return (result[-1],)
        return result[0], result[-1].mH if self._returns_v else result[-1]

    def may_be_served(self, target: "Target", arrays: Sequence[Array]) -> bool:
        entries = arrays[0].shape[-2] * arrays[-1].shape[-1 if self._is_svd else -2]
        return bool(0 < entries <= self.most_entries.get(target.device_type(arrays[0]), 0))

    def with_signs(self, target: "Target", result: Any, is_ours: bool) -> Any:
        if not isinstance(result, (tuple, list)) or not target.can_turn(result[-1]):
            return result
        if not (is_ours or target.is_compiling()) and target.keeps_signs():
            return result
        arrays = self.among(result)
        if not (is_ours or self.may_be_served(target, arrays)):
            return result
        if (turned := target.turned(arrays, is_ours)) is arrays:
            return result
        if not self._is_svd:
            return like(result, [*result[:-1], *turned])
        last = turned[1].mH.clone() if self._returns_v else turned[1]
        return like(result, [turned[0], result[1], last])


@lru_cache(1024)
def _samples(module: object) -> bool | None:
    """Return None for an array library, which passes calls on."""
    name = f"{module}."
    if name.startswith(_SAMPLERS):
        return True
    return None if name.partition(".")[0] in _BETWEEN else False


def first_answer(question: Callable[[object], bool | None]) -> bool:
    """Ask about the module of each caller in turn, from the innermost."""
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe()))
    return next((answer for answer in map(question, modules) if answer is not None), False)


caller_samples = extension.builtin("first_answer", _samples) or partial(first_answer, _samples)


def turn_in_place(arrays: Sequence[Array]) -> None:
    """This keeps their strides, and any `out`."""
    backend = registry.find(type(arrays[0]))
    assert backend

    def prepare() -> Runner:
        first = backend.describe(arrays[0])
        device, longest = first.device, max(first.shape[-2], arrays[-1].shape[-1])
        fits = longest <= turning.LONGEST and first.dtype in ITEM_BYTES and 0 not in first.shape
        has_kernel = fits and device != "cpu" and not isinstance(backend.kernels(device), str)

        def kept(xp: Any, vectors: Array) -> tuple[Array, Array]:
            return _kept_constants(backend, device, vectors, vectors.shape[-2])

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            with backend.scope(device):
                if not has_kernel:
                    return turned(backend.xp, arrays, arrays, imul, kept), None
                column, _ = _kept_constants(backend, device, arrays[0], longest)
                turning.turn(backend, arrays, column)
                return arrays, None

        return backend.safe_in_graphs(run, device)

    run = backend.planner.remembered("signs", arrays, prepare)
    assert run
    run(arrays, False)


def weights(xp: Any, steps: Array) -> Array:
    """No sum of them with integer factors is zero."""
    return 2 + xp.cos(steps * steps)


def constants(xp: Any, vectors: Array, length: int = 0) -> tuple[Array, Array]:
    """Return a column of weights, and 1."""
    options = {"dtype": vectors.real.dtype, "device": vectors.device}
    steps = xp.arange(length or vectors.shape[-2], **options)
    return weights(xp, steps[:, None]), xp.ones((), **options)


def _kept_constants(
    backend: Backend, device: str, vectors: Array, length: int
) -> tuple[Array, Array]:
    """They are kept for good, since a graph may read them."""
    key = backend, device, vectors.dtype, length
    if key in _kept:
        return _kept[key]
    made = constants(backend.xp, vectors, length)
    # During a capture nothing is computed yet. Otherwise we wait, as other streams may read them.
    if not (backend.is_capturing(device) or errstate.was_chosen()):
        backend.synchronize(device)
        _kept[key] = made
    return made


def turned(
    xp: Any,
    arrays: Sequence[Array],
    detached: Sequence[Array],
    times: Callable[[Array, Array], Array],
    constants: Callable[[Any, Array], tuple[Array, Array]],
) -> list[Array]:
    """On a GPU each operation is a launch, so real vectors take no more than five."""
    is_real = arrays[0].dtype in (xp.float32, xp.float64)

    def phases(vectors: Array) -> Array:
        """Return a row with each column's factor, of modulus 1."""
        column, one = constants(xp, vectors)
        along = (vectors * column).sum(-2, keepdims=True)
        if is_real:
            return xp.copysign(one, along)
        along = along + (along == 0)
        return along.conj() / abs(along)

    if len(arrays) == 1:
        return [times(arrays[0], phases(detached[0]))]
    u, conjugate_v = detached[0], detached[1].swapaxes(-1, -2)
    is_tall = u.shape[-2] >= conjugate_v.shape[-2]
    smaller, larger = (conjugate_v, u) if is_tall else (u, conjugate_v)
    of_smaller, count = phases(smaller), smaller.shape[-1]
    of_larger = of_smaller if is_real else of_smaller.conj()
    if larger.shape[-1] > count:
        of_larger = xp.concatenate([of_larger, phases(larger[..., count:])], axis=-1)
    of_u, of_v = (of_larger, of_smaller) if is_tall else (of_smaller, of_larger)
    return [times(arrays[0], of_u), times(arrays[1], of_v.swapaxes(-1, -2))]
