"""A matrix's vectors have one sign under each target, however the call is made."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from itertools import count

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.decomposition import FactorAnalysis
from torch import linalg as la
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks
from torch.utils import checkpoint as checkpoints
from torch.utils.checkpoint import checkpoint

from xla_linalg import accelerate, errstate
from xla_linalg._accelerate import _signs, _wins

from ..support import targets
from ..support.families import gaussian
from ..support.torchscript import needs_torchscript

VECTORS = {
    "eigh": lambda x: la.eigh(x + x.mH)[1:],
    "upper eigh": lambda x: la.eigh(x + x.mH, "U")[1:],
    "svd": lambda x: la.svd(x)[::2],
    "tall svd": lambda x: la.svd(x[..., :-1])[::2],
    "wide svd": lambda x: torch.svd(x[..., :-1, :])[::2],
    "qr": lambda x: la.qr(x),
}


def tensor(shape, dtype="float64", device="cpu"):
    return torch.from_numpy(gaussian(shape, dtype)).to(device)


@pytest.mark.parametrize(("n", "dtype"), [(3, "complex128"), (32, "float64")])
@pytest.mark.parametrize("name", VECTORS)
def test_torch_has_one_sign_in_any_batch(name, n, dtype, device):
    x, function = tensor((32, n, n), dtype, device), VECTORS[name]
    with accelerate("torch") as served:
        lone, watched = function(x[0]), function(x[0].clone().requires_grad_())
        few = [y[0] for y in function(x[:2])]
        with _wins.forced():
            batched = [y[0] for y in function(x)]
    assert (served.calls.total(), served.declined.total()) == (1, 3)
    for expected, *others in zip(lone, watched, few, batched, strict=True):
        for y in others:
            torch.testing.assert_close(y, expected)


def sorted_eig(linalg, x):
    values, vectors = (y.get() if hasattr(y, "get") else np.asarray(y) for y in linalg.eig(x))
    order = np.argsort(values.real + values.imag / 3)
    return [np.take_along_axis(vectors, order[..., None, :], -1)]


ELSEWHERE = {
    "eigh": lambda linalg, x: linalg.eigh(x + x.swapaxes(-1, -2).conj())[1:],
    "tall svd": lambda linalg, x: linalg.svd(x[..., :-1])[::2],
    "wide svd": lambda linalg, x: linalg.svd(x[..., :-1, :], full_matrices=False)[::2],
    "eig": sorted_eig,
}
# By target and module, the library of its arrays.
MODULES = {
    ("numpy", "numpy.linalg"): "numpy-cpu-shipped",
    ("scipy.linalg", "scipy.linalg"): "numpy-cpu-shipped",
    ("array_api_compat", "array_api_compat.numpy.linalg"): "numpy-cpu-shipped",
    ("array_api_compat", "array_api_compat.torch.linalg"): "torch-cpu-shipped",
    ("array_api_compat", "array_api_compat.cupy.linalg"): "cupy-cuda-shipped",
    ("cupy", "cupy.linalg"): "cupy-cuda-shipped",
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", ELSEWHERE)
@pytest.mark.parametrize(
    ("key", "library"),
    [
        pytest.param(key, library, marks=targets.parameter(library).marks, id=f"{key[1]}-{library}")
        for key, library in MODULES.items()
    ],
)
def test_other_targets_have_one_sign_in_any_batch(key, library, name, dtype):
    x = import_module(library.partition("-")[0]).asarray(gaussian((2, 3, 4, 4), dtype))
    function = partial(ELSEWHERE[name], import_module(key[1]))
    with accelerate(key[0]) as served:
        lone, few = function(x[1, 2]), function(x[1:, 2:])
        with _wins.forced():
            batched = function(x)
    assert (served.calls.total(), served.declined.total()) == (1, 2)
    for expected, first, last in zip(lone, few, batched, strict=True):
        for y in (first[0, 0], last[1, 2]):
            assert abs(y - expected).max() < 1e-10


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("name", ["eigh", "svd", "tall svd", "wide svd", "eig"])
def test_the_compiled_routine_gives_the_signs_of_the_array_operations(name, dtype, monkeypatch):
    """Those serve forward mode, and in place a GPU. The closer look stands for a missing gate."""
    function = VECTORS.get(name, lambda x: la.eig(x)[1:])
    x = tensor((2, 3, 4, 4), dtype)
    assert _signs.turn_capsules
    with accelerate("torch"):
        compiled = function(x)
        with forward_ad.dual_level():
            torch.testing.assert_close(function(x), compiled)
        monkeypatch.setattr(_signs, "turn_capsules", None)
        monkeypatch.setattr(_signs, "_kept", {})
        _wins.SWITCHES.add(_wins.REPORTING)
        try:
            torch.testing.assert_close(function(x), compiled)
        finally:
            _wins.SWITCHES.remove(_wins.REPORTING)
    assert _signs._kept


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shapes", ["33", "99", "55 33", "33 55", "53 33", "33 35", "99 99"])
def test_one_launch_turns_vectors_as_the_cpu_does(target, shapes, dtype):
    shapes = [(37, int(x[0]), int(x[-1])) for x in shapes.split()]
    arrays = [gaussian(shape, dtype) for shape in shapes]
    placed = [target.put(x.mT).swapaxes(-1, -2) for x in arrays]
    _signs.turn_in_place(placed)
    assert len(target.launched) == 1
    _signs.turn_capsules(*(x.__dlpack__() for x in arrays))
    for y, expected in zip(placed, arrays, strict=True):
        np.testing.assert_allclose(target.get(y), expected, atol=1e-12)


def test_at_an_order_that_we_never_serve_every_call_keeps_the_librarys_signs():
    x = tensor((16, 33, 33))
    expected = la.svd(x)
    with accelerate("torch") as served:
        torch.testing.assert_close(la.svd(x), expected, rtol=0, atol=0)
        torch.testing.assert_close(la.svd(x[0]).U, expected.U[0])
    assert not served.calls


def test_at_such_an_order_an_errstate_serves_only_a_batch_that_would_fail():
    x = tensor((2, 33, 33))
    failed = torch.stack([x[0], x[1] * torch.nan])
    expected = la.svd(x)
    with accelerate("torch") as served, errstate("nan"):
        for _ in range(2):
            torch.testing.assert_close(la.svd(x), expected, rtol=0, atol=0)
            assert la.svd(failed).S.isnan().all(-1).tolist() == [False, True]
    assert served.calls == {"svd": 2}


def test_a_function_that_is_kept_after_a_restore_has_the_librarys_signs():
    x = tensor((8, 8))
    with accelerate("torch"):
        svd = la.svd
    torch.testing.assert_close(svd(x), la.svd(x), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (3, 5)])
def test_turned_singular_vectors_give_the_matrix_and_its_gradient(shape, device):
    x = tensor(shape, "complex128", device).requires_grad_()
    with accelerate("torch"):
        u, s, vh = la.svd(x)
    product = u[:, : len(s)] * s @ vh[: len(s)]
    torch.testing.assert_close(product, x)
    torch.testing.assert_close(torch.autograd.grad(product, x, x.detach())[0], x.detach())


@pytest.mark.parametrize("name", ["eigh", "svd", "tall svd", "wide svd"])
def test_turned_vectors_have_their_own_derivatives(name):
    """The loss depends on the signs. A full basis of a tall or wide matrix has no derivative."""

    def leading(x):
        return [y[:2, :2] for y in VECTORS[name](x)]

    x = tensor((3, 3)).requires_grad_()
    with accelerate("torch"):
        assert torch.autograd.gradcheck(leading, x, check_forward_ad=name in ("eigh", "svd"))


def loss(x):
    """It depends on the signs, and nothing is saved after the last decomposition."""
    u, _, vh = la.svd(x)
    return (u + vh + la.eigh(x + x.mT).eigenvectors).sum()


class Tagged(torch.Tensor):
    pass


def hooked(x):
    with saved_tensors_hooks(torch.clone, torch.clone):
        return loss(x)


def in_another_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(loss, x).result()


def within_a_handle(x):
    with accelerate("torch"):
        return loss(x)


class Repeating(torch.autograd.Function):
    """Another package's checkpoint, whose forward pass never sees its context."""

    @staticmethod
    def forward(function, x):
        return function(x)

    @staticmethod
    def setup_context(context, inputs, output):
        context.function, context.x = inputs

    @staticmethod
    def backward(context, gradient):
        with torch.enable_grad():
            context.function(x := context.x.detach().requires_grad_()).backward(gradient)
        return None, x.grad


def repeating_by_hooks(function, x):
    """Another package's checkpoint of the kind that is not reentrant."""
    places = count()

    def unpack(place):
        saved = []
        with torch.enable_grad(), saved_tensors_hooks(lambda y: saved.append(y.detach()), print):
            function(x)
        return saved[place]

    with saved_tensors_hooks(lambda _: next(places), unpack):
        return function(x)


def by_method(x):
    u, _, v = x.svd()
    return (u + v.mT + la.eigh(x + x.mT).eigenvectors).sum()


def forked(x):
    return torch.jit.wait(torch.jit.fork(loss, x))


CHECKPOINTS = {
    "reentrant": partial(checkpoint, use_reentrant=True),
    "checkpoint": partial(checkpoint, use_reentrant=False),
    "function": Repeating.apply,
    "nested": lambda f, x: Repeating.apply(
        partial(Repeating.apply, partial(repeating_by_hooks, f)), x
    ),
    "unpacking": repeating_by_hooks,
}
selective = partial(checkpoints.create_selective_checkpoint_contexts, [torch.ops.aten.mul.Tensor])
WAYS = {
    **{name: partial(way, loss) for name, way in CHECKPOINTS.items()},
    "selective": lambda x: checkpoint(loss, x, use_reentrant=False, context_fn=selective),
    "hooks": hooked,
    "vmap": lambda x: torch.vmap(loss)(x).sum(),
    "subclass": lambda x: loss(x.as_subclass(Tagged)).as_subclass(torch.Tensor),
    "thread": in_another_thread,
    "compile": lambda x: torch.compile(loss, fullgraph=True, backend="aot_eager")(x),
    "script": lambda x: torch.jit.script(forked)(x),
    "script in a checkpoint": lambda x: Repeating.apply(torch.jit.script(by_method), x),
    "trace": lambda x: torch.jit.trace(loss, x)(x),
}


def each_way(ways):
    scripted = ("script", "trace")
    marked = [pytest.param(x, marks=[needs_torchscript] * x.startswith(scripted)) for x in ways]
    return pytest.mark.parametrize("way", marked)


@pytest.mark.filterwarnings("ignore:`torch.jit", "error::torch.jit.TracerWarning")
@each_way(WAYS)
def test_training_has_the_signs_of_inference_wherever_its_backward_pass_runs(way, device):
    """A GPU's runs in another thread, and any may run after the handle is restored."""
    x = tensor((5, 3, 3), device=device).requires_grad_()
    assert not torch.allclose(loss(x), within_a_handle(x))
    with accelerate("torch") as served:
        with _wins.forced():
            expected = loss(x)
        (gradient,) = torch.autograd.grad(expected, x)
        within, after = WAYS[way](x), WAYS[way](x)
        within.backward()
    after.backward()
    assert served.calls == {"svd": 1, "eigh": 1}
    torch.testing.assert_close([within, after, x.grad], [expected, expected, 2 * gradient])
    assert type(la.svd) is type(len)


def around_a_handle(x):
    """The inner function's node is the first to ask for what an outer checkpoint has saved."""
    y = x * loss(x).sin()
    with accelerate("torch"):
        return Saving.apply(y).sum()


class Saving(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        return 2 * context.saved_tensors[0] * gradient


@pytest.mark.parametrize("function", [loss, within_a_handle, around_a_handle])
@pytest.mark.parametrize("way", CHECKPOINTS)
def test_a_handle_around_only_the_backward_pass_changes_no_sign(way, function, device):
    x = tensor((5, 3, 3), device=device).requires_grad_()
    expected, found = function(x), CHECKPOINTS[way](function, x)
    with accelerate("torch"):
        found.backward()
    torch.testing.assert_close([found, x.grad], [expected, *torch.autograd.grad(expected, x)])


def test_a_checkpoint_has_one_order_of_eigenvalues(device):
    """This batch would be served only without a gradient, and in another order for a few."""
    x = tensor((200, 8, 8), device=device).requires_grad_()
    (expected,) = torch.autograd.grad(la.eigvals(x).real.exp().sum(), x)
    with accelerate("torch") as served:
        CHECKPOINTS["reentrant"](la.eigvals, x).real.exp().sum().backward()
        with torch.inference_mode():
            la.eigvals(x)
    torch.testing.assert_close(x.grad, expected)
    assert served.calls == {"eigvals": 1}


def test_a_backward_pass_that_fails_leaves_nothing_in_place():
    x = tensor((3, 3)).requires_grad_()
    with accelerate("torch"):
        y = Repeating.apply(lambda x: loss(x) + 1 / (not torch.is_grad_enabled()), x)
    with pytest.raises(ZeroDivisionError):
        y.backward()
    assert type(la.svd) is type(len)


class Spectra(torch.nn.Module):
    def forward(self, x):
        u, _, v = x.svd()
        values = la.svdvals(x) + la.eigvalsh(x + x.mH)
        return u, v, la.eigh(x + x.mH)[1], la.eig(x)[1], values


def only_a_method(x):
    return x.svd()[::2]


GRAPHS = {
    "script": lambda x: (torch.jit.script(Spectra()), Spectra()),
    "export": lambda x: (torch.export.export(Spectra(), (x,)).module(), Spectra()),
    "compile": lambda x: (torch.compile(only_a_method, backend="aot_eager"), only_a_method),
}


@pytest.mark.filterwarnings("ignore:`torch.jit", "error:(?s).*Overriding")
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@each_way(GRAPHS)
def test_a_graph_has_the_signs_of_the_time_at_which_it_runs(way, dtype, device):
    x, kept = tensor((5, 3, 3), dtype, device), [la.svd]
    graph, eager = GRAPHS[way](x)
    theirs, their_svd = eager(x), la.svd(x)
    # One graph is compiled within the handle, and one before it.
    for is_on in (dtype == "float64", dtype != "float64") * 2:
        with accelerate("torch") if is_on else nullcontext():
            torch.testing.assert_close(graph(x), eager(x))
            assert torch.equal(eager(x)[0], theirs[0]) != is_on
            assert torch.equal(kept[0](x).U, their_svd.U)
        assert "_graphs.py" not in torch._C._dispatch_dump("aten::_linalg_svd")


def test_another_autograd_function_is_served():
    class Vectors(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return la.eigh(x).eigenvectors

    with accelerate("torch") as served:
        Vectors.apply(torch.eye(3).repeat(2000, 1, 1))
    assert served.calls == {"eigh": 1}


SAMPLES = np.random.default_rng(0).normal(size=(30, 6))
MOMENTS = SAMPLES.mean(0), np.cov(SAMPLES.T)
FLAT = MOMENTS[0], np.diag([1.0] * 5 + [0]) @ MOMENTS[1] @ np.diag([1.0] * 5 + [0])
DRAWS = {
    "svd": lambda: np.random.default_rng(0).multivariate_normal(*MOMENTS),
    "eigh": lambda: np.random.default_rng(0).multivariate_normal(*MOMENTS, method="eigh"),
    "legacy": lambda: np.random.RandomState(0).multivariate_normal(*MOMENTS),
    "global": lambda: np.random.seed(0) or np.random.multivariate_normal(*MOMENTS),
    "quasi-random": lambda: stats.qmc.MultivariateNormalQMC(*FLAT, rng=0).random(2),
    "estimator": lambda: FactorAnalysis(3, svd_method="lapack", tol=1).fit(SAMPLES).components_,
}


@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize("name", DRAWS)
def test_seeded_programs_draw_as_they_did(name, forced):
    expected = DRAWS[name]()
    with accelerate("numpy", "scipy.linalg", "scipy"), _wins.forced(forced):
        np.testing.assert_allclose(DRAWS[name](), expected, atol=1e-12)


@pytest.mark.parametrize(
    "ask", [_signs.caller_samples, partial(_signs.first_answer, _signs._samples)]
)
@pytest.mark.parametrize(
    ("callers", "expected"),
    [
        ("sklearn.utils scipy.linalg", True),
        ("sklearn.pipeline mine numpy", False),
        ("numpy", False),
    ],
)
def test_the_first_caller_outside_the_array_libraries_decides(ask, callers, expected):
    for module in reversed(callers.split()):
        ask = eval("lambda: inner()", {"__name__": module, "inner": ask})
    assert ask() is expected


def test_numpys_sampler_can_be_pickled_and_is_restored():
    before = np.random.multivariate_normal, vars(np.random.Generator)["multivariate_normal"]
    with accelerate("numpy"):
        copy = pickle.loads(pickle.dumps(np.random.default_rng(0).multivariate_normal))
    np.testing.assert_array_equal(copy(*MOMENTS), DRAWS["svd"]())
    assert np.random.multivariate_normal is before[0]
    assert vars(np.random.Generator)["multivariate_normal"] is before[1]
