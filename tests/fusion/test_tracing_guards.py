"""A fused function is never stale, whatever changes around it."""

import copy
import cProfile
import functools
import gc
import math
import operator
import pickle
import sys
import threading
import time
import weakref
from collections import deque
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import xla_linalg
from xla_linalg import fuse
from xla_linalg_backends.fusion import function as fusion

from ..support import targets

TARGETS = ["numpy-cpu-baseline", "torch-cpu-simd", *targets.GPU_KERNELS]
pytestmark = pytest.mark.filterwarnings("error:fuse")

WEIGHT = None
RATE = 1.0


@pytest.fixture
def traces(monkeypatch):
    """Gets an entry each time that a function is traced."""
    made, traced = [], fusion.traced
    monkeypatch.setattr(fusion, "traced", lambda *args: made.append(1) or traced(*args))
    return made


@pytest.fixture(autouse=True)
def _restore_globals():
    yield
    globals().update(WEIGHT=None, RATE=1.0)


def _helper(x):
    return x * (WEIGHT + 1)


class Plain:
    def step(self, x):
        return x * (self.weight + 1)

    @property
    def shifted(self):
        return self.weight + 1

    def through_global(self, x):
        return _helper(x)


class Derived(Plain):
    def step(self, x):
        return super().step(x)


@dataclass(slots=True)
class Slotted:
    weight: object = None


def _set_global(w):
    globals()["WEIGHT"] = w


def in_a_global():
    return lambda x: x * (WEIGHT + 1), _set_global


def in_a_called_function():
    return lambda x: _helper(x), _set_global


def in_a_called_fused_function():
    inner = fuse(_helper)
    return lambda x: inner(x), _set_global


def in_a_fused_function_without_arguments():
    inner = fuse(lambda: WEIGHT + 1)
    return lambda x: x * inner(), lambda w: (_set_global(w), inner())


def in_a_global_of_a_method():
    return Plain().through_global, _set_global


def in_a_closure():
    weight = None

    def put(w):
        nonlocal weight
        weight = w

    return lambda x: x * (weight + 1), put


def in_an_attribute():
    owner = Derived()
    return owner.step, functools.partial(setattr, owner, "weight")


def in_a_property():
    owner = Plain()
    return lambda x: x * owner.shifted, functools.partial(setattr, owner, "weight")


def in_a_slot():
    owner = Slotted()
    return lambda x: x * (owner.weight + 1), functools.partial(setattr, owner, "weight")


def in_a_computed_attribute():
    owner = SimpleNamespace()
    return lambda x: x * (getattr(owner, f"w{x.ndim}") + 1), functools.partial(setattr, owner, "w1")


def in_an_attribute_getter():
    owner, get = SimpleNamespace(inner=Plain()), operator.attrgetter("inner.weight")
    return lambda x: x * (get(owner) + 1), functools.partial(setattr, owner.inner, "weight")


def in_a_module():
    config = ModuleType("config")
    return lambda x: x * (config.weight + 1), functools.partial(setattr, config, "weight")


def in_containers():
    table = {}
    return lambda x: x * (table["w"][0][1] + 1), lambda w: table.update(w=[(0, w)])


def in_a_default_and_a_partial():
    box = [None]

    def function(factor, x, held=box):
        return factor * x * (held[0] + 1)

    return functools.partial(function, 1), functools.partial(box.__setitem__, 0)


PLACES = [x for name, x in sorted(vars().items()) if name.startswith("in_")]


@pytest.mark.parametrize("place", PLACES)
def test_an_array_is_read_in_each_call(target, traces, place):
    function, put = place()
    fused, x, weight = fuse(function), target.put([1.0, 1.0]), target.put([1.0, 2.0])
    put(weight)
    assert target.get(fused(x)).tolist() == [2, 3]
    traces.clear()
    weight *= 2
    assert target.get(fused(x)).tolist() == [3, 5]
    put(target.put([7.0, 8.0]))
    assert target.get(fused(x)).tolist() == [8, 9]
    assert not traces
    put(target.put([4.0]))
    assert target.get(fused(x)).tolist() == [5, 5]


@pytest.mark.parametrize("place", PLACES)
def test_a_number_is_read_in_each_call(traces, place):
    function, put = place()
    fused = fuse(function)
    for number in (2, np.float32(3), 1.0, 2.0, 3.0, 4.0):
        put(number)
        traces.clear()
        assert fused(np.ones(1)).tolist() == [number + 1]
    assert not traces


def test_a_value_that_is_always_new_ends_the_tracing(monkeypatch):
    monkeypatch.setattr(fusion, "_MOST_REPEATS", 2)
    fused = fuse(lambda x, n: x * n)
    with pytest.warns(RuntimeWarning, match="new in each call"):
        assert [fused(np.ones(1), n)[0] for n in range(6)] == [*range(6)]


def test_each_layout_gets_its_own_call(target):
    fused, values = fuse(lambda x: x * 1), np.arange(8).reshape(2, 2, 2) * 1j
    x = target.put(values)
    for _ in range(2):
        for view in (lambda x: x[0], lambda x: x[1].mT, lambda x: x[0].conj(), lambda x: x[0].imag):
            assert target.get(fused(view(x))).tolist() == view(values).tolist()


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_numpy_number_keeps_its_dtype(target, traces, kind):
    def function(x, t):
        return x * np.sqrt(2 * t)

    fused, x = fuse(function), target.put(np.ones(2, "float32"))
    for t in map(kind, (2, 8)):
        np.testing.assert_array_equal(
            *(target.get(f(x, t)) for f in (fused, function)), strict=True
        )
    assert len(traces) == 1


def test_a_decorator_round_a_fused_function_still_runs():
    _set_global(np.ones(1))
    inner = fuse(_helper)
    negated = functools.wraps(inner)(lambda x: -inner(x))
    assert fuse(negated)(np.ones(1)).tolist() == [-2]


@pytest.mark.parametrize("place", PLACES)
def test_a_tensor_gets_its_gradient(place):
    torch = pytest.importorskip("torch")
    function, put = place()
    fused, weight = fuse(function), torch.ones(2)
    put(weight)
    assert not fused(torch.ones(2)).requires_grad
    weight.requires_grad_()
    for value in (2.0, 3.0):
        (gradient,) = torch.autograd.grad(fused(torch.full((2,), value)).sum(), weight)
        assert gradient.tolist() == [value] * 2


@targets.only(["torch-cpu-simd", "torch-host-kernels", "torch-cuda-kernels"])
def test_a_module_trains_as_it_does_unfused(target, traces):
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh())
            self.scales = torch.nn.ParameterList([torch.zeros(2)])
            self.register_buffer("offset", torch.ones(2))

        def forward(self, x):
            y = self.layers(x[:, None]) * self.scales[0].exp() - self.offset
            return (y * y).sum() * (2 if self.training else 1)

        fused = fuse(forward)

    model = Model().to("cuda" if target.on_gpu else "cpu")
    x, optimizer = target.put(np.ones((3, 2), "float32")), torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(3):
        expected = torch.autograd.grad(model(x), [*model.parameters()])
        optimizer.zero_grad()
        model.fused(x).backward()
        torch.testing.assert_close([p.grad for p in model.parameters()], [*expected])
        optimizer.step()
        model.offset = model.offset + 1
    assert len(traces) == 1
    if not target.is_simd:
        return
    model.eval()
    torch.testing.assert_close(fuse(model)(x), model(x))
    torch.testing.assert_close(model.fused(x), model(x))
    model.layers[0].register_forward_hook(lambda layer, args, y: y * 0)
    torch.testing.assert_close(model.fused(x), model(x))
    model.scales[0] = torch.nn.Parameter(torch.ones(2))
    torch.testing.assert_close(model.fused(x), model(x))


def test_a_new_float_needs_no_new_trace(target, traces):
    @fuse
    def function(x, dt):
        xp = xla_linalg.namespace(x)
        step = xp.asarray([[1, dt], [0, 1]], dtype=x.dtype, device=x.device)
        return step @ x * (-(dt**2) / 2 if dt > 0 else 1)

    x = target.put(np.array([0, 1], "float32"))
    for dt in (2.0, 4.0, 0.5):
        assert target.get(function(x, dt)).tolist() == [-(dt**3) / 2, -(dt**2) / 2]
    assert len(traces) == 1
    assert target.get(function(x, -1.0)).tolist() == [-1, 1]


def test_the_math_module_needs_no_new_trace_either(traces):
    root = math.sqrt
    fused = fuse(lambda x, t: x * math.exp(-t) + root(t * math.pi))
    for t in (1.0, 2.0):
        assert fused(np.ones(1), t).tolist() == [math.exp(-t) + math.sqrt(t * math.pi)]
    assert len(traces) == 1
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        fused(np.ones(1), -1.0)


def test_a_parameter_is_told_from_a_tensor():
    torch = pytest.importorskip("torch")
    fused, x = fuse(lambda x: x * (1 + isinstance(x, torch.nn.Parameter))), torch.ones(1)
    assert [fused(y).item() for y in (x, torch.nn.Parameter(x))] == [1, 2]


@pytest.mark.parametrize(
    "use",
    [math.sqrt, np.sqrt, round, "{:.0f}".format, lambda t: np.array([t]).sum(), float.__neg__],
)
def test_a_float_whose_value_is_read_is_traced_again(use):
    fused = fuse(lambda x, t: x * float(use(t)))
    for t in (4.0, 9.0):
        assert fused(np.ones(1), t).tolist() == [float(use(t))]


def test_an_argument_that_is_also_a_global_is_told_from_it():
    fused, weight = fuse(_helper), np.ones(1)
    _set_global(weight)
    assert fused(weight).tolist() == [2]
    weight += 1
    assert fused(weight).tolist() == [6]
    assert fused(np.ones(1)).tolist() == [3]


def test_an_array_on_the_host_is_compared_by_value():
    torch = pytest.importorskip("torch")
    order = np.array([1, 0])
    fused = fuse(lambda x: x[order[::-1].copy()])
    assert fused(torch.tensor([5, 6])).tolist() == [5, 6]
    order[:] = 0, 1
    assert fused(torch.tensor([5, 6])).tolist() == [6, 5]


def test_an_array_that_the_function_makes_counts_as_it_was_when_used():
    def function(x):
        w = np.linspace(1, 2, 2)
        first = x * w
        w *= 2
        return first + x * w

    assert fuse(function)(np.ones(2)).tolist() == [3, 6]


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_it_may_fill_an_array_from_the_librarys_own_zeros(library):
    module = pytest.importorskip(library)

    def function(x):
        y = module.zeros((2, 2))
        y[0] = x
        y += x
        return y

    assert fuse(function)(module.ones(2)).tolist() == [[2, 2], [1, 1]]


def _counts(x):
    global RATE
    RATE += 1
    return x * RATE


def test_a_function_with_side_effects_runs_unfused():
    fused = fuse(_counts)
    with pytest.warns(RuntimeWarning, match="unfused, because each call changes"):
        results = [fused(np.ones(1))[0] for _ in range(4)]
    assert results == [2, 3, 4, 5]


def _updates_in_place(x):
    WEIGHT[...] += 1
    return x * WEIGHT


def _reads_a_value(x):
    return x * float(WEIGHT[0])


@pytest.mark.parametrize("function", [_updates_in_place, _reads_a_value])
def test_what_needs_the_real_array_runs_unfused(target, function):
    _set_global(target.put([1.0]))
    fused, x = fuse(function), target.put([1.0])
    with pytest.warns(RuntimeWarning, match="unfused"):
        fused(x)
    WEIGHT[...] += 1
    assert target.get(fused(x)).tolist() == [4 if function is _updates_in_place else 2]


def test_what_changes_unseen_runs_unfused(tmp_path):
    torch, stats = pytest.importorskip("torch"), pytest.importorskip("scipy.stats")
    generator, queue, numbers = np.random.default_rng(0), deque([0]), iter(range(9))
    seeded, cached, path = np.random.default_rng, functools.cache(lambda: [0]), tmp_path / "number"
    weak = weakref.ref(queue)
    for function, x in [
        (lambda x: x + torch.randn(2), torch.zeros(2)),
        (lambda x: x + torch.randn_like(x), torch.zeros(2)),
        (torch.nn.Dropout(), torch.ones(99)),
        (lambda x: x + np.random.normal(size=2), np.zeros(2)),
        (lambda x: x + generator.normal(size=2), np.zeros(2)),
        (lambda x: x + seeded().normal(size=2), np.zeros(2)),
        (lambda x: x + stats.norm.rvs(size=2), np.zeros(2)),
        (lambda x: x + time.perf_counter(), np.zeros(2)),
        (lambda x: x + queue[-1], np.zeros(2)),
        (lambda x: x + next(numbers), np.zeros(2)),
        (lambda x: x + cached()[0], np.zeros(2)),
        (lambda x: x + weak()[-1], np.zeros(2)),
        (lambda x: x + np.loadtxt(path), np.zeros(2)),
    ]:
        fused = fuse(function)
        path.write_text("0")
        with pytest.warns(RuntimeWarning, match="unfused"):
            first = fused(x).tolist()
        queue.append(len(queue))
        cached()[0] += 1
        path.write_text("1")
        assert fused(x).tolist() != first


def test_a_users_module_may_have_a_name_from_the_standard_library(monkeypatch):
    module = ModuleType("wave")
    module.__file__ = "wave.py"
    monkeypatch.setitem(sys.modules, "wave", module)
    exec("def step(x): return x * rate", vars(module))
    fused = fuse(module.step)
    for module.rate in (2, 3):
        assert fused(np.ones(1)).tolist() == [module.rate]


def test_a_name_that_was_absent_may_appear(monkeypatch):
    class Owner:
        def step(self, x):
            return x * getattr(self, "rate", 1) * abs(-1)

    owner = Owner()
    owner.other, fused, x = 0, fuse(owner.step), np.ones(1)
    assert fused(x)[0] == 1
    Owner.rate = 2
    assert fused(x)[0] == 2
    del owner.other
    owner.rate = 3
    assert fused(x)[0] == 3
    monkeypatch.setitem(globals(), "abs", int)
    assert fused(x)[0] == -3


def test_a_bound_builtin_is_followed():
    table = {"rate": 2}
    get = table.get
    fused = fuse(lambda x: x * get("rate"))
    for table["rate"] in (2, 3):
        assert fused(np.ones(1)).tolist() == [table["rate"]]


def test_it_may_ask_whether_two_arguments_are_one():
    fused, x = fuse(lambda a, b: 2 * a if a is b else a + 0), np.ones(1)
    assert [fused(x, y)[0] for y in (x.copy(), x, x.copy())] == [1, 2, 1]


def test_a_copy_of_an_object_uses_its_own_arrays():
    owner = Plain()
    owner.weight, owner.step = np.ones(1), fuse(owner.step)
    other = copy.deepcopy(owner)
    other.weight += 1
    assert [each.step(np.ones(1))[0] for each in (owner, other)] == [2, 3]


def test_it_may_fill_a_cache_of_its_own(traces):
    cache = {}
    fused = fuse(lambda x: x * cache.setdefault(x.shape, 2))
    assert [fused(np.ones(1))[0] for _ in range(4)] == [2] * 4
    assert len(traces) == 2


def test_a_result_that_is_stored_outside_is_refused():
    history = []
    with pytest.raises(TypeError, match="Return the value"):
        fuse(lambda x: history.append(x + 1))(np.ones(1))
    with pytest.raises(TypeError, match="left over"):
        history[0] + 1
    with pytest.raises(TypeError, match="Return a new one"):
        fuse(lambda state: state.update(x=state["x"] + 1))({"x": np.ones(1)})


def test_other_threads_never_see_a_stand_in(monkeypatch):
    seen, weight = set(), np.ones(1)
    _set_global(weight)

    def look(text):
        thread = threading.Thread(target=lambda: seen.add(id(WEIGHT)))
        thread.start()
        thread.join()

    monkeypatch.setattr("sys.stdout", SimpleNamespace(write=look))
    fuse(lambda x: print() or _helper(x))(np.ones(1))
    assert seen == {id(weight)}


def test_it_keeps_no_argument_alive():
    owner, x = Plain(), np.ones(2)
    owner.weight = np.ones(2)
    fused = fuse(Plain.step)
    fused(owner, x)
    references = [*map(weakref.ref, (owner, owner.weight, x))]
    del owner, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        fuse(lambda x: x + 1)(np.ones(1))
        _set_global(None)
    assert _set_global.__code__ in [entry.code for entry in profile.getstats()]


@fuse
def _doubled(x):
    return 2 * x


def test_it_can_be_pickled():
    assert pickle.loads(pickle.dumps(_doubled))(np.ones(1)).tolist() == [2]
