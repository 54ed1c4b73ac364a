"""All of torch's functions that `fuse` knows, by name."""

from xla_linalg_backends.fusion import graph

from .. import _common
from .._common import Table
from . import _arithmetic, _creation, _indexing, _linalg, _networks, _reductions, _shapes

FUNCTIONS: Table = {
    **_common.SHARED,
    **_arithmetic.FUNCTIONS,
    **_creation.FUNCTIONS,
    **_indexing.FUNCTIONS,
    **_linalg.FUNCTIONS,
    **_networks.FUNCTIONS,
    **_reductions.FUNCTIONS,
    **_shapes.FUNCTIONS,
}
FUNCTIONS |= {
    f"special.{x}": FUNCTIONS[x]
    for x in graph.names("erf erfc exp2 expm1 log1p log_softmax logit sinc softmax xlogy")
}
del FUNCTIONS["equal"]  # torch's compares whole tensors, and gives a bool.
