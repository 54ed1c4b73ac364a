"""Every function of `linalg` in a fused step on a GPU, whose compiler the host cannot stand for."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from xla_linalg_backends.cuda.tuning import fused as tuning

from ..support.calls import CALLS, ON_SCHUR_FORMS, directly, outputs
from ..support.families import DTYPES
from .comparison import compare

TARGETS = ["torch-cuda-kernels"]
# The order and the lanes. None leaves those to the generator.
SIZES = [
    (2, 1),
    (7, 8),
    (3, None),
    (6, 4),
    (4, 1),
    (13, 32),
    (3, 2),
    (8, None),
    (5, None),
    (9, 16),
    (4, 4),
]
# These have no derivative, or no batch.
LEFT_OUT = (
    "geqrf",
    "schur",
    "ldl_factor",
    "matrix_rank",
    "norm",
    "vector_norm",
    "tensordot",
    "outer",
)


def step(call, *arrays):
    """Return what depends on no choice of a phase or an order."""
    results = outputs(call.on(directly, [1.25 * x for x in arrays]))
    if call.name == "lu":  # Its permutation is constant.
        return tuple(2 * y for y in results[1:])
    if call.name in ("eig", "eigvals"):
        values, *vectors = results
        weights = (values / 8).exp()
        return weights.sum(-1), *((y.abs() ** 2 * weights[..., None, :]).sum(-1) for y in vectors)
    if call.name in ("svd", "eigh", "eigh_generalized"):
        return tuple(y.abs() ** 2 for y in results)
    return tuple(2 * y for y in results if y.is_floating_point() or y.is_complex())


def cases():
    calls = [call for call in CALLS if call.name not in LEFT_OUT]
    for place, (call, dtype, _) in enumerate(product(calls, DTYPES, range(2))):
        n, lanes = SIZES[place % len(SIZES)]
        yield pytest.param(call, dtype, n, lanes, id=f"{call}-{dtype}-{n}-{lanes}")


def operands(call, dtype, n):
    """The spectra are well apart, or the vectors would magnify each side's own rounding."""
    arrays = call.arrays((37,), n, dtype)
    if call.name.startswith(("eig", "svd", "funmh")):
        arrays[0] = arrays[0] / 8 + np.diag(np.arange(1, n + 1)).astype(dtype)
        arrays[1:] = [x / 64 + np.eye(n, dtype=dtype) for x in arrays[1:]]
    return arrays


@pytest.mark.parametrize(("call", "dtype", "n", "lanes"), [*cases()])
def test_values_and_gradients(target, monkeypatch, call, dtype, n, lanes):
    monkeypatch.setattr(tuning, "FORCED_LANES", lanes)
    arrays = operands(call, dtype, n)
    kernels, _ = compare(target, partial(step, call), arrays)
    if call.name in ON_SCHUR_FORMS:  # Their complex matrices may outgrow one kernel's memory.
        assert any("fused" in launch.source.entry for launch in target.launched)
        return
    # The gradient of an operand without a batch is a sum, which takes a second launch.
    assert kernels == (1, 1 + ({x.ndim for x in arrays} == {1, 3}))
