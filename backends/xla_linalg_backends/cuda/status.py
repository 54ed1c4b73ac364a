"""Turns the status of a call through cuda-bindings into an exception."""

from typing import Any


def checked(result: tuple[Any, ...]) -> Any:
    """Return the call's first result, if it has any."""
    status, *values = result
    if status:
        raise RuntimeError(f"xla_linalg: CUDA reported {status.name}.")
    return values[0] if values else None
