"""torch's functions and methods. Their `dim` and `keepdim` arrive as `axis` and `keepdims`."""

from collections.abc import Mapping
from typing import Any

from xla_linalg_backends.fusion import graph

from ._functions import FUNCTIONS
from ._methods import PROPERTIES, method

__all__ = ["FUNCTIONS", "PROPERTIES", "find", "keywords", "method"]

_KEYWORDS = {"dim": "axis", "keepdim": "keepdims", "input": "x", "tensors": "xs"}
_KEYWORDS |= dict.fromkeys(("exponent", "mat2"), "other")
# With these values, a keyword changes nothing.
_DEFAULTS = {
    **dict.fromkeys(("check_errors", "hermitian", "requires_grad"), False),
    **dict.fromkeys(("driver", "reduce", "size_average", "weight"), None),
}
_IGNORED = graph.names("_stacklevel compute_mode memory_format non_blocking")


def find(function: Any) -> tuple[str, Any]:
    """Return its name, and what stands for it."""
    name = function.__name__
    if getattr(function, "__qualname__", "").startswith(("Tensor", "_TensorBase")):
        return f"Tensor.{name}", method(name)
    name = (
        name.replace("linalg_", "linalg.").replace("special_", "special.").replace("fft_", "fft.")
    )
    return f"torch.{name}", FUNCTIONS.get(name)


def keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    dropped = _IGNORED | {name for name, x in _DEFAULTS.items() if given.get(name, ...) is x}
    return {_KEYWORDS.get(name, name): x for name, x in given.items() if name not in dropped}
