"""NVRTC compiles the kernels that the routing asks for. It needs no GPU."""

import re

import pytest

from xla_linalg_backends.cuda import compiler, registry
from xla_linalg_backends.cuda.availability import _OLDEST_ARCHITECTURE
from xla_linalg_backends.cuda.source import HEADERS, Source

from ..support.devices import first_choice, square_call
from ..support.families import DTYPES
from .calls import IdleLauncher, KernelCall
from .samples import grid_sources, samples, sources_of

OLDEST = min(number for number in compiler.architectures() if number >= _OLDEST_ARCHITECTURE)
every_kernel = pytest.mark.parametrize("spec", registry.KERNELS, ids=lambda spec: spec.stem)

# The calls whose speed we publish.
HEADLINE = [
    KernelCall(name, dtype, [(n, n), *others])
    for dtype in ("float32", "float64", "complex64")
    for n in ((3, 4, 8, 16, 32) if dtype == "float32" else (4, 32))
    for name, others in (
        *((name, []) for name in ("inv", "slogdet", "cholesky", "qr")),
        ("solve", [(n, 1)]),
        ("matmul", [(n, n)]),
    )
]


def assert_compiles(source, architecture):
    code = compiler.cubin(source, architecture)
    assert code.startswith(b"\x7fELF")
    assert f".text.{source.entry}\0".encode() in code
    assert architecture in code[48:50]  # ELF flags: the first byte in CUDA 12, the second in 13


def test_every_entry_header_has_a_spec():
    headers = [path.relative_to(HEADERS) for path in HEADERS.glob("launch/entries/*.hpp")]
    assert set(map(str, headers)) == {spec.header for spec in registry.KERNELS}


@pytest.mark.slow
@every_kernel
def test_the_samples_compile(spec, monkeypatch):
    """Making machine code takes nine tenths of the time, so most samples stop at the front end.

    scripts/check-installs compiles the last one whole, for the oldest architecture.
    """
    first, *others = sources_of(spec)
    options = compiler._OPTIONS
    monkeypatch.setattr(compiler, "_OPTIONS", (*options, "--Ofast-compile=max"))
    assert_compiles(first, 90)
    monkeypatch.setattr(compiler, "_OPTIONS", (*options, "--fdevice-syntax-only"))
    for source in others:
        assert compiler._compile(source, 90, None).startswith(b"\x7fELF")


@pytest.mark.slow
def test_the_grid_tier_compiles(monkeypatch):
    """Each generation of tensor cores has its own instructions."""
    sources = grid_sources("complex64")
    headers = "".join(path.read_text() for path in HEADERS.glob("grid/*.hpp"))
    assert len(sources) == headers.count(" : Kernel<")
    for architecture in (80, 90):
        assert_compiles(sources["xla_linalg_grid_product_complex64"], architecture)
    monkeypatch.setattr(compiler, "_OPTIONS", (*compiler._OPTIONS, "--fdevice-syntax-only"))
    for source in sources.values():
        assert compiler._compile(source, 90, None).startswith(b"\x7fELF")


@every_kernel
def test_the_samples_have_every_dtype_and_access(spec):
    assert {call.dtype for call in samples(spec)} == set(DTYPES)
    bodies = "".join(source.body for source in sources_of(spec))
    features = ["Order::by_", *["Order::dense"] * bool(spec.tiled)]
    if not {"lu_det", "unstage"} & {*spec.routines}:  # These read our own arrays.
        features += [r"Access<.*, 1>", "batch_rank = [2-9]"]
    for feature in features:
        assert re.search(feature, bodies), feature


@pytest.mark.parametrize(
    ("module", "name", "value"), [("specs.eig", "_SPARE_ROWS", 1), ("source", "MOST_WARPS", 32)]
)
def test_a_size_that_differs_from_the_headers_does_not_compile(monkeypatch, module, name, value):
    monkeypatch.setattr(f"xla_linalg_backends.cuda.{module}.{name}", value)
    (launch,) = KernelCall("eigvals", "float32", [(3, 3)]).launches()
    with pytest.raises(RuntimeError, match="static assertion failed"):
        compiler.cubin(launch.source, 90)


@pytest.mark.usefixtures("local_memory_forbidden")
@pytest.mark.parametrize("call", HEADLINE, ids=str)
def test_headline_kernels_use_no_local_memory(call):
    (launch,) = call.launches()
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

    with (headers / first_choice(square_call("inv", "float32", 2, 3)).header).open("a") as header:
        header.write("#error a broken header\n")
    with pytest.raises(Exception, match=r"entries/\w+\.hpp.*a broken header"):
        KernelCall("inv", "float32", [(2, 2)]).launches(CompilingLauncher())
    assert list(cache_directory.glob("*")) == []
