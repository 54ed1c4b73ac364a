"""The "sklearn" and "scipy" targets."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
import torch
from scipy._lib._array_api import array_namespace
from scipy.interpolate import RBFInterpolator
from scipy.spatial.transform import Rotation
from sklearn.externals.array_api_compat import numpy as sklearn_numpy
from sklearn.externals.array_api_compat import torch as sklearn_torch
from sklearn.mixture import GaussianMixture
from sklearn.utils.extmath import randomized_svd

from xla_linalg import LinAlgError, accelerate, errstate
from xla_linalg._accelerate import _standard
from xla_linalg._accelerate._signs import KEEPS_SIGNS

from ..support.processes import ENVIRONMENT

pytestmark = pytest.mark.usefixtures("any_size")

INV = [sklearn_numpy.linalg.inv]
SAMPLES = np.random.default_rng(0).normal(size=(40, 3))


def dispatches():
    return sklearn.get_config()["array_api_dispatch"]


def mixture():
    return GaussianMixture(2, init_params="random", random_state=0, tol=0.1)


def fresh_python(script):
    environment = {name: value for name, value in ENVIRONMENT.items() if name != "SCIPY_ARRAY_API"}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_an_estimator_is_served_and_gives_the_same_result(device):
    expected = mixture().fit(SAMPLES).means_
    with accelerate() as served:
        found = mixture().fit(torch.asarray(SAMPLES, device=device)).means_
    assert served.calls["cholesky"] > 0
    np.testing.assert_allclose(found.cpu(), expected, atol=1e-12)


def test_noisy_rotations_are_served_and_give_the_same_result(device):
    noisy = Rotation.from_rotvec(SAMPLES).as_matrix() + 0.01 * SAMPLES[:, None]
    expected = Rotation.from_matrix(noisy).as_matrix()
    with accelerate("scipy") as served:
        found = Rotation.from_matrix(torch.asarray(noisy, device=device)).as_matrix()
    assert served.calls["svd"] == 1
    np.testing.assert_allclose(found.cpu(), expected, atol=1e-12)


def test_a_collapsed_mixture_is_refused_as_it_is_without_us(device):
    mixture = GaussianMixture(reg_covar=0, init_params="random")
    flat = torch.asarray(SAMPLES * [1, 1, 0], device=device)
    with sklearn.config_context(array_api_dispatch=True), pytest.raises(Exception) as expected:  # noqa: PT011
        mixture.fit(flat)
    with accelerate(), pytest.raises(expected.type) as raised:
        mixture.fit(flat)
    assert (raised.type, str(raised.value)) == (expected.type, str(expected.value))


def test_repeated_interpolation_points_are_refused_as_they_are_without_us(device):
    points = torch.asarray(SAMPLES[[0, 0, *range(1, 9)]], device=device)

    def refusal():
        try:
            with torch.device(device):  # SciPy makes its table of powers on the default device.
                RBFInterpolator(points, points[:, 0])
        except np.linalg.LinAlgError as error:
            return type(error), str(error)

    expected = refusal()
    with accelerate() as served:
        assert refusal() == expected
    assert not served.calls["solve"]
    assert expected or device == "cuda"  # Its rounding may leave a pivot that is not quite zero.


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64", "complex128"])
@pytest.mark.parametrize("n", [2, 3, 8, 20])
def test_we_never_answer_where_the_library_would_raise(dtype, n):
    """Which singular matrices meet an exactly zero pivot depends on each routine's rounding."""
    rng = np.random.default_rng(n)
    original = np.linalg
    refused = 0
    with accelerate("sklearn"):
        for _ in range(50):
            x = rng.normal(size=(n, n)) + 1j * rng.normal(size=(n, n)) * ("c" in dtype)
            x = (x if "c" in dtype else x.real).astype(dtype)
            x[:, -1] = x[:, 0]
            gram = x.conj().T @ x
            solves = [("solve", [x, b]) for b in (x[0], x[:, 0])]  # The second is in its range.
            for name, operands in [("inv", [x]), *solves, ("cholesky", [gram])]:
                try:
                    getattr(original, name)(*operands)
                except np.linalg.LinAlgError:
                    refused += 1
                    with pytest.raises(np.linalg.LinAlgError) as raised:
                        getattr(sklearn_numpy.linalg, name)(*operands)
                    assert not isinstance(raised.value, LinAlgError)
    assert refused > 0


def test_a_chosen_errstate_applies():
    with accelerate("sklearn") as served, errstate("nan"):
        assert np.isnan(sklearn_numpy.linalg.inv(np.zeros((2, 2)))).all()
    assert served.calls == {"inv": 1}


def test_other_arguments_and_arrays_go_to_the_original():
    with accelerate("sklearn") as served:
        proxy = sklearn_numpy.linalg
        assert proxy.det([[2.0]]) == 2
        assert proxy.inv(np.eye(2, dtype=int)).dtype == np.float64
    assert not served.calls


def test_each_target_covers_its_own_library():
    with accelerate("scipy") as served:
        sklearn_numpy.linalg.det(np.eye(2))
        array_namespace(SAMPLES).linalg.inv(np.eye(2))
        assert not dispatches()
    assert served.calls == {"inv": 1}


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_handles_nest_and_are_restored_in_any_order(order):
    handles = [accelerate(), accelerate("sklearn")]
    kept = sklearn_numpy.linalg.inv
    for position in order:
        assert dispatches()
        sklearn_numpy.linalg.inv(np.eye(2))
        handles[position].restore()
    kept(np.eye(2))
    assert [handles[position].calls["inv"] for position in order] == [1, 2]
    assert sklearn_numpy.linalg.inv is INV[0]
    assert not dispatches()


def test_an_exception_restores():
    with pytest.raises(KeyError), accelerate():
        raise KeyError
    assert sklearn_numpy.linalg.inv is INV[0]
    assert not dispatches()


def test_every_thread_is_covered_and_restored():
    with ThreadPoolExecutor(1) as older:
        assert not older.submit(dispatches).result()
        with accelerate() as served, ThreadPoolExecutor(1) as newer:
            for pool in (older, newer):
                assert pool.submit(dispatches).result()
                pool.submit(sklearn_numpy.linalg.inv, np.eye(2)).result()
        assert not older.submit(dispatches).result()
    assert served.calls == {"inv": 2}


def test_the_users_own_settings_last():
    with sklearn.config_context(array_api_dispatch=True):
        with accelerate(), sklearn.config_context(array_api_dispatch=False):
            assert not dispatches()
        assert dispatches()
    assert os.environ["SCIPY_ARRAY_API"] == "1"


def test_another_value_of_scipys_variable_is_kept(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "true")
    with accelerate("scipy"):
        assert os.environ["SCIPY_ARRAY_API"] == "true"
    with pytest.raises(
        RuntimeError, match="scikit-learn needs SCIPY_ARRAY_API=1, but it is 'true'"
    ):
        accelerate("sklearn")


def test_with_the_torch_target_a_call_counts_once_and_an_estimator_keeps_its_signs():
    x = torch.asarray(SAMPLES)
    with sklearn.config_context(array_api_dispatch=True):
        expected = randomized_svd(x, 2, flip_sign=False, random_state=0, n_iter=1)
    with accelerate("sklearn", "torch") as served:
        sklearn_torch.linalg.inv(x[:3])
        assert served.calls == {"inv": 1}
        found = randomized_svd(x, 2, flip_sign=False, random_state=0, n_iter=1)
    assert served.declined["svd", KEEPS_SIGNS] == 1
    torch.testing.assert_close(found, expected)


def test_an_unknown_layout_is_refused_and_nothing_stays_changed(monkeypatch):
    monkeypatch.setitem(_standard._ROOTS, "scipy", ("scipy._elsewhere",))
    with pytest.raises(RuntimeError, match=r"no array-api-compat under scipy\._elsewhere"):
        accelerate("sklearn", "scipy")
    assert sklearn_numpy.linalg.inv is INV[0]


def test_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match=r"accelerate: .*'sklearn'.* but got 'lapack'"):
        accelerate("lapack")


@pytest.mark.slow
def test_it_sets_scipys_variable_in_time_and_serves_torch_imported_later():
    finished = fresh_python(
        "import os, sys, xla_linalg\n"
        "with xla_linalg.accelerate() as served:\n"
        "    assert 'torch' not in sys.modules\n"
        "    import torch\n"
        "    from scipy.spatial.transform import Rotation\n"
        "    Rotation.from_matrix(1.1 * torch.eye(3).repeat(5000, 1, 1))\n"
        "Rotation.from_matrix(1.1 * torch.eye(3).repeat(5000, 1, 1))\n"
        "print(served.calls['svd'], 'SCIPY_ARRAY_API' in os.environ)"
    )
    assert finished.stdout == "1 False\n", finished.stderr


@pytest.mark.slow
def test_a_handle_that_is_dropped_stays_in_force_and_python_exits_quietly():
    finished = fresh_python(
        "import gc, xla_linalg; xla_linalg.accelerate(); gc.collect()\n"
        "import sklearn; print(sklearn.get_config()['array_api_dispatch'])"
    )
    assert (finished.stdout, finished.stderr) == ("True\n", "")


def test_it_says_when_it_is_too_late_for_scipys_variable():
    finished = fresh_python("import scipy.spatial, xla_linalg; xla_linalg.accelerate()")
    assert "RuntimeError: accelerate: it is too late to set SCIPY_ARRAY_API=1" in finished.stderr
