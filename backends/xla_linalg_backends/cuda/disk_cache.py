"""Compiled kernels on disk, shared by threads and processes. It may be deleted at any time."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 2**30
_CHECKSUM_BYTES = 32
_OUR_FILES = "[0-9a-f]" * 64 + "*"  # A key is a SHA-256 digest, and a draft's name starts with it.


def directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "xla_linalg"


def read(key: str) -> bytes | None:
    try:
        stored = (directory() / key).read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(directory() / key)  # Many file systems keep no time of access.
    # The driver takes no length with a cubin, and would read past the end of a truncated one.
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == checksum else None


def write(key: str, code: bytes) -> None:
    """Publish by an atomic rename. A cache that cannot be written costs only time."""
    draft = directory() / f"{key}.{uuid.uuid4().hex}"
    with suppress(OSError):
        directory().mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(directory() / key)
        finally:
            draft.unlink(missing_ok=True)
        _evict()


def _evict() -> None:
    """Delete the least recently used files beyond `MOST_BYTES`. Other processes may do so too."""
    files = []
    for path in directory().glob(_OUR_FILES):
        with suppress(OSError):
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > MOST_BYTES:
            with suppress(OSError):
                path.unlink()
