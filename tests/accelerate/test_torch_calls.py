"""Under `accelerate`, a torch call gives what it gave without."""

import pytest
import torch

from xla_linalg import accelerate, errstate
from xla_linalg._accelerate._torch._table import REMOVED, TARGET

from .torch_calls import LEFT_TO_TORCH, SERVED, la, older, operand

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*is deprecated in favor of"),
    pytest.mark.usefixtures("any_size"),
]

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
    unused = {function.translation.func for function in TARGET.functions}

    def noting(translation):
        return lambda *args, **kwargs: (
            unused.discard(translation.func) or translation(*args, **kwargs)
        )

    for function in TARGET.functions:
        monkeypatch.setattr(function, "translation", noting(function.translation))
    with accelerate("torch"):
        for call in SERVED:
            call.function(*(operand(x, torch.float64, "cpu") for x in call.operands.split()))
    assert not unused


REFUSED = {
    **{f"removed-{name}": getattr(older, name) for name in REMOVED},
    "singular": lambda a: la.inv(a * 0),
    "equal-columns": lambda a: la.solve(torch.ones_like(a), a),
    "indefinite": lambda a: la.cholesky(-a.abs()),
    "zero-pivot": lambda a: la.lu_factor(a * 0),
    "negative-power": lambda a: la.matrix_power(a * 0, -1),
    "not-square": lambda a: la.det(a[:, :2]),
    "too-few-axes": lambda a: la.eigh(a[0, 0]),
    "mixed-dtypes": lambda a: la.solve(a, a.real.float()),
    "integers": lambda a: la.inv(a.real.long()),
    "half": lambda a: la.inv(a.real.half()),
    "mismatched": lambda a: la.solve(a, a[:, :2]),
    "vector-on-the-right": lambda a: la.solve(a, a[0, 0], left=False),
    "a-number": lambda a: a @ 2,
    "a-string": lambda a: la.solve(a, "b"),
    "out-of-a-method": lambda a: a.inverse(out=a.clone()),
    "out-of-matrix_exp": lambda a: la.matrix_exp(a, out=a.clone()),
    "bad-mode": lambda a: la.qr(a, "economy"),
    "bad-triangle": lambda a: la.eigh(a, "X"),
    "bad-order": lambda a: la.matrix_norm(a, 3),
    "bad-axis": lambda a: la.vecdot(a, a, dim=3),
    "bad-negative-axis": lambda a: la.cross(a, a, dim=-4),
    "unbroadcast-bmm": lambda a: torch.bmm(a[:1], a.repeat(512, 1, 1)),
}


def assert_left_to_torch(function, *operands):
    """Return the error that it raises with us and without, if any."""

    def attempt():
        try:
            return function(*operands), None
        except (RuntimeError, IndexError, TypeError) as error:
            return None, (type(error), str(error))

    expected, expected_error = attempt()
    with accelerate("torch") as served:
        result, error = attempt()
    assert not served.calls
    assert error == expected_error
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)
    return error


@DTYPES
@pytest.mark.parametrize("name", REFUSED)
def test_errors_are_torchs_own(name, dtype, device):
    assert assert_left_to_torch(REFUSED[name], operand("square", dtype, device))


@DTYPES
def test_a_system_that_is_singular_to_rounding_goes_to_torch(dtype, device):
    """Whether torch meets an exactly zero pivot here, and raises, depends on the processor."""
    a = operand("square", dtype, device)
    assert_left_to_torch(la.solve, a[..., [0, 0, 0]], a)


@DTYPES
def test_pivots_out_of_range_go_to_torch(dtype, device, monkeypatch):
    """On CUDA torch does not check them and would read out of bounds, so a mock stands in."""
    a = operand("square", dtype, device)
    pivots = a.new_zeros(2, 3, dtype=torch.int32)
    (function,) = (x for x in TARGET.functions if x.original is torch.linalg.lu_solve)
    with monkeypatch.context() as patch, accelerate("torch") as served:
        patch.setattr(function.gate, "declined", lambda *args: "torch was called")
        assert la.lu_solve(a, pivots, a) == "torch was called"
    assert not served.calls
    if device == "cpu":
        assert assert_left_to_torch(la.lu_solve, a, pivots, a)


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


NEARLY_SINGULAR = {
    "solve": lambda a: la.solve(a, a.sum(-1)),
    "solve_ex": lambda a: la.solve_ex(a, a.sum(-1)),
    "matrix_power": lambda a: la.matrix_power(a, -1),
    "det": la.det,
    "slogdet": la.slogdet,
    **{f"cond-{p}": lambda a, p=p: la.cond(a, p) for p in (1, -1, 2, -2)},
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=["real", "complex"])
@pytest.mark.parametrize(("n", "scale"), [(3, 1), (3, 2.0**-80), (33, 1)])
@pytest.mark.parametrize("name", NEARLY_SINGULAR)
def test_a_matrix_that_is_singular_but_for_rounding_goes_to_torch(name, n, scale, dtype, device):
    a = torch.eye(n, dtype=dtype, device=device).repeat(9, 1, 1)
    a[4, :3, :3] = torch.arange(1, 10).view(3, 3)
    assert_left_to_torch(NEARLY_SINGULAR[name], a * scale)


@pytest.mark.parametrize("function", [la.solve, la.solve_ex, la.det, la.slogdet])
@pytest.mark.parametrize("b_shape", [(33,), (2, 33, 2)])
def test_a_matrix_that_outgrows_a_warp_is_served(function, b_shape, device):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(x, dtype=torch.float64, generator=generator) for x in ((33, 33), b_shape))
    operands = [x.to(device).requires_grad_() for x in (torch.eye(33) + a / 20, b)]

    def step():
        a, b = operands
        a = a.expand(2, -1, -1)
        result = parts(function(a, b) if "solve" in function.__name__ else function(a))
        loss = sum(y.sum() for y in result if y.requires_grad)
        return result, torch.autograd.grad(loss, operands, allow_unused=True)

    expected = step()
    with accelerate("torch") as served:
        torch.testing.assert_close(step(), expected, rtol=1e-10, atol=1e-10)
    assert served.calls.total() == 1


def polynomial_fit(device):
    t = torch.linspace(0, 100, 2000, device=device)
    x = torch.stack([t**0, t, t**2], -1)
    return x, x @ x.new_tensor([[50], [-2], [0.01]])


def test_lstsq_truncates_no_more_than_torch(device):
    x, y = polynomial_fit(device)
    with accelerate("torch") as served:
        result = la.lstsq(x, y)
    assert served.calls.total() == 1  # torch's driver for the CPU would cut the rank to 2.
    exact = x.new_tensor([[50], [-2], [0.01]])
    torch.testing.assert_close(result.solution, exact, rtol=1e-2, atol=0)


def test_lstsq_ignores_rcond_as_gels_does(monkeypatch):
    """Also where a chosen `errstate` leaves no way back to torch."""
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    x, y = polynomial_fit("cpu")
    with accelerate("torch"), errstate("nan"):
        solution = la.lstsq(x, y, rcond=0.1).solution
    torch.testing.assert_close(solution, torch.tensor([[50], [-2], [0.01]]), rtol=1e-2, atol=0)


def with_autocast(function):
    return lambda a: torch.autocast(a.device.type)(function)(a)


DIFFERENT_IN_TORCH = {
    "pinv": with_autocast(la.pinv),
    "pinverse": with_autocast(lambda a: torch.pinverse(a)),
    "matrix_power": with_autocast(lambda a: la.matrix_power(a, 3)),
}


@pytest.mark.parametrize("name", DIFFERENT_IN_TORCH)
def test_what_torch_defines_otherwise_stays_with_it(name, device):
    assert_left_to_torch(DIFFERENT_IN_TORCH[name], operand("square", torch.float32, device))


@DTYPES
@each([call for call in SERVED if "right" in call.name or call.name == "svd"])
def test_results_that_we_transpose_are_in_c_order(call, dtype, device):
    with accelerate("torch"):
        result = call.function(*(operand(x, dtype, device) for x in call.operands.split()))
    assert all(y.is_contiguous() and not y.is_conj() for y in parts(result))
