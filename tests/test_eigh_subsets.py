"""`subset_by_index` of eigh and eigvalsh."""

import dask.array
import numpy as np
import pytest
import torch

from xla_linalg import errstate, explain, fuse, linalg
from xla_linalg_backends.cuda.specs import spectral

from .support import ratios, targets
from .support.calls import assert_failed_alone
from .support.families import DTYPES, hermitian, positive_definite, well_conditioned

HOST = "numpy-host-kernels"
TARGETS = ["numpy-cpu-library", "torch-cpu-simd", *targets.GPU_KERNELS, *targets.JAX_KERNELS]
ON_A_GPU = [(33, 0, 0), (41, 20, 27), (64, 0, 15), (100, 96, 99), (128, 1, 16), (200, 190, 199)]


@pytest.mark.parametrize(
    ("target", "dtype", "n", "first", "last"),
    [
        targets.parameter(HOST, "float32", 41, 37, 40),
        targets.parameter("numpy-cpu-baseline", "float32", 97, 93, 96),
        targets.parameter("numpy-cpu-baseline", "complex128", 97, 1, 5),
        targets.parameter("torch-cpu-simd", "float32", 99, 40, 51),
        targets.parameter("torch-cpu-simd", "complex64", 97, 0, 0),
        targets.parameter(HOST, "complex128", 33, 1, 5),
        *(targets.parameter(x, "float32", 100, 96, 99) for x in targets.JAX_KERNELS),
        *(
            targets.parameter(x, y, *z)
            for x in targets.GPU_KERNELS
            for y in DTYPES
            for z in ON_A_GPU
        ),
    ],
    indirect=["target"],
)
def test_the_kernel_on_clusters_and_graded_matrices(target, dtype, n, first, last):
    a, labels = map(
        np.concatenate, zip(hermitian(n, dtype), positive_definite(n, dtype), strict=True)
    )
    if not target.on_gpu:
        labels, chosen = np.unique(labels, return_index=True)
        a = a[chosen]
    options = {"subset_by_index": (first, last)}
    values, vectors = target.run(linalg.eigh, a, **options)
    found = {"eigh": values}
    if target.on_gpu or dtype == "float32":
        found["eigvalsh"] = target.run(linalg.eigvalsh, a, **options)
    unit, scale = ratios.unit_scaled(a)
    expected = np.linalg.eigvalsh(unit)[:, first : last + 1] * scale[:, None]
    for name, y in found.items():
        route = explain(getattr(linalg, name), target.put(a), **options).route
        assert route == f"{'lapack:' if target.is_simd else target.route_prefix}{name}_subset"
        assert (np.diff(y) >= 0).all()
        ratios.assert_small(ratios.values(a, y, expected), labels)
    ratios.assert_small(ratios.eigenpairs(a, values, vectors), labels)
    ratios.assert_small(ratios.orthonormality(vectors), labels)


@pytest.mark.parametrize("scale", [1, 2.0**-40])
def test_glued_wilkinson_matrices_on_the_cpu(scale):
    """Their values come in tight clusters. The small one is reduced by LAPACK."""
    beside = np.resize([*[1] * 20, 1e-6], 104)
    a = np.diag(np.resize(abs(np.arange(-10, 11)), 105)) + np.diag(beside, 1) + np.diag(beside, -1)
    q = np.linalg.qr(well_conditioned((105, 105), "float64")).Q
    a = (np.stack([a, q @ a @ q.T]) * scale).astype("complex64")
    values, vectors = linalg.eigh(torch.from_numpy(a), subset_by_index=(93, 104))
    assert explain(linalg.eigh, a, subset_by_index=(93, 104)).route == "lapack:eigh_subset"
    ratios.assert_small(ratios.eigenpairs(a, values.numpy(), vectors.numpy()))
    ratios.assert_small(ratios.orthonormality(vectors.numpy()))


@targets.only([HOST, *targets.GPU_KERNELS])
def test_a_matrix_fails_alone_in_the_kernel(target):
    a = well_conditioned((3, 41, 41), "float32")
    clean = target.run(linalg.eigh, a, subset_by_index=(0, 1))
    a[1, 7, 2] = np.nan
    with errstate("nan"):
        result = target.run(linalg.eigh, a, subset_by_index=(0, 1))
    assert_failed_alone(result, clean, np.arange(3) == 1)


@targets.only([HOST])
@pytest.mark.slow
def test_separate_values_need_no_qr_iteration(
    target, impatient_kernels, monkeypatch, host_launcher
):
    """This matrix lies in global memory."""
    a = well_conditioned((2, 41, 41), "float32")
    monkeypatch.setattr(host_launcher, "shared_bytes", 11 * 1024)
    monkeypatch.setattr(spectral, "MOST_WARPS", 2)
    with errstate("raise"):
        values, vectors = target.run(linalg.eigh, a, subset_by_index=(31, 40))
    assert "resident = 0" in target.launched[0].source.body
    ratios.assert_small(ratios.eigenpairs(a, values, vectors))


@pytest.mark.parametrize("triangle", ["L", "U"])
def test_a_subset_of_a_small_matrix_is_a_slice(target, triangle):
    a = np.triu(well_conditioned((3, 4, 4), "complex64")) + 1
    values, vectors = target.run(linalg.eigh, a, UPLO=triangle)
    some = target.run(linalg.eigh, a, UPLO=triangle, subset_by_index=[1, 2])
    alone = target.run(linalg.eigvalsh, a, UPLO=triangle, subset_by_index=[1, 2])
    np.testing.assert_allclose([some.eigenvalues, alone], [values[:, 1:3]] * 2, atol=1e-5)
    np.testing.assert_allclose(abs(some.eigenvectors), abs(vectors[..., 1:3]), atol=1e-4)


def test_fused_and_on_dask():
    a = well_conditioned((2, 40, 40), "float64")
    expected = np.linalg.eigvalsh(a)[:, 38:]

    def largest(x):
        return linalg.eigvalsh(x, subset_by_index=(38, 39))

    np.testing.assert_allclose(fuse(lambda x: 2 * largest(x))(a), 2 * expected)
    lazy = largest(dask.array.from_array(a, chunks=(1, 40, 40)))
    assert lazy.shape == expected.shape
    np.testing.assert_allclose(lazy.compute(), expected)


def test_the_gradient_of_the_leading_vector_of_a_matrix_of_rank_one():
    """The eigenvalues that are left out all coincide."""
    u = torch.tensor([1.0, -2.0, 2.0, 4.0], dtype=torch.float64, requires_grad=True)
    (v,) = linalg.eigh(u.outer(u), subset_by_index=(3, 3)).eigenvectors.mT
    found, expected = (torch.autograd.grad(x[0] * x[1], u) for x in (v, u / u.norm()))
    torch.testing.assert_close(found, expected)


def test_indices_may_be_an_array():
    assert linalg.eigvalsh(np.diag([3, 1, 2]), subset_by_index=np.arange(2)).tolist() == [1, 2]


@pytest.mark.parametrize("subset", [(2, 1), (-1, 1), (0, 3), (1,), 1, (0.0, 1)])
def test_bad_indices(subset):
    with pytest.raises((TypeError, ValueError), match="eigh: subset_by_index must be"):
        linalg.eigh(np.eye(3), subset_by_index=subset)
