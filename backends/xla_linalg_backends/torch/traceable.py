"""The Array API for watched tensors: torch's, but for what its transforms or compiler get wrong."""

from types import SimpleNamespace

import array_api_compat.torch
import torch

from ..core.types import Array
from .tracing import transforms_are_active, values_are_fake


def _conj(x: Array) -> Array:
    # torch.func.vmap cannot batch the copy, and the older vmap cannot batch the view's tangent.
    return x.conj() if transforms_are_active() else x.conj_physical()


def _eye(rows: int, columns: int, *, dtype: torch.dtype, device: torch.device) -> Array:
    # Inductor writes a complex identity's diagonal in place, and may move that after its readers.
    made_in = dtype.to_real() if values_are_fake() else dtype
    return torch.eye(rows, columns, dtype=made_in, device=device).to(dtype)


XP = SimpleNamespace(**vars(array_api_compat.torch))
XP.conj, XP.eye = _conj, _eye
XP.moveaxis = torch.movedim  # vmap knows it by this name only.
