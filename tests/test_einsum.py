"""einsum follows NumPy's rules, in every library."""

import numpy as np
import pytest

import xla_linalg
from xla_linalg import linalg

from .support import targets
from .support.calls import assert_close
from .support.families import gaussian

TARGETS = [
    "numpy-cpu-library",
    "numpy-cpu-baseline",
    "torch-cpu-simd",
    *targets.GPU_KERNELS,
    *targets.JAX_KERNELS,
]

CASES = [
    ("ij,jk", (2, 3), (3, 4)),
    ("ba", (2, 3)),
    ("aB", (2, 3)),
    ("ii", (3, 3)),
    ("iji->ji", (3, 2, 3)),
    ("iii->i", (2, 2, 2)),
    ("i,j", (2,), (3,)),
    (",i->", (), (3,)),
    ("bij, bjk -> kbi", (5, 2, 3), (5, 3, 4)),
    ("...ij,...j", (5, 1, 2, 3), (4, 3)),
    ("i...,i...->...", (3, 5, 1), (3, 4)),
    ("...i,ij,...j->...", (5, 3), (3, 3), (5, 3)),
    ("eqia,eqab,eqjb,q->eij", (5, 2, 4, 3), (5, 2, 3, 3), (5, 2, 4, 3), (2,)),
    ("abc,dcb->ad", (2, 3, 4), (5, 4, 3)),
    ("ij,ij->i", (3, 1), (3, 4)),
    ("ij,kl->", (2, 3), (4, 5)),
    ("ij,jk", (2, 0), (0, 3)),
    ("bij,bj->bi", (0, 2, 3), (0, 3)),
]
cases = pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])


def operands(shapes, dtype):
    return [np.asarray(gaussian(shape, dtype, seed)) for seed, shape in enumerate(shapes)]


@cases
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_it_agrees_with_numpy(target, case, dtype):
    arrays = operands(case[1:], dtype)
    result = target.xp.einsum(case[0], *map(target.put, arrays))
    assert_close(target.get(result), np.asarray(np.einsum(case[0], *arrays)))


@cases
def test_other_libraries(case):
    strict, dask = (pytest.importorskip(name) for name in ("array_api_strict", "dask.array"))
    arrays = operands(case[1:], "float64")
    expected = np.asarray(np.einsum(case[0], *arrays))
    for convert in (strict.asarray, lambda x: dask.from_array(x, chunks=2)):
        converted = [*map(convert, arrays)]
        result = xla_linalg.namespace(*converted).einsum(case[0], *converted)
        assert_close(np.asarray(result), expected)


@cases
def test_its_gradients_are_torchs(case):
    torch = pytest.importorskip("torch")
    arrays = [torch.tensor(x, requires_grad=True) for x in operands(case[1:], "complex128")]
    found, expected = (
        torch.autograd.grad(einsum(case[0], *arrays).abs().sum(), arrays)
        for einsum in (linalg.einsum, torch.einsum)
    )
    torch.testing.assert_close(found, expected)


def test_dtypes_are_promoted_and_the_result_is_new():
    whole = np.arange(4, dtype="int8").reshape(2, 2)
    assert linalg.einsum("ij->", whole).dtype == "int8"
    assert linalg.einsum("ij,j,j", whole, whole[0], np.ones(2, "float32")).dtype == "float32"
    assert not np.shares_memory(linalg.einsum("ij", whole), whole)
    assert linalg.einsum("i", np.array([np.inf + 0j])) == np.inf


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("ij,jk", (2, 3)), "names 2 operands"),
        (("ijk", (2, 3)), "do not fit"),
        (("i", (2, 3)), "do not fit"),
        (("i1", (2, 3)), "must be letters"),
        (("...i...", (2, 3)), "must be letters"),
        (("ij->k", (2, 3)), "result's subscripts"),
        (("ij->ii", (2, 3)), "result's subscripts"),
        (("...i->i", (2, 3)), "needs '...' too"),
        (("ij,jk", (2, 3), (4, 2)), "lengths of j differ"),
        (("ii", (1, 3)), "lengths of i differ"),
    ],
)
def test_bad_subscripts(case, message):
    with pytest.raises(ValueError, match=f"^einsum: .*{message}"):
        linalg.einsum(case[0], *operands(case[1:], "float64"))
