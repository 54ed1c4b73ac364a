"""`foreach` gives what the list comprehension gives, from fewer calls."""

import operator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import array_api_strict
import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, foreach, fuse, linalg
from xla_linalg._foreach import _groups
from xla_linalg_backends.cuda import graphs, side_streams
from xla_linalg_backends.numpy import BACKEND

from .support import targets
from .support.calls import CALLS, assert_close, outputs
from .support.families import gaussian, invertible, well_conditioned

everywhere = targets.only(["numpy-cpu-baseline", "torch-cpu-simd", *targets.GPU_KERNELS])


@pytest.fixture
def calls(monkeypatch):
    """The places of the items in each call that is made."""
    made, run = [], _groups.Batch.run
    monkeypatch.setattr(_groups.Batch, "run", lambda self: made.append(self.places) or run(self))
    return made


def assert_as_the_loop(function, *lists, get=lambda y: y, **options):
    results = foreach(function, *lists, **options)
    expected = [function(*item, **options) for item in zip(*lists, strict=False)]
    assert [*map(type, results)] == [*map(type, expected)]
    for result, reference in zip(results, expected, strict=True):
        assert_close(get(result), get(reference))


@everywhere
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_every_function(target, call, calls):
    kinds = [((), 3), ((2,), 3), ((), 3), ((), 2), ((2,), 3)]
    items = [
        call.on(lambda _, *args, **options: args, map(target.put, call.arrays(*kind, "float64", k)))
        for k, kind in enumerate(kinds)
    ]
    items = [(item,) for item in items] if call.name == "multi_dot" else items
    lists, options = zip(*items, strict=True), call.options or {}
    assert_as_the_loop(getattr(linalg, call.name), *lists, get=target.get, **options)
    is_view = call.name in ("diagonal", "matrix_transpose")
    assert len(calls) == (5 if is_view else 2 if call.name == "outer" else 3)


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("solve", [(3, 3), (3,)], {}),
        ("solve", [(2, 3, 3), (3,)], {}),
        ("solve", [(3, 3), (3, 3, 1)], {}),
        ("lstsq", [(4, 3), (4,)], {}),
        ("matmul", [(3,), (3,)], {}),
        ("matmul", [(3,), (3, 3, 2)], {}),
        ("pinv", [(3, 2)], {"rtol": np.array([0.0, 0.5, 0.9])}),
        ("vecdot", [(3, 2), (3, 2)], {"axis": 0}),
        ("cross", [(3,), (3, 3)], {}),
        ("tensordot", [(2, 3, 4), (4, 5, 2)], {"axes": ([2, 0], [0, 2])}),
        ("vector_norm", [(2, 3, 4)], {"axis": (0, 2), "keepdims": True}),
        ("norm", [(2, 3, 4)], {}),
        ("norm", [(3, 4)], {"ord": 2}),
        ("norm", [(3,)], {"ord": 2}),
    ],
)
def test_vectors_axes_and_shared_operands(name, shapes, options, calls):
    lists = [
        [gaussian(x, "float64", 9 * k + seed) for k in range(3)] for seed, x in enumerate(shapes)
    ]
    assert_as_the_loop(getattr(linalg, name), *lists, **options)
    for k in range(len(lists)):
        shared = [*lists[:k], lists[k][:1] * 3, *lists[k + 1 :]]
        assert_as_the_loop(getattr(linalg, name), *shared, **options)
    assert set(calls) == {(0, 1, 2)}


def test_only_items_of_one_kind_share_a_call(calls):
    import torch

    a = well_conditioned((3, 3), "float64")
    items = [a, a.astype("float32"), torch.from_numpy(a), a.T, a[:0, :0], a.astype("float32"), a]
    assert_as_the_loop(linalg.powmh, items, [2, 2, 2, 2, 2, 2, -1], get=np.asarray)
    assert calls == [(0, 3), (1, 5), (2,), (4,), (6,)]
    assert foreach(linalg.inv, []) == []
    meta = foreach(linalg.inv, [torch.eye(2), *torch.empty(2, 2, 2, device="meta")])
    assert [y.device.type for y in meta] == ["cpu", "meta", "meta"]


def test_other_libraries_and_fused_functions_take_the_items_in_turn():
    import dask.array as da

    items = [*invertible((2, 3, 3), "float64")]
    expected = np.linalg.inv(items)
    for put, get in ((da.from_array, np.asarray), (array_api_strict.asarray, np.from_dlpack)):
        assert_close(np.stack([*map(get, foreach(linalg.inv, map(put, items)))]), expected)
    assert_close(np.stack(fuse(lambda xs: foreach(linalg.inv, xs))(items)), expected)


def test_a_stack_is_bounded(monkeypatch, calls):
    monkeypatch.setattr(_groups, "_MOST_STACKED_BYTES", 3 * 72)
    assert_as_the_loop(linalg.inv, [*invertible((7, 3, 3), "float64")])
    assert calls == [(0, 1), (2, 3), (4, 5, 6)]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((np.linalg.inv, []), TypeError, "needs a function of xla_linalg.linalg"),
        ((linalg.inv,), TypeError, "a list for each argument of inv, but got none"),
        ((linalg.powmh, [np.eye(2)], 2), TypeError, "but got 2.*itertools.repeat"),
        ((linalg.solve, [np.eye(2)], []), ValueError, r"one length, but got \[1, 0\]"),
        ((linalg.inv, [np.eye(2), *np.ones((2, 2, 3))]), ValueError, "item 1: inv: .*not square"),
        ((linalg.inv, [np.eye(2), [[1.0]]]), TypeError, "item 1: inv: needs an array"),
        ((linalg.powmh, [np.eye(2)] * 2, [1, "a"]), TypeError, "item 1: powmh: p must be"),
    ],
)
def test_bad_input_is_named(arguments, kind, message):
    with pytest.raises(kind, match=f"foreach: .*{message}"):
        foreach(*arguments)


@everywhere
def test_a_failed_matrix_fails_alone_and_is_reported_by_its_place(target):
    pair = np.stack([np.eye(2), np.zeros((2, 2))])
    items = [np.eye(3), pair[[0, 0]], np.zeros((4, 4)), np.zeros((3, 3)), pair, np.eye(3)]
    items = [*map(target.put, items)]
    with errstate("nan"):
        failed = [np.isnan(target.get(y)).mean() for y in foreach(linalg.inv, items)]
    assert failed == [0, 0, 1, 1, 0.5, 0]
    message = r"inv: matrix \[2\] is singular.* 2 more failed: \[3\], \[4, 1\]\.$"
    with pytest.raises(LinAlgError, match=message) as caught, errstate("raise"):
        foreach(linalg.inv, items)
    assert caught.value.indices == ((2,), (3,), (4, 1))
    with pytest.raises(LinAlgError, match=r"matrix \[3\].*block: 3, in inv"), errstate("defer"):
        foreach(linalg.inv, items)


@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
def test_gradients_and_transforms(target, calls):
    import torch

    items = [target.put(well_conditioned((n, n), "float64", k)) for k, n in enumerate((3, 2, 3, 3))]
    leaves = [x.requires_grad_() for x in items[:3]]

    def loss(results):
        return sum((k * y.mul_(2)).sum() for k, y in enumerate(results))

    results = foreach(linalg.inv, items)
    assert [y.requires_grad for y in results] == [True, True, True, False]
    assert calls == [(0, 2), (1,), (3,)]
    expected = torch.autograd.grad(loss([linalg.inv(x).clone() for x in items]), leaves)
    found = torch.autograd.grad(loss([results[0], results[1].clone(), *results[2:]]), leaves)
    torch.testing.assert_close(found, expected)
    pair, stack = lambda x: foreach(linalg.det, [x, 2 * x])[1], torch.stack(items[2:]).detach()
    expected = torch.vmap(torch.func.grad(lambda x: linalg.det(2 * x)))(stack)
    torch.testing.assert_close(torch.vmap(torch.func.grad(pair))(stack), expected)


@targets.only(targets.JAX_KERNELS)
def test_jax_eagerly_and_under_jit_and_grad(target, calls):
    import jax

    items = [target.put(invertible((n, n), "float32", k)) for k, n in enumerate((3, 2, 3))]
    assert_as_the_loop(linalg.slogdet, items, get=target.get)
    gradient = jax.jit(jax.grad(lambda xs: sum(y.logabsdet for y in foreach(linalg.slogdet, xs))))
    for g, x in zip(gradient(items), items, strict=True):
        assert_close(np.asarray(g), np.linalg.inv(x).T)
    assert calls == [(0, 2), (1,)] * 2


class Stream:
    """It knows which steps must end before its next one starts."""

    def __init__(self):
        self.after = frozenset()

    def record(self):
        return self.after

    def wait_event(self, event):
        self.after |= event


def test_side_streams_fork_from_the_callers_and_join_it(monkeypatch):
    caller, made, steps = Stream(), [], {}
    current, captured = [caller], {}

    @contextmanager
    def entered(stream):
        current.append(stream)
        yield
        current.pop()

    def run(batch, run=_groups.Batch.run):
        steps[batch.places] = SimpleNamespace(stream=current[-1], after=current[-1].after)
        current[-1].after |= {batch.places}
        return run(batch)

    def new():
        made.append(Stream())
        return made[-1]

    hooks = lambda: current[-1], new, entered, operator.methodcaller("record"), id
    streams = side_streams.SideStreams(BACKEND, "cpu", *hooks)
    monkeypatch.setattr(BACKEND, "side_streams", lambda device: streams)
    monkeypatch.setattr(graphs, "being_captured", captured.get)
    monkeypatch.setattr(graphs, "relaxed_capture", nullcontext)
    monkeypatch.setattr(_groups.Batch, "run", run)
    caller.after = frozenset(["earlier work"])
    items = [invertible((n, n), "float64", n) for n in (40, 3, 50, 40, 33)]
    assert_as_the_loop(linalg.slogdet, items)
    assert steps.pop((1,)).stream is caller
    assert len({x.stream for x in steps.values()} - {caller}) == 3
    assert all(x.after == {"earlier work", (1,)} for x in steps.values())
    assert caller.after >= {*steps}
    with pytest.raises(LinAlgError, match=r"matrix \[5\]"):
        foreach(linalg.inv, [*items, np.zeros((60, 60))])
    assert (5,) in caller.after
    assert len(made) == side_streams.MOST_STREAMS
    captured[id(made[0])] = "another graph"
    assert len(outputs(foreach(linalg.solve, items, items)[0])) == 1
    assert len(made) == 2 * side_streams.MOST_STREAMS


def test_the_longest_tasks_get_lanes_of_their_own_and_start_last():
    assert side_streams.assigned([1, 9, 2, 5], 2) == [(0, 1), (2, 1), (3, 1), (1, 0)]
