"""torch's functions that reshape, join and rearrange tensors."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from xla_linalg_backends.fusion import graph
from xla_linalg_backends.fusion.arrays import View, unknown
from xla_linalg_backends.fusion.recording import Recording as On

from .. import _common
from .._common import Array, Table, sizes

_MODES = {"circular": "wrap", "reflect": "reflect", "replicate": "edge"}  # of padding, in NumPy


def _pad(on: On, x: Array, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Array:
    widths = [pad[start : start + 2] for start in reversed(range(0, len(pad), 2))]
    if mode in _MODES and min(pad, default=0) >= 0:
        return _common.extended(on, x, widths, _MODES[mode])
    if mode != "constant":
        raise unknown(f"padding by {tuple(pad)} with mode={mode!r}")
    return _common.padded(on, x, widths, 0 if value is None else value)


def _diag_embed(on: On, x: Array, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    return on.xp.moveaxis(_common.embedded(on, x, offset), (-2, -1), (dim1, dim2))


def _block_diag(on: On, *given: Array) -> Array:
    blocks = [_common.at_least(on, x, 2) for x in given]
    *starts, width = accumulate((x.shape[1] for x in blocks), initial=0)
    return on.xp.concat(
        [
            _common.padded(on, x, [(start, width - start - x.shape[1])])
            for x, start in zip(blocks, starts, strict=True)
        ]
    )


def _squeeze(on: On, x: Array, axis: Any = None) -> Array:
    axes = range(x.ndim) if axis is None else sizes([axis])
    return on.xp.squeeze(x, [i for i in axes if x.ndim and x.shape[i] == 1])


def view(on: On, x: Array, *shape: Any) -> Array:
    """Unlike `reshape`, it never copies, so a write to it reaches `x`."""
    x = on.array(x)
    y = on.xp.reshape(x, sizes(shape))

    def write(new: Array) -> None:
        x.overwrite(graph.reshape(new.node, x.shape))

    return x.sharing(y.node, View(partial(view, on, x, y.shape), write))


def _flatten(on: On, x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    shape = x.shape or (1,)
    start, end = start_dim % len(shape), end_dim % len(shape) + 1
    return on.xp.reshape(x, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


def _unflatten(on: On, x: Array, axis: int, sizes: Sequence[int]) -> Array:
    return on.xp.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis:][1:]))


def expand(on: On, x: Array, *given: Any) -> Array:
    shape = sizes(given)
    return on.xp.broadcast_to(
        x, [x.shape[i] if n == -1 else n for i, n in enumerate(shape, -len(shape))]
    )


def _diagonal(on: On, x: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    return _common.diagonal(on, x, offset, dim1, dim2)


def adjoint(on: On, x: Array) -> Array:
    return on.xp.conj(x.mT)


FUNCTIONS: Table = {
    **dict.fromkeys(
        ("cat", "concat", "concatenate"), lambda on, xs, axis=0: on.xp.concat(xs, axis=axis)
    ),
    "adjoint": adjoint,
    "block_diag": _block_diag,
    "broadcast_tensors": lambda on, *xs: on.xp.broadcast_arrays(*xs),
    "diag_embed": _diag_embed,
    "diagonal": _diagonal,
    "flatten": _flatten,
    "flip": lambda on, x, dims: on.xp.flip(x, axis=dims),
    "meshgrid": lambda on, *xs, indexing="ij": on.xp.meshgrid(
        *sizes(xs), indexing=indexing or "ij"
    ),
    "movedim": _common.SHARED["moveaxis"],
    "numel": lambda on, x: math.prod(x.shape),
    "pad": _pad,
    "permute": lambda on, x, dims: on.xp.permute_dims(x, tuple(dims)),
    "repeat_interleave": lambda on, x, repeats, axis=None: on.xp.repeat(x, repeats, axis=axis),
    "reshape": lambda on, x, shape: on.xp.reshape(x, shape),
    "roll": lambda on, x, shifts, dims=None: on.xp.roll(x, shifts, axis=dims),
    "squeeze": _squeeze,
    "stack": lambda on, xs, axis=0: on.xp.stack(xs, axis=axis),
    "swapdims": _common.swapaxes,
    "t": _common.reversed_axes,
    "tile": lambda on, x, dims: on.xp.tile(x, dims),
    "transpose": lambda on, x, dim0, dim1: _common.swapaxes(on, x, dim0, dim1),
    "tril": lambda on, x, diagonal=0: on.xp.tril(x, k=diagonal),
    "triu": lambda on, x, diagonal=0: on.xp.triu(x, k=diagonal),
    "unflatten": _unflatten,
    "unsqueeze": lambda on, x, axis: on.xp.expand_dims(x, axis),
    "linalg.diagonal": partial(_diagonal, dim1=-2, dim2=-1),
}
