"""The quick methods that spare easy matrices a complex Schur form."""

from dataclasses import replace

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, explain, fuse, linalg
from xla_linalg_backends.core.operation import DECLARED
from xla_linalg_backends.core.ops.schur import form, shortcuts
from xla_linalg_backends.torch import BACKEND

from .support import targets
from .support.calls import assert_all_nan
from .support.families import DTYPES, adjoint, eps, gaussian
from .test_accuracy_schur import HOST, SIMD, assert_root, assert_solves, backend_of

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
    if not target.on_gpu:
        target.run_by_parts(monkeypatch)
    assert f"{target.route_prefix}{ROUTINES[name]}" in explain(function, *arrays).route
    (quick,), codes = backend_of(target).run(DECLARED[f"{ROUTINES[name]}/0"], *arrays)
    assert (target.get(codes) == (np.arange(COUNT) >= EASY)).all()
    with errstate("nan"):
        x = target.run(function, *operands)
        assert_right(name, operands, x)
        np.testing.assert_array_equal(x[:EASY], target.get(quick)[:EASY])
        # Its neighbours' further steps leave a matrix's bits alone.
        pair = np.arange(COUNT) % 2
        assert target.run(function, *(y[pair] for y in operands)).tobytes() == x[pair].tobytes()


@targets.only(["torch-cpu-simd"])
@pytest.mark.parametrize(("name", "by_stages"), [("sqrtm", False), ("solve_sylvester", True)])
def test_codes_that_cannot_be_read(target, monkeypatch, name, by_stages):
    """As on a GPU, programs then choose between the two results."""

    def only_marked(backend, x, marks):
        factors, codes = backend.run(form.SCHUR, x)
        return [y.where(marks[..., None] != 0, np.nan) for y in factors], codes

    if by_stages:
        stand_in = replace(form.SCHUR_WHERE_MARKED, portable=only_marked)
        monkeypatch.setattr(form, "SCHUR_WHERE_MARKED", stand_in)
        monkeypatch.setattr(shortcuts._IterationFirst, "planned", lambda own, *_: own._by_stages)
    operands = problems(name, "float32", 4)
    monkeypatch.setattr(BACKEND, "can_read", lambda x: False)
    monkeypatch.setattr(shortcuts, "_is_readable", lambda *_: False)
    with errstate("nan"):
        assert_right(name, operands, target.run(getattr(linalg, name), *operands))
    with errstate("raise"), pytest.raises(LinAlgError, match=r"matrix \[8\] holds NaN"):
        target.run(getattr(linalg, name), *operands)


@targets.only(["torch-cpu-library", "torch-cpu-simd", *targets.GPU_KERNELS])
@pytest.mark.parametrize("name", ["sqrtm", "solve_discrete_lyapunov"])
def test_a_fused_function_iterates_too(target, name):
    function, operands = getattr(linalg, name), problems(name, "float32", 4)
    with errstate("nan"):
        plain = target.run(function, *operands)
        x = target.get(fuse(lambda *xs: 2 * function(*xs))(*map(target.put, operands))) / 2
    assert_right(name, operands, x)
    np.testing.assert_array_equal(x[:EASY], plain[:EASY])


@targets.only([HOST, *targets.GPU_KERNELS])
@pytest.mark.parametrize("name", ROUTINES)
def test_an_iteration_rounds_alike_in_any_units(target, name):
    """Balancing would stop short here, since the couplings are weak."""
    function, n = getattr(linalg, name), 3
    a, *others = (x[1:3] for x in problems(name, "float32", n))
    rows = 2 ** np.array([[-10], [1], [10]], "float32")
    columns = rows if name == "sqrtm" else 1 / rows
    changed = [a * (rows / rows.mT), *(b * (columns / columns.mT) for b in others[:-1])]
    changed += [q * (rows / columns.mT) for q in others[-1:]]
    x, expected = target.run(function, *changed), target.run(function, a, *others)
    assert abs(x * (columns.mT / rows) - expected).max() <= 4 * eps(a.dtype) * abs(expected).max()
