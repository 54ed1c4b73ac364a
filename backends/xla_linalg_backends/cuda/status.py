"""Turns the status of a call to the driver into an exception."""

from typing import Any

OUT_OF_MEMORY, COOPERATIVE_LAUNCH_TOO_LARGE = 2, 720


class DriverError(RuntimeError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def checked(result: tuple[Any, ...]) -> Any:
    """Return the first result of a call through cuda-bindings, if it has any."""
    status, *values = result
    if status:
        raise DriverError(f"xla_linalg: CUDA reported {status.name}.", status)
    return values[0] if values else None
