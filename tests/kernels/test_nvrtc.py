"""NVRTC compiles the kernels that the routing asks for. It needs no GPU."""

import re
from functools import cache

import pytest

from xla_linalg_backends.cuda import compiler
from xla_linalg_backends.cuda.availability import _OLDEST_ARCHITECTURE
from xla_linalg_backends.cuda.source import HEADERS, Source

from ..support.families import DTYPES
from .spread import HEADLINE, SPREAD, IdleLauncher, KernelCall

OLDEST = min(number for number in compiler.architectures() if number >= _OLDEST_ARCHITECTURE)
ENTRIES = sorted(path.name for path in HEADERS.glob("launch/entries/*.hpp"))
every_entry = pytest.mark.parametrize("entry", ENTRIES)


def assert_compiles(source, architecture):
    code = compiler.cubin(source, architecture)
    assert code.startswith(b"\x7fELF")
    assert f".text.{source.entry}\0".encode() in code
    assert architecture in code[48:50]  # ELF flags: the first byte in CUDA 12, the second in 13


@cache
def first_calls():
    """Return each source of the spread, with the first call that reaches it."""
    found = {}
    for call in SPREAD:
        for launch in call.launches():
            found.setdefault(launch.source, call)
    return found


def sources_of(entry):
    return [source for source in first_calls() if f'"launch/entries/{entry}"' in source.body]


@cache
def for_the_oldest(entry):
    """Only platform/cuda.hpp tells architectures apart, so the entries take the dtypes in turn."""
    dtype = DTYPES[ENTRIES.index(entry) % len(DTYPES)]
    return next(x for x in sources_of(entry) if first_calls()[x].dtype == dtype)


@pytest.mark.parametrize("call", SPREAD, ids=str)
def test_the_spread_compiles(call):
    for source, first in first_calls().items():
        if first is call:
            assert_compiles(source, OLDEST if source in map(for_the_oldest, ENTRIES) else 90)


@every_entry
def test_the_spread_has_each_entry_in_every_dtype_and_access(entry):
    assert {first_calls()[source].dtype for source in sources_of(entry)} == set(DTYPES)
    bodies = "".join(source.body for source in sources_of(entry))
    features = [r"Access<.*, 1>", "batch_rank = [2-9]", "Order::by_", "Order::dense"]
    by_strides_alone = "block_", "stage", "eig", "sort_pencil", "take_rows", "gap_"
    if entry.startswith(by_strides_alone):
        features.remove("Order::dense")
    if entry in ("keep_square.hpp", "lu_det.hpp", "unstage.hpp"):  # These read only our own arrays.
        features = ["Order::by_"]
    for feature in features:
        assert re.search(feature, bodies), feature


@pytest.fixture
def local_memory_forbidden(monkeypatch):
    flags = ["--warn-on-local-memory-usage", "--warn-on-spills", "--warning-as-error"]
    options = *compiler._OPTIONS, *(f"--ptxas-options={flag}" for flag in flags)
    monkeypatch.setattr(compiler, "_OPTIONS", options)


@pytest.mark.usefixtures("local_memory_forbidden")
@pytest.mark.parametrize("call", HEADLINE, ids=str)
def test_headline_kernels_use_no_local_memory(call):
    for launch in call.launches():
        assert_compiles(launch.source, 90)


@pytest.mark.usefixtures("local_memory_forbidden")
def test_local_memory_would_be_noticed():
    body = """extern "C" __global__ void ENTRY_NAME(int* x) {
      int indexed_at_run_time[256] = {};
      for (int i = 0; i < x[0]; ++i) ++indexed_at_run_time[x[i]];
      x[0] = indexed_at_run_time[x[1]];
    }"""
    with pytest.raises(Exception, match="Local memory used"):
        compiler.cubin(Source("histogram", body), 90)


def test_a_kernel_that_does_not_compile_is_an_error(headers, cache_directory):
    class CompilingLauncher(IdleLauncher):
        def bind(self, launch):
            compiler.cubin(launch.source, 90)
            return super().bind(launch)

    with (headers / "launch" / "entries" / "inverse.hpp").open("a") as header:
        header.write("#error a broken header\n")
    with pytest.raises(Exception, match=r"inverse\.hpp.*a broken header"):
        KernelCall("inv", "float32", [(2, 2)]).launches(CompilingLauncher())
    assert list(cache_directory.glob("*")) == []
