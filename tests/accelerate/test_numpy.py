"""What the "numpy" target does beyond `test_numpy_and_cupy.py`."""

import copyreg
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import cloudpickle
import dask.array as da
import numpy as np
import pytest
from numpy import matmul
from numpy.linalg import _linalg, _umath_linalg, inv

from xla_linalg import accelerate, errstate, linalg
from xla_linalg._accelerate import _wins
from xla_linalg_backends import registry
from xla_linalg_backends.numpy import BACKEND

from .comparison import check, operands, outcome

pytestmark = pytest.mark.usefixtures("any_size")


class Tagged(np.ndarray):
    pass


def spoiled(x, value):
    x = x.copy()
    x[1, 2] = value
    return x


@pytest.fixture
def names():
    helpers = {"np": np, "linalg": np.linalg, "Tagged": Tagged, "spoiled": spoiled}
    return {**helpers, **operands("float64")}


@pytest.mark.parametrize(
    ("expression", "ours"),
    [
        ("linalg.inv(a.tolist())", "inv"),
        ("linalg.inv(a.view(Tagged))", "inv"),
        ("linalg.inv(np.ma.masked_greater(a, 5))", "inv"),
        ("linalg.inv(np.matrix(a[0, 0], copy=False))", "inv"),
        ("linalg.inv(a.astype('>f4'))", "inv"),
        ("linalg.inv((9 * a).astype('int16'))", "inv"),
        ("linalg.det(a[0, 0])", "det"),
        ("linalg.solve(a, b[0].astype('complex64'))", "solve"),
        ("linalg.cholesky(up, upper=True)", "cholesky"),
        ("linalg.qr(tall, 'raw')", "geqrf"),
        ("linalg.svd(low, hermitian=True)", "eigh"),
        ("linalg.pinv(p, hermitian=True)", "eigh matmul"),
        ("linalg.pinv(tall.astype('>f8'))", "pinv"),
        ("linalg.pinv(tall.astype('>c8'))", "pinv"),
        ("linalg.pinv(tall.tolist())", "svd matmul"),
        ("linalg.pinv(tall, np.full(5, 0.5))", "svd matmul"),
        ("linalg.pinv((tall * [1, 1, 1e-9]).astype('float32'))", "pinv"),
        ("linalg.pinv((tall * [1, 1, 1e-9]).astype('float32'), rtol=None)", "pinv"),
        ("linalg.pinv(tall, 0.5, rtol=0.5)", ""),
        ("linalg.cond(a, 1)", "inv"),
        ("np.matmul(a.astype('>f8'), b.astype('>f8'))", "matmul"),
        ("np.matmul(a, b, np.empty_like(b))", "matmul"),
        ("np.einsum('abij,abjk->abik', a, b, optimize=True)", "matmul"),
        ("np.einsum('...ij,...jk', a, b, out=np.empty_like(b))", "einsum"),
        ("np.einsum('...ij,...jk', spoiled(a, np.nan), b)", "einsum"),
        ("linalg.inv(a.astype(object))", ""),
        ("linalg.inv(a.astype('longdouble'))", ""),
        ("np.matmul(a.view(Tagged), b)", ""),
        ("np.matmul(a.tolist(), b)", ""),
        ("np.matmul(a, b, out=np.empty(b.shape, 'float32'))", ""),
        ("np.matmul(a, a, axes=[(-1, -2)] * 3)", ""),
        ("np.einsum('...ij,...jk', np.ma.masked_greater(a, 5), b)", ""),
        ("np.einsum('abij,abij->abi', a.copy('F'), a.copy('F')).flags.fnc", ""),
    ],
)
def test_any_kind_of_argument_is_treated_as_numpy_treats_it(names, expression, ours):
    assert check("numpy", expression, names, may_raise=not ours) == ours


@pytest.mark.parametrize("value", ["0", "1", "np.nan", "np.inf", "1e200 * p[0, 0]"])
@pytest.mark.parametrize(
    "call",
    [
        *(f"linalg.{name}(x)" for name in ("inv", "det", "slogdet", "cholesky", "eigvalsh")),
        *("linalg.solve(x, b)", "linalg.eigvals(x)", "linalg.qr(x, 'r')", "np.matmul(x, x)"),
    ],
)
def test_a_bad_matrix_gives_numpys_errors_warnings_and_values(names, call, value):
    names["x"] = eval(f"spoiled(p, {value})", names)
    check("numpy", call, names, may_raise=True)


@pytest.mark.parametrize(("error", "size"), [("over", 1e200), ("under", 1e-200)])
def test_numpys_errstate_applies(names, error, size):
    x = spoiled(names["a"], size)
    with accelerate("numpy"), np.errstate(**{error: "raise"}), pytest.raises(FloatingPointError):
        np.matmul(x, x)


def test_an_overflow_in_pinv_warns(names):
    expected = outcome("linalg.pinv(1e-310 * a)", names)[1]
    with accelerate("numpy"):
        assert outcome("linalg.pinv(1e-310 * a)", names)[1] == expected != []


def test_our_errstate_applies(names):
    with accelerate("numpy"), errstate("nan"):
        inverse = np.linalg.inv(spoiled(names["a"], 0))
    assert np.argwhere(np.isnan(inverse).any(axis=(-2, -1))).tolist() == [[1, 2]]


def test_single_precision_is_computed_in_double():
    hilbert = (1 / (np.arange(1, 5) + np.arange(4)[:, None])).astype("float32")[None]
    expected = np.linalg.inv(hilbert)
    with accelerate("numpy") as served:
        np.testing.assert_array_max_ulp(np.linalg.inv(hilbert), expected, maxulp=1)
    assert served.calls == {"inv": 1}


def test_names_that_were_imported_earlier_are_served_in_any_thread(names):
    a = names["a"]
    with accelerate("numpy") as served, ThreadPoolExecutor(4) as pool:
        products = list(pool.map(lambda x: matmul(inv(x), x), [a] * 20))
    assert served.calls == {"inv": 20, "matmul": 20}
    np.testing.assert_allclose(products, np.broadcast_to(np.eye(4), (20, *a.shape)), atol=1e-13)


def test_functions_and_numpy_itself_can_be_pickled(names):
    held = [np.matmul, np.linalg.inv, np.linalg.pinv, np.einsum, np.add]
    with accelerate("numpy"):
        now = [np.matmul, np.linalg.inv, np.linalg.pinv, np.einsum, np.add]
        assert pickle.loads(pickle.dumps([held, now])) == [now, now]
        sent = cloudpickle.dumps([now, lambda x: np.matmul(x, x), np])
    functions, square, module = pickle.loads(sent)
    assert all(x is y for x, y in zip([*functions, module], [*held, np], strict=True))
    assert square(np.eye(2)).trace() == 2


@pytest.mark.parametrize("expression", ["np.matmul(x, x)", "a @ x", "np.einsum('ij,jk', x, x)"])
def test_dask_still_recognises_numpys_functions(expression):
    a = np.arange(16.0).reshape(4, 4)
    with accelerate("numpy"):
        lazy = eval(expression, {"np": np, "a": a, "x": da.from_array(a, chunks=2)})
        np.testing.assert_allclose(lazy.compute(), a @ a)


@pytest.mark.slow
def test_numpy_code_under_torch_compile_stays_with_torch(names):
    def step(a):
        return np.matmul(np.linalg.pinv(a), np.linalg.inv(a))

    compiled = import_module("torch").compile(step, backend="eager", fullgraph=True)
    with accelerate("numpy") as served:
        found = compiled(names["a"])
    np.testing.assert_allclose(found, step(names["a"]), atol=1e-12)
    assert not served.calls


def test_our_own_fallbacks_reach_numpy(names, monkeypatch):
    monkeypatch.setitem(registry.by_type, np.ndarray, BACKEND.without_kernels)
    with accelerate("numpy") as served:
        for name in ("inv", "det", "cholesky", "qr", "eigh", "eig", "svd", "pinv"):
            getattr(linalg, name)(names["p"])
        linalg.matmul(names["a"], names["b"])
    assert not served.calls
    assert not served.declined


def test_only_a_large_batch_is_served():
    many = np.tile(np.eye(3), (20_000, 1, 1))
    with _wins.forced(False), accelerate("numpy") as served:
        for x in (many, many[:2], many[0]):
            np.linalg.svd(x)
    assert served.calls == {"svd": 1}
    assert served.declined == {("svd", _wins.SMALL): 1, ("svd", _wins.LONE): 1}


@pytest.mark.parametrize(
    "call",
    ["solve(a, b[:, :3])", "solve(a, wide)", "solve(a, v[0])", "inv(a[:0])", "qr(a[..., :0])"],
)
def test_odd_shapes_reach_numpy_at_the_limits_that_ship(names, call):
    with _wins.forced(False):
        assert not check("numpy", f"linalg.{call}", names, may_raise=True)


def test_restoring_leaves_nothing_of_ours():
    def state():
        tables = (
            *map(vars, (np, np.linalg, _linalg, _umath_linalg, np._core.einsumfunc)),
            globals(),
        )
        functions = [{k: id(x) for k, x in table.items() if callable(x)} for table in tables]
        return type(np), functions, {**copyreg.dispatch_table}

    before = state()
    first, second = accelerate("numpy"), accelerate("numpy")
    first.restore()
    assert state() != before
    second.restore()
    assert state() == before


def test_a_replaced_function_takes_no_weak_reference():
    """Numba would look it up by one, and so miss its entry for the original."""
    table = {np.linalg.pinv: "pinv"}
    with accelerate("numpy"):
        assert table[np.linalg.pinv] == "pinv"
        with pytest.raises(TypeError):
            weakref.ref(np.linalg.pinv)
