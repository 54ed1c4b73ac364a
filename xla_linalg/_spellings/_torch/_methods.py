"""A tensor's methods and properties."""

from functools import partial
from typing import Any

from xla_linalg_backends.fusion import graph
from xla_linalg_backends.fusion.arrays import ARITHMETIC, COMPARISONS, TraceError, unknown
from xla_linalg_backends.fusion.backpropagation import varying
from xla_linalg_backends.fusion.recording import Recording as On

from .. import _common
from .._common import Array, Table, binary, sizes
from ._creation import as_dtype, to
from ._functions import FUNCTIONS
from ._shapes import adjoint, expand, view


def method(name: str) -> Any:
    if name.endswith("_") and not name.endswith("__"):
        function = _WRITERS.get(name) or _METHODS.get(name[:-1])
        return function and partial(_in_place, function)
    return _METHODS.get(name)


def _in_place(function: Any, on: On, x: Array, *args: Any, **kwargs: Any) -> Array:
    new = function(on, x, *args, **kwargs)
    if new.shape != x.shape:
        raise unknown("a change of shape in place")
    return on.update(on.array(x), new)


def _new(function: Any, on: On, x: Array, *args: Any, dtype: Any = None, **kwargs: Any) -> Array:
    return function(on, *args, dtype=dtype or x.dtype, **kwargs)


def _requires_grad(on: On, x: Array) -> bool:
    leaves = [y.node for y in on.inputs if getattr(y.value, "requires_grad", False)]
    return x.node in leaves or (on.records and x.node in varying([x.node], leaves))


def _changes_more_than_values(on: On, x: Array, *args: Any) -> Any:
    raise unknown("a transpose or a detach in place")


def _reads_values(name: str, on: On, x: Array) -> Any:
    raise TraceError(
        f"it calls .{name}(), but the values are not known yet. Keep them in a tensor, or read "
        "them outside the fused function."
    )


_DTYPES = {
    "bfloat16": "bfloat16",
    "bool": "bool",
    "cdouble": "complex128",
    "cfloat": "complex64",
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "int": "int32",
    "long": "int64",
}
_NO_METHODS = graph.names("cat concat concatenate einsum empty eye full ones stack tensor zeros")

_METHODS: Table = {
    **{name: function for name, function in FUNCTIONS.items() if name not in _NO_METHODS},
    **{
        x: partial(lambda dtype, on, x: on.convert(x, dtype), dtype) for x, dtype in _DTYPES.items()
    },
    **{x: partial(_reads_values, x) for x in ("item", "numpy", "tolist")},
    **{
        f"new_{x}": partial(_new, FUNCTIONS[x])
        for x in ("empty", "full", "ones", "tensor", "zeros")
    },
    **dict.fromkeys(("reshape_as", "view_as"), lambda on, x, other: on.xp.reshape(x, other.shape)),
    **dict.fromkeys(("contiguous", "resolve_conj"), lambda on, x: x.sharing(x.node)),
    **dict.fromkeys(("repeat", "tile"), lambda on, x, *counts: on.xp.tile(x, sizes(counts))),
    **dict.fromkeys(("dim", "ndimension"), lambda on, x: x.ndim),
    **dict.fromkeys(("broadcast_to", "expand"), expand),
    "cpu": lambda on, x: to(on, x, "cpu"),
    "cuda": lambda on, x: to(on, x, "cuda"),
    "expand_as": lambda on, x, other: on.xp.broadcast_to(x, other.shape),
    "flip": lambda on, x, *axes, dims=(): on.xp.flip(x, axis=sizes(axes) or dims),
    "nelement": FUNCTIONS["numel"],
    "permute": lambda on, x, *axes, dims=(): on.xp.permute_dims(x, sizes(axes or [dims])),
    "reshape": lambda on, x, *given, shape=(): on.xp.reshape(x, sizes(given or [shape])),
    "size": lambda on, x, axis=None: x.shape if axis is None else x.shape[axis],
    "to": to,
    "type": as_dtype,
    "type_as": lambda on, x, other: as_dtype(on, x, other.dtype),
    "view": view,
    "where": lambda on, x, condition, other: FUNCTIONS["where"](on, condition, x, other),
    # A real tensor's operators come this way, when the other operand is a stand-in.
    **{f"__{x}__": partial(binary, name) for x, name in (ARITHMETIC | COMPARISONS).items()},
    **{
        f"__r{x}__": partial(lambda name, on, x, other: on.operator(name, other, x), name)
        for x, name in (ARITHMETIC | {"div": "divide"}).items()
    },
    "__getitem__": lambda on, x, key: on.array(x)[key],
    "__setitem__": lambda on, x, key, value: on.array(x).__setitem__(key, value),
}

# These methods exist only in place.
_WRITERS: Table = {
    "copy_": lambda on, x, other: on.xp.broadcast_to(as_dtype(on, other, x.dtype), x.shape),
    "fill_": lambda on, x, value: on.xp.full_like(x, value),
    "zero_": lambda on, x: on.xp.zeros_like(x),
    **dict.fromkeys(("detach_", "t_", "transpose_", "swapaxes_"), _changes_more_than_values),
}

PROPERTIES: Table = {
    "H": adjoint,
    "T": _common.reversed_axes,
    "data": FUNCTIONS["detach"],
    "imag": FUNCTIONS["imag"],
    "is_cpu": lambda on, x: on.placement.type == "cpu",
    "is_cuda": lambda on, x: on.placement.type == "cuda",
    "mH": adjoint,
    "real": FUNCTIONS["real"],
    "requires_grad": _requires_grad,
}
