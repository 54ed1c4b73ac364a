"""What can be known from shapes and dtypes is refused at the call, and not at compute time."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import torch

from xla_linalg import linalg

EYE = da.from_array(np.eye(4), 2)
STACK = da.from_array(np.stack([np.eye(2)] * 4), 2)


def selected(x, *kept):
    return x[da.from_array(np.array(kept, bool), 2)]


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    [
        ("inv", [EYE[:3]], r"\(3, 4\): not square"),
        ("solve", [STACK, STACK[:3]], "do not broadcast"),
        ("matmul", [EYE, STACK], "k is both 4 and 2"),
        ("inv", [selected(EYE, 1, 1, 1, 1)], r"\(nan, 4\).*compute_chunk_sizes"),
        ("svd", [selected(EYE, 1, 1, 1, 0)], "size of each matrix.*compute_chunk_sizes"),
        ("trace", [selected(EYE, 1, 1, 1, 0)], "size of each matrix.*compute_chunk_sizes"),
        ("solve", [selected(STACK, 1, 1, 1, 1), STACK], "line up.*compute_chunk_sizes"),
    ],
)
def test_wrong_shapes(name, arrays, message):
    with pytest.raises(ValueError, match=f"^{name}: .*{message}"):
        getattr(linalg, name)(*arrays)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (EYE.astype(object), "but got object"),
        (da.ma.masked_array(EYE), "masked"),
        (EYE.map_blocks(scipy.sparse.csr_array), "NumPy or CuPy blocks, but got scipy.sparse"),
        (torch.eye(4), "one library, but got dask and torch"),
        ([1, 2, 3, 4], "but got list"),
    ],
    ids=["object", "masked", "sparse", "torch", "list"],
)
def test_wrong_types(other, message):
    with pytest.raises(TypeError, match=f"^solve: .*{message}"):
        linalg.solve(EYE, other)


def test_blocks_of_unknown_size_do_not_broadcast_against_each_other():
    y = linalg.solve(selected(STACK, 1, 0, 1, 1), selected(STACK, 1, 1, 1, 0))
    with pytest.raises(ValueError, match=r"^solve: needs blocks of unknown size to match"):
        y.compute()
