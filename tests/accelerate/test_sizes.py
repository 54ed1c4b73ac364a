"""A call is served only at the sizes where we are the faster, and the handle says why not."""

import numpy as np
import pytest
import torch
from torch.utils._device import DeviceContext

from xla_linalg import accelerate, errstate
from xla_linalg._accelerate import _wins
from xla_linalg._accelerate._function import Function
from xla_linalg._accelerate._wins import LARGE, LONE, SMALL
from xla_linalg_backends.torch import BACKEND

from .torch_calls import la, older


def identities(*shape, **options):
    return torch.eye(*shape[-2:], **options).expand(shape).contiguous()


CALLS = {
    "inv": la.inv,
    "svdvals": la.svdvals,
    "matmul": lambda a, b: a @ b,
    "bmm": older.bmm,
    "einsum": lambda a, b: torch.einsum("bij,bjk->bik", a, b),
    "matrix_norm": la.matrix_norm,
}


@pytest.mark.parametrize(
    ("name", "shapes", "reason"),
    [
        ("inv", [(3, 3)], LONE),
        ("inv", [(200, 200)], LONE),
        ("inv", [(30, 3, 3)], SMALL),
        ("inv", [(400, 3, 3)], SMALL),
        ("inv", [(2, 40, 40)], SMALL),
        ("inv", [(16, 70, 70)], LARGE),
        ("inv", [(10, 100, 3, 3)], None),
        ("svdvals", [(400, 3, 3)], None),
        ("matmul", [(30, 3, 3), (3, 3)], SMALL),
        ("matmul", [(200, 200), (200, 200)], LONE),
        ("matmul", [(8, 50, 64), (64, 64)], LARGE),
        ("matmul", [(4, 4), (2000, 4, 4)], None),
        ("matmul", [(50, 1, 3, 3), (50, 3, 3)], SMALL),  # The first look sees only its bytes.
        ("bmm", [(2000, 10, 10)] * 2, LARGE),
        ("bmm", [(2000, 3, 3)] * 2, None),
        ("einsum", [(30, 3, 3)] * 2, SMALL),
        ("einsum", [(4000, 3, 3)] * 2, None),
        ("matrix_norm", [(9000, 3, 3)], "the library is as fast"),
    ],
    ids=str,
)
def test_shapes_decide(name, shapes, reason):
    arrays = [identities(*shape) for shape in shapes]
    expected = CALLS[name](*arrays)
    with accelerate("torch") as served:
        for _ in range(2):  # The second call finds the verdict remembered.
            torch.testing.assert_close(CALLS[name](*arrays), expected)
        assert served.declined == ({(name, reason): 2} if reason else {})
    assert served.calls.total() == 2 * (reason is None)


def test_the_gate_declines_without_python_what_has_been_declined_once(monkeypatch):
    x, looks = identities(16, 33, 33), []
    look = Function._looked_at
    monkeypatch.setattr(Function, "_looked_at", lambda *args: looks.append(1) or look(*args))
    with accelerate("torch") as served:
        for _ in range(3):
            la.svd(x, full_matrices=False), torch.einsum("ij,jk", [x[0], x[1]])
    assert len(looks) <= 2
    assert served.declined == {("svd", LARGE): 3, ("einsum", LONE): 3}


def test_numpy_gains_on_a_matrix_that_a_batch_shares():
    a, b = 2 * np.eye(3), np.ones((1000, 3, 1))
    with accelerate("numpy") as served:
        assert (np.linalg.solve(a, b) == 0.5).all()
        np.linalg.solve(a, b[..., 0].T)
    assert (served.calls, served.declined) == ({"solve": 1}, {("solve", LONE): 1})


@pytest.mark.parametrize(("n", "count"), [(2, 1), (12, 0)])
def test_numpys_product_with_a_vector_is_served_if_it_is_tiny(n, count):
    with accelerate("numpy") as served:
        assert (np.matmul(np.ones((4000, n, n)), np.ones((n, 1))) == n).all()
    assert served.calls["matmul"] == count


@pytest.mark.parametrize(("dtype", "count"), [("float64", 0), ("complex128", 1)])
def test_numpys_einsum_with_a_vector_is_served_if_it_is_complex(dtype, count):
    a, v = np.ones((150, 32, 32), dtype), np.ones((150, 32))
    with accelerate("numpy") as served:
        assert (np.einsum("fij,fj->fi", a, v) == 32).all()
    assert served.calls["einsum"] == count


def test_tensors_on_a_gpu_need_more_entries_to_pass_the_gate(monkeypatch):
    x = identities(4000, 3, 3)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    with accelerate("torch") as served:
        x @ x, older.matmul(x, x), x.inverse()
    assert served.declined == {("matmul", SMALL): 2, ("inverse", SMALL): 1}


@pytest.mark.parametrize("product", [lambda a, b: a @ b, lambda a, b: torch.matmul(a, b)])
def test_small_products_go_straight_to_mm_and_bmm(product, device):
    a, b = torch.randn(2, 5, 4, 4, generator=torch.Generator().manual_seed(0)).to(device)
    pairs = [(a.requires_grad_(), b), (a, b[:1]), (a, b[0]), (a[None], b[None]), (a[0], b[0])]
    expected = [a @ b for a, b in pairs]
    with accelerate("torch") as served:
        found = [product(a, b) for a, b in pairs]
    assert served.declined == {("matmul", SMALL): 4, ("matmul", LONE): 1}
    assert [y.grad_fn.name() == "BmmBackward0" for y in found] == [True] + [False] * 4
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_the_default_device_does_not_see_us_look(monkeypatch):
    """Its mode would run for each attribute of a tensor that we read."""
    x, seen = identities(5, 3, 3), []
    monkeypatch.setattr(
        DeviceContext, "__torch_function__", lambda _, function, *rest: seen.append(function)
    )
    with accelerate("torch") as served, torch.device("cpu"):
        product = x @ x
    assert (seen, served.declined) == ([], {("matmul", SMALL): 1})
    assert torch.equal(product, x)


def test_a_gradient_or_a_wider_dtype_needs_more_to_gain():
    x = identities(1000, 3, 3).requires_grad_()
    with accelerate("torch") as served:
        la.inv(x)
        with torch.no_grad():
            la.inv(x)
        la.inv(identities(16, 40, 40))
        la.inv(identities(16, 40, 40, dtype=torch.float64))
    assert (served.calls, served.declined) == ({"inv": 2}, {("inv", SMALL): 1, ("inv", LARGE): 1})


def test_within_an_errstate_a_failed_matrix_does_the_same_at_any_size():
    with accelerate("torch") as served:
        with pytest.raises(torch.linalg.LinAlgError):
            la.inv(torch.zeros(3, 3))
        with errstate("nan"):
            assert la.inv(torch.zeros(3, 3)).isnan().all()
    assert (served.calls, served.declined) == ({"inv": 1}, {("inv", LONE): 1})


def test_each_handle_counts_the_calls_that_were_declined_in_its_time():
    x = torch.eye(2)
    with accelerate("torch") as outer:
        x @ x
        with accelerate("torch") as inner:
            x @ x
        x @ x
    x @ x
    assert (outer.declined.total(), inner.declined.total()) == (3, 1)


def test_without_our_kernels_nothing_is_served(monkeypatch):
    monkeypatch.setattr(BACKEND, "kernels", lambda device: "they were not built")
    with accelerate("torch") as served:
        la.inv(identities(1234, 3, 3))
    assert served.declined == {("inv", "they were not built"): 1}


def test_operations_that_we_do_not_serve_are_untouched():
    before = torch.add, torch.linalg.vector_norm, torch.Tensor.sum
    with accelerate("torch"):
        assert not torch.overrides.has_torch_function([torch.eye(2)])
        after = torch.add, torch.linalg.vector_norm, torch.Tensor.sum
    assert [*map(id, before)] == [*map(id, after)]


@pytest.mark.parametrize(
    ("name", "shapes", "reason"),
    [
        ("inv", [(10_000, 3, 3)], SMALL),
        ("inv", [(100_000, 3, 3)], ""),
        ("cholesky", [(8, 256, 256)], LARGE),
        ("svd", [(32, 32)], LONE),
        ("svd", [(64, 64)], ""),
        ("svdvals", [(2048, 33)], ""),
        ("svd", [(8, 2049, 2049)], LARGE),
        ("qr", [(128, 128)], ""),
        ("qr", [(512, 128)], LONE),
        ("eigh", [(4, 512, 512)], SMALL),
        ("eigh", [(8, 512, 512)], ""),
        ("solve", [(4, 256, 256), (4, 256, 1)], ""),
        ("cholesky", [(4, 512, 512)], ""),
        ("qr", [(8, 3, 3)], ""),
        ("matmul", [(100_000, 4, 4)] * 2, ""),
        ("matmul", [(100_000, 4, 4), (4, 4)], LONE),
    ],
    ids=str,
)
def test_a_gpu_has_its_own_limits(name, shapes, reason, monkeypatch):
    monkeypatch.setattr(_wins, "device_type", lambda x: "cuda")
    arrays = [torch.zeros(()).expand(shape) for shape in shapes]
    assert _wins.why_not("torch", BACKEND, name, arrays, arrays, {}) == reason


def test_on_a_gpu_a_lone_matrix_gains_only_in_some_norms_and_dtypes(monkeypatch):
    monkeypatch.setattr(_wins, "device_type", lambda x: "cuda")

    def why_not(name, dtype=torch.float32, **options):
        arrays = [torch.zeros((), dtype=dtype).expand(128, 128)]
        return _wins.why_not("torch", BACKEND, name, arrays, arrays, options)

    assert [why_not("cond"), why_not("cond", p=1)] == ["", LONE]
    assert [why_not("svd", torch.complex64), why_not("qr", torch.complex64)] == ["", LONE]
