"""The standard's functions of stand-ins, other than the elementwise ones and the products.

Each takes the `TracingBackend` first, and its `xp` binds that.
"""

from . import creation, manipulation, reductions

_NAMES = {
    creation: "arange asarray astype can_cast empty empty_like eye finfo full full_like iinfo "
    "linspace meshgrid ones ones_like result_type tril triu zeros zeros_like",
    manipulation: "broadcast_arrays broadcast_shapes broadcast_to concat expand_dims flip "
    "matrix_transpose moveaxis permute_dims repeat reshape roll squeeze stack take take_along_axis "
    "tile unstack",
    reductions: "all any argmax argmin argsort count_nonzero cumulative_prod cumulative_sum diff "
    "max mean min prod sort std sum var vecdot",
}
BY_NAME = {x: getattr(module, x) for module, names in _NAMES.items() for x in names.split()}
OF_LINALG = {"diagonal": manipulation.diagonal, "vector_norm": reductions.vector_norm}
