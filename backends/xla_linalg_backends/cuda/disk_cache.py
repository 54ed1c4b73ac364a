"""Compiled kernels on disk, shared by threads and processes. It may be deleted at any time."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = 32


def directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "xla_linalg"


def read(key: str) -> bytes | None:
    try:
        stored = (directory() / key).read_bytes()
    except OSError:
        return None
    # The driver takes no length with a cubin, and would read past the end of a truncated one.
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == checksum else None


def write(key: str, code: bytes) -> None:
    """Publish by an atomic rename. A cache that cannot be written costs only time."""
    with suppress(OSError):
        directory().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory()) as staging:
            draft = Path(staging) / key
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(directory() / key)
