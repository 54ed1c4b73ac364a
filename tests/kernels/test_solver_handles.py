"""No two pieces of work that may overlap get one cuSOLVER handle. The driver here is a model."""

import ctypes
import gc
import itertools
from types import SimpleNamespace

import pytest

from xla_linalg_backends.cuda import graphs, libcuda
from xla_linalg_backends.cuda.vendor import solver_handles


class Driver:
    """A stream is busy from its first call until the test says that it has finished."""

    CUevent_flags = SimpleNamespace(CU_EVENT_DISABLE_TIMING=2)

    def __init__(self):
        self.numbers = itertools.count(100)
        self.pending = {}  # the stream of each event that has yet to happen
        self.waits = []  # (a stream, the other that it waits for)
        self.captures = {}  # the number of each stream's capture
        self.destructors = []

    def cuEventCreate(self, flags):
        return 0, next(self.numbers)

    def cuEventRecord(self, event, stream):
        self.pending[event] = stream

    def cuEventQuery(self, event):
        return (event in self.pending,)

    def cuStreamWaitEvent(self, stream, event, flags):
        if self.pending.get(event, stream) != stream:
            self.waits.append((stream, self.pending[event]))
        return (0,)

    def call(self, function, *arguments):
        if function == "cuStreamGetCaptureInfo_v2":
            stream, status, number = arguments[:3]
            status._obj.value = stream.value in self.captures
            number._obj.value = self.captures.get(stream.value, 0)
        elif function == "cuUserObjectCreate":
            self.destructors.append((arguments[2], arguments[1]))

    def destroy_graphs(self):
        while self.destructors:
            destructor, argument = self.destructors.pop()
            ctypes.cast(destructor, ctypes.CFUNCTYPE(None, ctypes.c_void_p))(argument)
        gc.collect()


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    solver = SimpleNamespace(create=lambda: next(driver.numbers), set_stream=lambda *_: None)
    monkeypatch.setattr(solver_handles, "driver", driver)
    monkeypatch.setattr(solver_handles, "cusolverDn", solver)
    monkeypatch.setattr(libcuda, "call", driver.call)
    yield driver
    driver.destroy_graphs()
    assert not graphs._live


@pytest.fixture
def handle_on(driver):
    handles = solver_handles.SolverHandles()

    def handle_on(stream, meanwhile=lambda: None):
        lent = []
        handles.lend(stream, lambda solver: (lent.append(solver.handle), meanwhile()))
        return lent[0]

    return handle_on


def test_each_busy_stream_keeps_its_own(driver, handle_on):
    first, second = ([handle_on(stream) for stream in range(10, 14)] for _ in range(2))
    assert len(set(first)) == 4
    assert second == first
    assert not driver.waits


def test_a_finished_stream_passes_its_handle_on(driver, handle_on):
    first = handle_on(10)
    driver.pending.clear()
    assert handle_on(11) == first


def test_a_stream_waits_for_the_one_whose_handle_it_takes(driver, handle_on):
    last_user, expected = {}, []
    for stream in range(10, 80):
        handle = handle_on(stream)
        if handle in last_user:
            expected.append((stream, last_user[handle]))
        last_user[handle] = stream
    assert len(last_user) == 32
    assert driver.waits == expected


def test_threads_on_one_stream_do_not_share(handle_on):
    inner = []
    outer = handle_on(10, meanwhile=lambda: inner.append(handle_on(10)))
    assert inner[0] != outer


def test_each_branch_of_each_graph_keeps_its_own_until_it_is_destroyed(driver, handle_on):
    busy = handle_on(10)
    driver.captures = {10: 1, 11: 1}
    in_graphs = [handle_on(10), handle_on(11)]
    assert handle_on(10) == in_graphs[0]
    driver.captures = {10: 2}
    in_graphs.append(handle_on(10))
    driver.captures = {}
    gc.collect()
    plain = {handle_on(stream) for stream in (10, 11, 12)}
    assert len({busy, *in_graphs}) == 4
    assert plain.isdisjoint(in_graphs)
    driver.destroy_graphs()
    assert {handle_on(stream) for stream in (13, 14, 15)} == set(in_graphs)
