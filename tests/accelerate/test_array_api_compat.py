"""The "array_api_compat" target."""

import subprocess
import sys
from importlib import import_module

import array_api_compat.numpy
import numpy as np
import pytest

from xla_linalg import accelerate

from ..support import targets
from ..support.processes import ENVIRONMENT
from .comparison import check, operands

pytestmark = pytest.mark.usefixtures("any_size")

SERVED = [
    *(f"linalg.{name}(a)" for name in ("inv", "det", "slogdet", "eig", "eigvals", "svdvals")),
    *(f"linalg.{name}(low)" for name in ("cholesky", "eigh", "eigvalsh")),
    *(f"linalg.{name}(tall)" for name in ("qr", "pinv", "matrix_rank")),
    "linalg.cholesky(low, upper=True)",
    "linalg.svd(tall, full_matrices=False)",
    "linalg.solve(a, b[0])",
    "linalg.pinv(tall, rtol=0.5)",
    "linalg.matrix_norm(a, ord=2)",
    "linalg.matrix_power(a, -2)",
    "linalg.matrix_power(a, 2)",
    "linalg.matmul(a, b)",
    "matmul(a, b)",
    "einsum('...ij,...jk', a, b)",
]
LIBRARIES = ["numpy-cpu-shipped", "torch-cpu-shipped", "cupy-cuda-shipped"]


@pytest.fixture(params=targets.parameters(LIBRARIES))
def xp(request):
    return import_module(f"array_api_compat.{request.param.partition('-')[0]}")


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("call", SERVED)
def test_a_served_call_gives_the_namespaces_result(xp, call, dtype):
    names = {"xp": xp, **operands(dtype, xp.asarray)}
    if "upper" in call and "torch" in xp.__name__:
        names["low"] = names["up"]
    if "solve" in call and "cupy" in xp.__name__:
        call = call.replace("b[0]", "b")
    name = call.removeprefix("linalg.").partition("(")[0]
    assert check("array_api_compat", f"xp.{call}", names) == name


def test_numpys_single_precision_is_computed_in_double_but_keeps_its_tolerance():
    xp = array_api_compat.numpy
    hilbert = (1 / (np.arange(1, 9) + np.arange(8)[:, None])).astype("float32")[None]
    inverse, rank = xp.linalg.inv(hilbert[:, :4, :4]), xp.linalg.matrix_rank(hilbert)
    with accelerate("array_api_compat") as served:
        np.testing.assert_array_max_ulp(xp.linalg.inv(hilbert[:, :4, :4]), inverse, maxulp=1)
        assert xp.linalg.matrix_rank(hilbert) == rank < 8
    assert served.calls == {"inv": 1, "matrix_rank": 1}


@pytest.mark.parametrize("dtype", [">f4", ">f8", ">c16"])
@pytest.mark.parametrize("name", ["inv", "slogdet"])
def test_the_other_byte_order_keeps_its_precision(name, dtype):
    names = {"xp": array_api_compat.numpy, "a": operands("float64")["a"].astype(dtype)}
    assert check("array_api_compat", f"xp.linalg.{name}(a)", names) == name


def test_it_leaves_the_library_beneath_alone_and_no_call_is_counted_twice():
    a = operands("float64")["a"]
    with accelerate("array_api_compat") as served:
        np.linalg.inv(a)
        with accelerate("numpy") as beneath:
            array_api_compat.numpy.linalg.det(a)
    assert (served.calls, beneath.calls) == ({"det": 1}, {})


@pytest.mark.parametrize("first", ["xla_linalg.linalg.svd(torch.eye(2))", "pass"])
@pytest.mark.slow
def test_libraries_that_are_imported_later_are_served(first):
    """Our adapter for torch imports the namespace, and serving that imports the adapter."""
    script = f"""if True:
        import sys, numpy, xla_linalg
        served = xla_linalg.accelerate("array_api_compat", "scipy.linalg", "numpy", "scipy")
        assert not {{"torch", "scipy.linalg"}} & set(sys.modules)
        import torch
        {first}
        from array_api_compat.torch.linalg import inv
        from scipy.linalg import det
        inv(torch.eye(2)[None]), det(numpy.eye(2)[None])
        assert served.calls == dict(inv=1, det=1), served.calls
    """
    environment = {**ENVIRONMENT, "XLA_LINALG_SERVE_ALL": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
