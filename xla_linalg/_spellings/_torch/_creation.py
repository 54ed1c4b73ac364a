"""torch's functions that make and convert tensors."""

from functools import partial
from typing import Any

from xla_linalg_backends.fusion.recording import Recording as On

from .._common import Array, Table, sizes, standard


def as_dtype(on: On, x: Array, dtype: Any) -> Array:
    return on.xp.asarray(x, dtype=dtype)


def _filled(
    value: float, on: On, *shape: Any, size: Any = None, dtype: Any = None, device: Any = None
) -> Array:
    return on.xp.full(sizes(shape) if size is None else size, value, dtype=dtype, device=device)


def _drawn_like(name: str, on: On, x: Array, *, dtype: Any = None) -> Array:
    """It really draws, which shows that the function must run unfused."""
    return getattr(on.target.xp, name)(x.shape, dtype=dtype or x.dtype, device=x.device)


def _tensor(on: On, data: Any, dtype: Any = None, device: Any = None) -> Array:
    return on.detach(on.xp.asarray(data, dtype=dtype, device=device, copy=True))


def to(
    on: On, x: Array, *args: Any, dtype: Any = None, device: Any = None, copy: bool = False
) -> Array:
    for arg in args:
        if hasattr(arg, "shape"):
            dtype, device = arg.dtype, arg.device
        elif type(arg).__name__ == "dtype":
            dtype = arg
        else:
            device = arg
    return on.xp.asarray(x, dtype=dtype, device=device, copy=copy)


FUNCTIONS: Table = {
    **{x: partial(_filled, float(x == "ones")) for x in ("empty", "ones", "zeros")},
    **{
        x: partial(standard, x)
        for x in ("asarray", "empty_like", "full_like", "ones_like", "zeros_like")
    },
    **{x: partial(_drawn_like, x.removesuffix("_like")) for x in ("rand_like", "randn_like")},
    "as_tensor": lambda on, x, dtype=None, device=None: on.xp.asarray(
        x, dtype=dtype, device=device
    ),
    "clone": lambda on, x: on.finish(x),
    "detach": lambda on, x: on.detach(x),
    "eye": lambda on, n, m=None, *, dtype=None, device=None: on.xp.eye(
        n, m, dtype=dtype, device=device
    ),
    "full": lambda on, size, fill_value, **place: on.xp.full(size, fill_value, **place),
    "is_complex": lambda on, x: x.dtype.is_complex,
    "is_floating_point": lambda on, x: x.dtype.is_floating_point,
    "tensor": _tensor,
}
