"""The iterations that spare easy matrices their Schur form."""

import numpy as np
import pytest

from xla_linalg import errstate, explain, fuse, linalg
from xla_linalg_backends.core.operation import DECLARED
from xla_linalg_backends.registry import known_backend

from .support import targets
from .support.calls import assert_all_nan
from .support.families import DTYPES, adjoint, gaussian
from .test_accuracy_schur import HOST, SIMD, assert_root, assert_solves

GENERATES = True
ROUTINES = {
    "sqrtm": "denman_beavers",
    "solve_sylvester": "smith_sylvester",
    "solve_continuous_lyapunov": "smith_lyapunov",
    "solve_discrete_lyapunov": "smith_stein",
}
EASY, COUNT = 5, 9


def problems(name, dtype, n):
    """The first are easy, and take ever more steps. The last is not finite."""
    is_discrete = "discrete" in name
    q = np.linalg.qr(gaussian((COUNT, n, n), dtype)).Q
    reach = np.array([1e-9, 0.01, 0.3, 0.6, 0.8, 0.5, 3, 1 - 1e-5, 0.5])[:, None, None]
    a = q * np.linspace(-1, 0.5, n) @ adjoint(q) * reach + np.eye(n) * (not is_discrete)
    a[1:EASY] += gaussian((EASY - 1, n, n), dtype, seed=1) / (40 * n)
    a[EASY], a[-1, 0, -1] = np.triu(a[EASY]), np.nan
    others = [a.mT] * (name == "solve_sylvester")
    others += [gaussian((COUNT, n, n), dtype, seed=2)] * (name != "sqrtm")
    return [x.astype(dtype) for x in (a, *others)]


def assert_right(name, operands, x):
    a, b, q = (operands[k][:-1] for k in (0, len(operands) // 2, -1))
    assert_all_nan(x[-1])
    if name == "sqrtm":
        assert_root(a, x[:-1])
    else:
        b = b if name == "solve_sylvester" else adjoint(a)
        assert_solves(a, b, q, x[:-1], discrete="discrete" in name)


def cases():
    """The host builds a kernel for one thread, and one for several."""
    on_host = [("sqrtm", "complex128", 9), ("solve_sylvester", "float32", 3)]
    found = [targets.parameter(HOST, *case) for case in on_host]
    for names, sizes in ((SIMD, (3, 9)), (targets.GPU_KERNELS, (4, 7, 12, 16, 21, 32))):
        found += [
            targets.parameter(x, name, DTYPES[(i + j) % 4], n)
            for x in names
            for i, name in enumerate(ROUTINES)
            for j, n in enumerate(sizes)
        ]
    return found


@pytest.mark.parametrize(("target", "name", "dtype", "n"), cases(), indirect=["target"])
def test_only_hard_matrices_are_left_to_the_schur_form(target, monkeypatch, name, dtype, n):
    function, operands = getattr(linalg, name), problems(name, dtype, n)
    arrays = [*map(target.put, operands)]
    assert f"{target.route_prefix}{ROUTINES[name]}" in explain(function, *arrays).route
    (quick,), codes = known_backend(arrays).run(DECLARED[f"{ROUTINES[name]}/0"], *arrays)
    assert (target.get(codes) == (np.arange(COUNT) >= EASY)).all()
    if target.device == "host":  # The rest then goes as it would on a GPU.
        monkeypatch.setattr(known_backend(arrays), "can_read", lambda x: False)
    with errstate("nan"):
        x = target.run(function, *operands)
        assert_right(name, operands, x)
        np.testing.assert_array_equal(x[:EASY], target.get(quick)[:EASY])
        # Its neighbours' further steps leave a matrix's bits alone.
        assert target.run(function, *(y[:2] for y in operands)).tobytes() == x[:2].tobytes()


@targets.only(["torch-cpu-library", "torch-cpu-simd", *targets.GPU_KERNELS])
@pytest.mark.parametrize("name", ["sqrtm", "solve_discrete_lyapunov"])
def test_a_fused_function_iterates_too(target, name):
    function, operands = getattr(linalg, name), problems(name, "float32", 4)
    with errstate("nan"):
        plain = target.run(function, *operands)
        x = target.get(fuse(lambda *xs: 2 * function(*xs))(*map(target.put, operands))) / 2
    assert_right(name, operands, x)
    np.testing.assert_array_equal(x[:EASY], plain[:EASY])
