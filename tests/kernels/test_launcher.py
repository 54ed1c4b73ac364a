"""The launcher for CUDA, with stand-ins for the driver and the compiler."""

import threading
from unittest import mock

import pytest

from xla_linalg_backends.cuda import compiler, graphs, launcher, libcuda, replays
from xla_linalg_backends.cuda.launch_plan import Launch
from xla_linalg_backends.cuda.source import Source
from xla_linalg_backends.cuda.status import OUT_OF_MEMORY, DriverError

THREADS = 128  # of a kernel's largest block


@pytest.fixture
def driver(monkeypatch):
    """A module is its code, and a function its name."""
    driver = mock.Mock()
    values = {"cuDeviceGetAttribute": 1024, "cuFuncGetAttribute": THREADS}
    values |= {"cuDriverGetVersion": 13000, "cuDevicePrimaryCtxRetain": 7, "cuCtxGetCurrent": 7}
    values |= {"cuStreamGetCtx": 7}
    driver.configure_mock(**{f"{name}.return_value": (0, x) for name, x in values.items()})
    driver.cuModuleGetFunction = lambda module, name: (0, name)
    driver.cuLaunchKernel.return_value = (0,)
    monkeypatch.setattr(launcher, "driver", driver)
    monkeypatch.setattr(launcher, "checked", lambda x: x[1] if isinstance(x, tuple) else x)
    return driver


def bound(*entries):
    on = launcher.CudaLauncher(0, 90)
    launches = (Launch(Source(x, ""), 9, warps, 0, 0, 1, ()) for warps, x in enumerate(entries))
    return [*map(on.bind, launches)]


def test_the_kernels_of_a_plan_compile_at_the_same_time(driver, monkeypatch):
    all_have_begun = threading.Barrier(3, timeout=60)
    cubin = mock.Mock(side_effect=lambda *_: b"%d" % all_have_begun.wait())
    monkeypatch.setattr(compiler, "cubin", cubin)
    for start in bound("a", "b", "c", "a") * 2:
        start(0, [0])
    assert cubin.call_count == driver.cuModuleLoadData.call_count == 3
    launched = [(x.args[0], x.args[1], x.args[4]) for x in driver.cuLaunchKernel.call_args_list]
    assert launched == [(b"a", 3, THREADS), (b"b", 9, 32), (b"c", 9, 64), (b"a", 9, 96)] * 2


def test_an_error_of_the_compiler_reaches_the_caller_and_is_not_kept(driver, monkeypatch):
    def cubin(source, architecture):
        if source.entry in broken:
            raise RuntimeError("could not compile")
        return b"code"

    monkeypatch.setattr(compiler, "cubin", cubin)
    broken, starts = {"b"}, bound("a", "b")
    with pytest.raises(RuntimeError, match="could not compile"):
        starts[0](0, [0])
    broken.clear()
    for start in starts:
        start(0, [0])
    assert driver.cuLaunchKernel.call_count == 2


def test_a_series_becomes_a_graph_when_its_pointers_recur(driver, monkeypatch):
    calls, refused, on = [], {}, launcher.CudaLauncher(0, 90)

    def call(name, *arguments):
        if name in refused:
            raise DriverError(name, refused[name])
        calls.append(name)
        if name == "cuGraphAddKernelNode":
            arguments[0]._obj.value = len(calls)

    monkeypatch.setattr(compiler, "cubin", lambda *_: b"code")
    monkeypatch.setattr(libcuda, "call", call)
    monkeypatch.setattr(replays, "MOST_NODES", 10)
    driver.cuModuleGetFunction = lambda module, name: (0, 1)
    start = on.bind_series([(Launch(Source("a", ""), 9, 1, 0, 0, 1, ()), [1])] * 6)

    def launches(pointer, times):
        """Return the number of kernels and of graphs."""
        calls.clear()
        driver.cuLaunchKernel.reset_mock()
        for _ in range(times):
            start(0, [0, pointer])
        return driver.cuLaunchKernel.call_count, calls.count("cuGraphLaunch")

    assert launches(256, 7) == (24, 3)
    assert (calls.count("cuGraphAddKernelNode"), calls.count("cuGraphAddDependencies_v2")) == (6, 5)
    with monkeypatch.context() as capture:
        capture.setattr(graphs, "being_captured", lambda stream: True)
        assert launches(256, 1) == (6, 0)
    assert launches(512, 5) == (24, 1)
    assert calls.count("cuGraphExecDestroy") == 1
    assert launches(256, 13) == (72, 1)
    refused |= dict.fromkeys(("cuGraphLaunch", "cuGraphInstantiateWithFlags"), OUT_OF_MEMORY)
    assert (launches(256, 1), launches(1024, 5)) == ((6, 0), (30, 0))
    refused["cuGraphLaunch"] = 1
    with pytest.raises(DriverError):
        launches(256, 1)
    refused.clear()
    driver.cuStreamGetCtx.return_value = 0, 8
    assert launches(768, 5) == (30, 0)
    on.replays.kept.clear()
