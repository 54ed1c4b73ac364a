"""Tells torch's `FlopCounterMode` what our products cost."""

import math
from collections.abc import Sequence
from typing import Any

from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from ..core.types import Array


def count_as_product(operator: Any) -> None:
    """A counter copies torch's registry when it is made, which may be before our first call."""
    for mode in _get_current_dispatch_mode_stack():
        if formulas := getattr(getattr(mode, "counter", None), "flop_registry", None):
            formulas.setdefault(operator, _product_flops)


def _product_flops(a: Array, *others: Sequence[object], out_val: Array) -> int:
    return int(2 * math.prod(out_val.shape) * a.shape[-1])
