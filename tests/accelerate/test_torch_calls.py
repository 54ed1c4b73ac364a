"""Under `accelerate`, a torch call gives what it gave without."""

import pytest
import torch
from torch import linalg as la

from xla_linalg import accelerate
from xla_linalg._accelerate._torch._table import TRANSLATIONS

from .torch_calls import LEFT_TO_TORCH, SERVED, operand

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated in favor of")

DTYPES = pytest.mark.parametrize(
    "dtype", [torch.float64, torch.complex128], ids=["real", "complex"]
)


def each(calls):
    return pytest.mark.parametrize("call", calls, ids=[call.name for call in calls])


def parts(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def outcome(call, dtype, device):
    """Return the result, its invariant, and the gradients of a loss on that."""
    kinds = call.operands.split()
    operands = [operand(x, dtype, device).requires_grad_(call.differentiable) for x in kinds]
    result = call.function(*operands)
    invariant = parts(call.invariant(result))
    losses = [(y + 0.5).abs().pow(3).sum() for y in invariant if y.requires_grad]
    return result, invariant, torch.autograd.grad(sum(losses), operands) if losses else ()


@DTYPES
@each(SERVED)
def test_results_types_and_gradients_are_torchs(call, dtype, device):
    expected, *expected_values = outcome(call, dtype, device)
    with accelerate("torch") as served:
        result, *values = outcome(call, dtype, device)
    assert served.calls[call.served_by] >= 1
    assert type(result) is type(expected)
    assert [(y.shape, y.dtype, y.device) for y in parts(result)] == [
        (y.shape, y.dtype, y.device) for y in parts(expected)
    ]
    torch.testing.assert_close(values, expected_values, rtol=1e-10, atol=1e-10, equal_nan=True)


@DTYPES
@each(LEFT_TO_TORCH)
def test_what_we_do_not_cover_goes_to_torch(call, dtype, device):
    operands = [operand(x, dtype, device) for x in call.operands.split()]
    expected = call.function(*operands)
    with accelerate("torch") as served:
        result = call.function(*operands)
    assert not served.calls
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


def test_each_translation_is_tested(monkeypatch):
    unused = set(TRANSLATIONS.values())

    def noting(translation):
        return lambda *args, **kwargs: unused.discard(translation) or translation(*args, **kwargs)

    for function, translation in list(TRANSLATIONS.items()):
        monkeypatch.setitem(TRANSLATIONS, function, noting(translation))
    with accelerate("torch"):
        for call in SERVED:
            call.function(*(operand(x, torch.float64, "cpu") for x in call.operands.split()))
    assert not unused


REFUSED = {
    "singular": lambda a: la.inv(a * 0),
    "equal-columns": lambda a: la.solve(a[..., [0, 0, 0]], a),
    "indefinite": lambda a: la.cholesky(-a @ a.mH),
    "zero-pivot": lambda a: la.lu_factor(a * 0),
    "negative-power": lambda a: la.matrix_power(a * 0, -1),
    "not-square": lambda a: la.det(a[:, :2]),
    "too-few-axes": lambda a: la.eigh(a[0, 0]),
    "mixed-dtypes": lambda a: la.solve(a, a.real.float()),
    "integers": lambda a: la.inv(a.real.long()),
    "half": lambda a: la.inv(a.real.half()),
    "mismatched": lambda a: la.solve(a, a[:, :2]),
    "vector-on-the-right": lambda a: la.solve(a, a[0, 0], left=False),
    "bad-mode": lambda a: la.qr(a, "economy"),
    "bad-triangle": lambda a: la.eigh(a, "X"),
    "bad-order": lambda a: la.matrix_norm(a, 3),
    "bad-axis": lambda a: la.vecdot(a, a, dim=3),
    "bad-negative-axis": lambda a: la.cross(a, a, dim=-4),
    "pivots-out-of-range": lambda a: la.lu_solve(a, a.new_zeros(2, 3, dtype=torch.int32), a),
    "unbroadcast-bmm": lambda a: torch.bmm(a[:1], a.repeat(512, 1, 1)),
}


@DTYPES
@pytest.mark.parametrize("name", REFUSED)
def test_errors_are_torchs_own(name, dtype, device):
    a = operand("square", dtype, device)
    with pytest.raises((RuntimeError, IndexError)) as expected:
        REFUSED[name](a)
    with accelerate("torch") as served, pytest.raises(expected.type) as raised:
        REFUSED[name](a)
    assert (raised.type, str(raised.value)) == (expected.type, str(expected.value))
    assert not served.calls


FAILURES_WITHOUT_AN_ERROR = {
    "inv_ex": la.inv_ex,
    "solve_ex": lambda a: la.solve_ex(a, a + 1),
    "cholesky_ex": la.cholesky_ex,
    "lu_factor_ex": la.lu_factor_ex,
    "solve_triangular": lambda a: la.solve_triangular(a, a + 1, upper=True),
    "slogdet": la.slogdet,
    "cond": la.cond,
}


@pytest.mark.parametrize("name", FAILURES_WITHOUT_AN_ERROR)
def test_a_singular_matrix_gives_torchs_own_result(name, device):
    a = operand("definite", torch.float64, device)
    a[1] = 0
    expected = FAILURES_WITHOUT_AN_ERROR[name](a)
    with accelerate("torch") as served:
        result = FAILURES_WITHOUT_AN_ERROR[name](a)
    assert not served.calls
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)
