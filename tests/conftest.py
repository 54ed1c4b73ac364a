import gc
import inspect
import shutil

import hypothesis
import pytest

from xla_linalg_backends.cpu import extension

from .support import host_launcher as host
from .support import targets

pytest_plugins = ["tests.selection"]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture],
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--sanitize",
        action="store_true",
        help="build the host kernels with ASan and UBSan; libasan must be preloaded",
    )
    parser.addoption("--extension", help="another build of the baseline CPU kernels to test")


def pytest_configure(config):
    if library := config.option.extension:
        extension.path = {"baseline": library}.get


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk the tens of thousands of tests.
    gc.set_threshold(20_000)  # Tracing makes so many objects that collections took a twelfth.


@pytest.fixture(scope="session")
def host_launcher(request):
    return host.HostLauncher(
        request.config.cache.mkdir("host-kernels"), request.config.option.sanitize
    )


@pytest.fixture
def target(request, monkeypatch, host_launcher):
    """A library and a device, with one of its routes forced. See selection.py for which.

    On the host, each generated composite or backward pass costs a build for each dtype, size and
    layout. For the SIMD kernels it costs a trace. So they run by parts on both, unless the module
    sets `GENERATES`.
    """
    is_patched = "monkeypatch" in inspect.signature(request.function).parameters
    with targets.activated(request.param, monkeypatch, host_launcher, is_patched) as active:
        is_costly = active.device == "host" or active.is_simd
        if is_costly and not getattr(request.module, "GENERATES", False):
            active.run_by_parts(monkeypatch)
        yield active


@pytest.fixture
def impatient_kernels(monkeypatch, tmp_path):
    """No known input needs all the rounds of a QR iteration, so these host kernels allow none."""
    headers = shutil.copytree(host.HEADERS, tmp_path / "kernels")
    for header in (headers / "eig" / "schur.hpp", headers / "spectral/deflation.hpp"):
        header.write_text(header.read_text().replace("most_sweeps = 30", "most_sweeps = 0"))
    monkeypatch.setattr(host, "HEADERS", headers)
