"""Compiled kernels are kept on disk, and a cache in any state gives the right kernel."""

import errno
import hashlib
import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from xla_linalg_backends.cuda import compiler, disk_cache
from xla_linalg_backends.cuda.source import Source

from ..support.devices import first_choice, square_call
from ..support.processes import ENVIRONMENT, ROOT


def storing(number):
    """The cache does not care what a kernel does, and this one compiles soonest."""
    return Source("store", f'extern "C" __global__ void ENTRY_NAME(int* x) {{ *x = {number}; }}')


@pytest.fixture(scope="module")
def source():
    return storing(2)


@pytest.fixture
def compilations():
    with mock.patch.object(compiler, "compile_afresh", wraps=compiler.compile_afresh) as spy:
        yield spy


@pytest.fixture
def run_clients(source, cache_directory):
    def run(processes=1, threads=1, largest_file=None):
        request = json.dumps([source.entry, source.body, threads])
        clients = [
            subprocess.Popen(
                [sys.executable, "-B", "-m", "tests.kernels.cache_client", request],
                cwd=ROOT,
                env={**ENVIRONMENT, "XDG_CACHE_HOME": str(cache_directory.parent)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            for _ in range(processes)
        ]
        for client in clients:
            assert client.stdout.readline() == b"ready\n"
            if largest_file:
                resource.prlimit(client.pid, resource.RLIMIT_FSIZE, (largest_file, largest_file))
        with ThreadPoolExecutor(processes) as pool:
            outputs = list(pool.map(lambda client: client.communicate()[0], clients))
        assert [client.returncode for client in clients] == [0] * processes
        return list(map(json.loads, outputs))

    return run


def digest(code):
    return hashlib.sha256(code).hexdigest()


def test_a_second_process_does_not_compile(run_clients):
    (first,), (second,) = run_clients(), run_clients()
    assert (first["compiled"], second["compiled"]) == (True, False)
    assert first["digests"] == second["digests"]


@pytest.mark.slow
def test_threads_and_processes_share_an_empty_cache(
    run_clients, source, cache_directory, compilations
):
    reports = run_clients(processes=2, threads=8)
    stored = compiler.cubin(source, 90)
    assert not compilations.called
    assert [report["digests"] for report in reports] == [[digest(stored)] * 8] * 2
    assert len(list(cache_directory.iterdir())) == 1


def test_a_reader_never_sees_a_file_half_written():
    versions = [bytes([number]) * 2**20 for number in range(4)]
    disk_cache.write("key", versions[0])

    def write_and_read(turn):
        disk_cache.write("key", versions[turn % 4])
        return disk_cache.read("key") in versions

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(write_and_read, range(200)))


def test_the_key_has_the_source_and_the_architecture(source, compilations):
    requests = [(source, 90), (source, 80), (storing(3), 90)]
    codes = [compiler.cubin(*request) for request in requests]
    assert len(set(codes)) == 3
    assert [compiler.cubin(*request) for request in requests] == codes
    assert compilations.call_count == 3


@pytest.mark.parametrize(
    "header",
    [
        "scalar/arithmetic.hpp",
        "platform/cuda.hpp",
        first_choice(square_call("det", "float32", 2, 3)).header,
    ],
)
def test_the_key_has_the_headers(source, headers, compilations, header):
    def compilations_after_a_restart():
        compiler._toolchain_digest.cache_clear()
        compiler.cubin(source, 90)
        return compilations.call_count

    assert [compilations_after_a_restart(), compilations_after_a_restart()] == [1, 1]
    with (headers / header).open("a") as file:
        file.write("// edited\n")
    assert compilations_after_a_restart() == 2


@pytest.mark.slow
def test_the_key_has_the_options_and_the_compiler(source, compilations, monkeypatch):
    compiler.cubin(source, 90)
    monkeypatch.setattr(compiler, "_OPTIONS", (*compiler._OPTIONS, "--restrict"))
    compiler._toolchain_digest.cache_clear()
    compiler.cubin(source, 90)
    monkeypatch.setattr(compiler, "version", lambda: (99, 0))
    compiler._toolchain_digest.cache_clear()
    compiler.cubin(source, 90)
    assert compilations.call_count == 3


DAMAGE = {
    "empty": lambda stored: b"",
    "cut_in_the_checksum": lambda stored: stored[:10],
    "one_byte_short": lambda stored: stored[:-1],
    "one_bit_flipped": lambda stored: stored[:500] + bytes([stored[500] ^ 1]) + stored[501:],
    "zeroed": lambda stored: bytes(len(stored)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_replaced(source, cache_directory, compilations, damage):
    code = compiler.cubin(source, 90)
    (file,) = cache_directory.iterdir()
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [compiler.cubin(source, 90), compiler.cubin(source, 90)] == [code, code]
    assert compilations.call_count == 2


def test_the_least_recently_used_files_make_room(cache_directory, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 3500)
    code, keys = bytes(1000), [digest(bytes([k])) for k in range(4)]
    for key in keys[:3]:
        disk_cache.write(key, code)
    older = ["notes.txt", f"{keys[0]}.draft_of_a_killed_process"]
    for name in older:
        (cache_directory / name).write_bytes(code)
    for seconds, name in enumerate([*older, *keys[:3]]):
        os.utime(cache_directory / name, (seconds, seconds))
    assert disk_cache.read(keys[0]) == code
    disk_cache.write(keys[3], code)
    assert {path.name for path in cache_directory.iterdir()} == {"notes.txt", *keys} - {keys[1]}


# Permissions do not stop root, so these put something in the way instead.


def test_a_read_only_cache_still_serves_what_it_has(source, compilations, monkeypatch):
    code = compiler.cubin(source, 90)
    refuse = mock.Mock(side_effect=OSError(errno.EROFS, "Read-only file system"))
    for name in ("os.utime", "pathlib.Path.write_bytes", "pathlib.Path.unlink"):
        monkeypatch.setattr(name, refuse)
    assert (compiler.cubin(source, 90), compilations.call_count) == (code, 1)
    assert compiler.cubin(source, 80).startswith(b"\x7fELF")


def test_a_cache_directory_that_cannot_be_made(source, cache_directory, compilations):
    cache_directory.parent.write_text("a file")
    first, second = compiler.cubin(source, 90), compiler.cubin(source, 90)
    assert first.startswith(b"\x7fELF")
    assert (second, compilations.call_count) == (first, 2)


def test_a_file_that_cannot_be_replaced(source, cache_directory):
    code = compiler.cubin(source, 90)
    (file,) = cache_directory.iterdir()
    file.unlink()
    file.mkdir()
    assert compiler.cubin(source, 90) == code
    assert list(cache_directory.iterdir()) == [file]


def test_a_write_that_runs_out_of_room_leaves_nothing(run_clients, source, cache_directory):
    (report,) = run_clients(largest_file=100)
    assert list(cache_directory.iterdir()) == []
    assert report["digests"] == [digest(compiler.cubin(source, 90))]
