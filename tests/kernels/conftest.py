import shutil

import pytest

from xla_linalg_backends.cuda import compiler, disk_cache


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Start each test with an empty disk cache, away from the user's own."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    compiler._toolchain_digest.cache_clear()
    yield disk_cache.directory()
    compiler._toolchain_digest.cache_clear()


@pytest.fixture
def headers(tmp_path, monkeypatch):
    """Compile from a copy of the headers, which a test may edit."""
    copy = shutil.copytree(compiler.HEADERS, tmp_path / "headers")
    monkeypatch.setattr(compiler, "HEADERS", copy)
    return copy


@pytest.fixture
def local_memory_forbidden(monkeypatch):
    flags = ["--warn-on-local-memory-usage", "--warn-on-spills", "--warning-as-error"]
    options = *compiler._OPTIONS, *(f"--ptxas-options={flag}" for flag in flags)
    monkeypatch.setattr(compiler, "_OPTIONS", options)
