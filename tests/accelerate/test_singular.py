"""A matrix that is singular to working precision is found as it is factored."""

import numpy as np
import pytest
import torch

from xla_linalg import accelerate, linalg
from xla_linalg_backends import registry
from xla_linalg_backends.core.ops.strict import STRICT

from ..support import targets
from ..support.calls import outputs
from ..support.families import gaussian

# On the host each kernel is built at one size, with several lanes or with one.
ON_THE_HOST = {13: ("inv", "cholesky"), 4: ("solve",)}


@targets.only(["numpy-cpu-library", "torch-cpu-simd", "numpy-host-kernels", *targets.GPU])
@pytest.mark.parametrize(("n", "dtype"), [(4, "complex64"), (13, "float64")])
@pytest.mark.parametrize("name", STRICT)
@targets.repeats(lambda target, name, n, **_: "host" in target and name not in ON_THE_HOST[n])
def test_only_the_doubtful_matrices_get_a_code(target, name, n, dtype):
    check_codes(target, name, 37, n, dtype)
    if target.has_kernels:
        assert len(target.launched) == 2


@targets.only(["torch-cuda-kernels", "cupy-cuda-kernels"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", [64, 120, 330])
@pytest.mark.parametrize("name", sorted(STRICT.keys() - {"ldl_factor"}))
def test_the_block_and_grid_tiers_find_them_in_the_launches_of_an_ordinary_call(
    target, name, n, dtype
):
    check_codes(target, name, 12, n, dtype)


def check_codes(target, name, count, n, dtype):
    a, limits = gaussian((count, n, n), dtype), np.finfo(dtype)
    a = a @ a.conj().mT + n * np.eye(n, dtype=dtype)
    a[0, -1, -1], a[1, 1, 0], a[2] = np.nan, np.inf, 0
    a[3:6] = np.eye(n)
    # The last pivot is 4 epsilons, or else far from that.
    a[3:6, -2:, -2:] = [[[1, 1], [1, 1 + gap * limits.eps]] for gap in (4, 4, 4e4)]
    a[4] *= limits.tiny**0.6
    arrays = [a, gaussian((count, n, 1), dtype)] if name == "solve" else [a]
    placed, options = [*map(target.put, arrays)], (False,) * (name == "cholesky")
    results, codes = registry.find(type(placed[0])).run(STRICT[name], *placed, options=options)
    launches = len(target.launched) if target.has_kernels else 0
    assert np.flatnonzero(target.get(codes)).tolist() == [0, 1, 2, 3, 4]
    expected = outputs(target.run(getattr(linalg, name), *(x[6:] for x in arrays)))
    assert not target.has_kernels or launches == len(target.launched) - launches
    for y, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(
            target.get(y)[6:], wanted, rtol=1e3 * limits.eps, atol=1e2 * limits.eps
        )


@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
def test_a_served_solve_is_one_launch_and_reads_one_value_back(target, monkeypatch, any_size):
    reads = []
    for name in ("__bool__", "__float__", "__int__", "item", "tolist"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda x, read=read: reads.append(x) or read(x))
    a = target.put(gaussian((37, 4, 4), "complex64"))
    with accelerate("torch") as served:
        torch.linalg.solve(a, a)
    assert (len(reads), len(target.launched), served.calls) == (target.on_gpu, 1, {"solve": 1})


def batch_with(corner, device):
    a = torch.from_numpy(gaussian((2, 20, 3, 3), "float64")).to(device)
    a = a @ a.mT + torch.eye(3, device=device)
    a[1, 7] = torch.tensor([[1, 0, 0], [0, 1, 1], [0, 1, corner]], dtype=a.dtype)
    return a


CALLS = {
    "inv": lambda a: torch.linalg.inv(a),
    "solve": lambda a: torch.linalg.solve(a, a[0, 0, 0]),
    "solve_ex": lambda a: torch.linalg.solve_ex(a, a[0]),
    "slogdet": lambda a: torch.linalg.slogdet(a),
    "cholesky": lambda a: torch.linalg.cholesky(a, upper=True),
}


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_a_batch_with_a_few_is_served_if_the_library_takes_them(name, watched, device, any_size):
    a = batch_with(1 + 2.0**-50, device).requires_grad_(watched)
    expected = CALLS[name](a)
    with accelerate("torch") as served:
        found = CALLS[name](a)
    assert served.calls == {name: 1}
    assert outputs(found)[0].requires_grad == outputs(expected)[0].requires_grad
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["inv", "solve", "cholesky"])
def test_the_librarys_error_names_the_matrix_in_the_whole_batch(name, device, any_size):
    with accelerate("torch"), pytest.raises(torch.linalg.LinAlgError, match="Batch element 27"):
        CALLS[name](batch_with(1, device))


def test_calls_that_keep_running_twice_are_tried_ever_less_often():
    regular = torch.eye(3).repeat(20_000, 1, 1)
    with accelerate("torch") as served:
        for _ in range(20):
            assert not torch.linalg.det(0 * regular).any()
        assert served.declined["det", "a matrix is singular or failed"] == 3
        while not served.calls:
            torch.linalg.det(regular)
        torch.linalg.det(regular)
    assert served.calls == {"det": 2}
