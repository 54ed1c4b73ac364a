"""Checks a WAV file's header. SciPy trusts it, and then fails in ways that name no cause."""

import struct

_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
_UNKNOWN_SIZE = 0x7FFFF000  # A writer that cannot go back to the header puts this much or more.
_SAMPLE_BYTES = {1: range(1, 9), 3: (4, 8)}  # by the tags for integers and for floats
_EXTENSIBLE = 0xFFFE  # The tag that counts comes later.


def check_header(content: bytes) -> None:
    """Raise a `ValueError` that says what is wrong."""
    if len(content) < 12:
        raise ValueError("its header is cut short.")
    order = _BYTE_ORDERS.get(content[:4])
    if order is None or content[8:12] != b"WAVE":
        raise ValueError(f"its header is of another format, and starts with {content[:12]!r}.")
    end, start = 8 + struct.unpack_from(f"{order}I", content, 4)[0], 12
    while start < end:
        if start + 8 > len(content):
            raise ValueError("its header is cut short.")
        name, size = struct.unpack_from(f"{order}4sI", content, start)
        start += 8
        present = len(content) - start
        if name == b"data":
            if present < size < _UNKNOWN_SIZE:
                raise ValueError(f"it is cut short, with {present} of its {size} bytes of samples.")
            return
        if present < size:
            raise ValueError("its header is cut short.")
        if name == b"fmt ":
            _check_format(content[start : start + size], order)
        start += size + size % 2
    raise ValueError("its header lists no samples.")


def _check_format(chunk: bytes, order: str) -> None:
    if len(chunk) < 16:
        raise ValueError("its header is cut short.")
    tag, channels, rate, _, frame_bytes, bits = struct.unpack_from(f"{order}HHIIHH", chunk)
    if tag == _EXTENSIBLE and len(chunk) >= 28:
        (tag,) = struct.unpack_from(f"{order}I", chunk, 24)
    if tag not in _SAMPLE_BYTES:
        raise ValueError(f"its encoding, {tag:#06x}, is neither PCM nor floating point.")
    if channels == 0 or not 0 < rate < 2**30:
        raise ValueError(f"its header gives {channels} channels at {rate} Hz.")
    width, left_over = divmod(frame_bytes, channels)
    # A sample may be padded, but SciPy reads one of 8 bits as a single byte.
    fits = 0 < bits <= 8 * width and (bits > 8 or width == 1)
    if left_over or width not in _SAMPLE_BYTES[tag] or not fits:
        raise ValueError(
            f"its header gives {frame_bytes} bytes for {channels} samples of {bits} bits."
        )
