"""The side streams of `foreach` never show: not in the order of work, in memory, or in a graph."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, foreach, linalg
from xla_linalg._foreach import _groups
from xla_linalg_backends import registry

from ..support import targets
from ..support.calls import assert_close, outputs
from ..support.families import well_conditioned

pytestmark = targets.only(targets.GPU_KERNELS)

# More long groups than streams, and cuSOLVER's sizes among them.
ORDERS = (40, 4, 100, 40, 300, 33, 4, 400, 64, 100, 40)
every_function = pytest.mark.parametrize("name", ["inv", "cholesky", "eigh"])


def prepared(target, gpu, name, scale=1):
    """Return the function, its items, and the results when nothing else runs."""
    function = getattr(linalg, name)
    values = [well_conditioned((n, n), "float32", k) * scale for k, n in enumerate(ORDERS)]
    items = [*map(target.put, values)]
    expected = [*map(target.get, foreach(function, items))]
    gpu.synchronize()
    return function, items, expected


def assert_same(target, results, expected):
    for result, reference in zip(results, expected, strict=True):
        for y, values in zip(outputs(target.get(result)), outputs(reference), strict=True):
            np.testing.assert_array_equal(y, values, strict=True)


def test_long_groups_take_side_streams(target, gpu, monkeypatch):
    streams, run = {}, _groups.Batch.run

    def noted(batch):
        backend = registry.find(type(batch.items[0][0]))
        streams[ORDERS[batch.places[0]]] = backend.stream_getter("cuda:0")()
        return run(batch)

    monkeypatch.setattr(_groups.Batch, "run", noted)
    _, items, results = prepared(target, gpu, "inv")
    assert streams.pop(4) not in streams.values()
    assert len(set(streams.values())) == 4
    for x, y in zip(items, results, strict=True):
        assert_close(y, target.get(linalg.inv(x)), ulps=len(y) * 10)


@every_function
def test_work_before_and_after_is_ordered_and_memory_is_reused_safely(target, gpu, name):
    function, items, expected = prepared(target, gpu, name)
    _, others, expected_of_others = prepared(target, gpu, name, 3)
    found, streams = [], [gpu.stream() for _ in range(3)]
    for stream, sources in zip(streams, (items, others, items), strict=True):
        with stream:
            operands = [0 * x for x in sources]
            gpu.delay()
            for x, source in zip(operands, sources, strict=True):
                x[...] = source
            results = foreach(function, operands)
            for x in operands:
                x[...] = np.nan
            gpu.delay()  # The next turn's side streams then run before these results are read.
            found.append([outputs(y)[-1] * 1 for y in results])
            del results, operands
    gpu.synchronize()
    for results, references in zip(found, (expected, expected_of_others, expected), strict=True):
        assert_same(target, results, [outputs(y)[-1] for y in references])


@every_function
def test_a_graph_replays_beside_plain_calls(target, gpu, name):
    function, items, expected = prepared(target, gpu, name)
    _, others, expected_of_others = prepared(target, gpu, name, 3)
    operands = [x * 1 for x in items]
    replay, (_, results) = gpu.capture(lambda: [foreach(function, operands) for _ in range(2)])
    for sources, references in ((items, expected), (others, expected_of_others)):
        for x, source in zip(operands, sources, strict=True):
            x[...] = source
        gpu.synchronize()
        with gpu.stream():
            replay()
        plain = foreach(function, items)
        gpu.synchronize()
        assert_same(target, results, references)
        assert_same(target, plain, expected)


def test_cooperative_launches_that_each_fill_the_card(target, gpu):
    """Two that were each only partly resident would wait for each other for ever."""
    items = []
    for n in (740, 750, 760, 770):
        units = np.geomspace(1e-2, 1e2, n, dtype="float32")  # Jacobi's method takes such a matrix.
        items.append(target.put(well_conditioned((n, n), "float32") * units * units[:, None]))
    expected = [target.get(linalg.eigh(x)) for x in items]
    assert target.launched[-1].launches[-1].cooperative
    assert_same(target, foreach(linalg.eigh, items), expected)
    replay, results = gpu.capture(lambda: foreach(linalg.eigh, items))
    with gpu.stream():
        replay()
    gpu.synchronize()
    assert_same(target, results, expected)


def test_threads(target, gpu):
    turns = [prepared(target, gpu, "inv", scale) for scale in (1, 2, 3)]

    def work(turn):
        return [foreach(*turn[:2]) for _ in range(5)][-1]

    with ThreadPoolExecutor(len(turns)) as pool:
        found = list(pool.map(work, turns))
    gpu.synchronize()
    for results, (_, _, expected) in zip(found, turns, strict=True):
        assert_same(target, results, expected)


@pytest.mark.parametrize("mode", ["raise", "defer"])
def test_a_failure_on_a_side_stream_is_reported_by_its_place(target, gpu, mode):
    function, items, _ = prepared(target, gpu, "cholesky")
    items[9] = -items[9]
    with pytest.raises(LinAlgError) as caught, errstate(mode):
        foreach(function, items)
    assert caught.value.indices == ((9,),)
