"""Every derivative against finite differences."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from xla_linalg import linalg

from ..support import targets
from ..support.calls import IN_MEMORY
from ..support.transforms import assert_differentiable, jacfwd, jacrev, like
from .cases import (
    CASES,
    DOUBLES,
    LARGE,
    ONE_ROUTE,
    PLAIN,
    SIBLINGS,
    in_torch_and_jax,
    named,
    on_devices,
)

# A formula that holds for complex input holds for real, which only adds a few branches.
REAL = [(case, "float64") for case in PLAIN]
EVERY_CASE = [(case, "complex128") for case in CASES] + REAL
# These wrap a rule in sums and reshapes, which are linear, so the first derivative tests them.
BROADCASTING = ("-vector", "-shared-matrix", "-crossed-batches", "-shared-reflectors")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


# Their portable forms are slow, and the rules do not depend on the route.
on_their_kernels = targets.repeats(
    lambda target, case, **_: target not in ONE_ROUTE and case.name.startswith(IN_MEMORY)
)


def test_every_differentiable_function_has_a_case():
    others = {"LinAlgError", "geqrf", "schur", "ldl_factor", "matrix_rank"}
    assert {case.name for case in PLAIN + SIBLINGS} == set(linalg.__all__) - others


@on_devices
@pytest.mark.parametrize(("case", "dtype"), EVERY_CASE, ids=str)
@targets.repeats(lambda target, dtype, **_: target not in ONE_ROUTE and dtype == "float64")
@on_their_kernels
def test_first_derivatives(target, case, dtype):
    assert gradcheck(
        case,
        case.tensors(target, dtype),
        check_forward_ad=True,
        check_batched_grad=True,
        check_batched_forward_grad=True,
        fast_mode=True,
    )


# The formulas are the same on each route, so the library's takes only one case of each function.
@pytest.mark.parametrize(
    ("target", "case", "dtype"),
    [targets.parameter(name, *case) for name in ONE_ROUTE for case in EVERY_CASE]
    + [targets.parameter("torch-cpu-library", *case) for case in REAL]
    + [targets.parameter("torch-cpu-library", case, "complex128") for case in LARGE],
    indirect=["target"],
    ids=str,
)
@targets.repeats(lambda target, dtype, **_: target in ONE_ROUTE and dtype == "float64")
@targets.repeats(lambda case, **_: any(form in case.name for form in BROADCASTING))
@on_their_kernels
def test_second_derivatives(target, case, dtype):
    assert gradgradcheck(
        case,
        case.tensors(target, dtype),
        check_fwd_over_rev=True,
        check_batched_grad=True,
        fast_mode=True,
    )


@on_devices
@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.parametrize("case", named("det", "slogdet", "solve-large"), ids=str)
def test_third_derivatives(target, case, dtype):
    def gradient(*tensors):
        return torch.autograd.grad(case.loss(*tensors), tensors, create_graph=True)

    tensors = case.tensors(target, dtype)
    assert gradgradcheck(gradient, tensors, check_fwd_over_rev=True, fast_mode=True)


@targets.only(targets.JAX_KERNELS)
@pytest.mark.parametrize("case", PLAIN + SIBLINGS + LARGE, ids=str)
@targets.repeats(lambda case, **_: case not in named("inv", "qr", "svd", "pinv", "slogdet-large"))
def test_second_derivatives_in_jax(target, case):
    assert_differentiable(target, case, *case.arrays("complex128"), twice=True)


@targets.only(ONE_ROUTE + targets.JAX_KERNELS)
@pytest.mark.parametrize("case", named("sqrtm", "logm", "solve_continuous_lyapunov"), ids=str)
def test_derivatives_at_a_jordan_block_and_at_the_identity(target, case):
    x = np.array([np.eye(3, k=1), np.zeros((3, 3))])
    assert_differentiable(target, case, x, *case.arrays("float64")[1:], twice=True)


@targets.only(ONE_ROUTE + targets.JAX_KERNELS)
@pytest.mark.parametrize("function", [linalg.sqrtm, linalg.logm])
def test_derivatives_on_the_branch_cut(target, function):
    assert_differentiable(target, function, np.array([[-2, 1, 3], [0.5, 1, 1], [0, -1, 1]]))


@in_torch_and_jax
@pytest.mark.parametrize("case", [case for case in PLAIN if len(case.shapes) > 1], ids=str)
@targets.repeats(lambda target, **_: "library" in target)
@targets.repeats(
    lambda target, case: (
        "jax" in target and case not in named("solve", "lstsq", "ormqr", "eigh_generalized")
    )
)
def test_one_operand_at_a_time(target, case):
    arrays = case.arrays("complex128")

    def function(position, x):
        return case(*(x if k == position else like(x, y) for k, y in enumerate(arrays)))

    for position, x in enumerate(arrays):
        assert_differentiable(target, partial(function, position), x)


@in_torch_and_jax
def test_what_has_no_derivative_raises(target):
    for function, message in (
        (lambda x: linalg.geqrf(x).reflectors, "geqrf: it has no derivative"),
        (lambda x: linalg.qr(x, mode="complete").Q, "qr: mode 'complete' has no derivative"),
    ):
        for transform in (jacrev, jacfwd):
            with pytest.raises(NotImplementedError, match=message):
                target.evaluate(transform(function), *named("qr-tall")[0].arrays("float64"))
