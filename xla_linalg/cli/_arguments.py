"""Checks on what the user typed."""

import os
import re
from argparse import ArgumentTypeError
from pathlib import Path

_PLOT_FORMATS = (".png", ".svg", ".pdf")


class UsageError(Exception):
    """A request that cannot be met. It is shown without a traceback."""


def new_file(text: str) -> Path:
    """Refuse now, and not after the work, a path that cannot be written."""
    path = Path(text)
    if os.path.lexists(path):
        raise ArgumentTypeError(f"{path} already exists. Remove it, or choose another name.")
    if not path.parent.is_dir():
        raise ArgumentTypeError(f"there is no directory {path.parent}.")
    if not os.access(path.parent, os.W_OK):
        raise ArgumentTypeError(f"the directory {path.parent} is not writable.")
    return path


def new_plot(text: str) -> Path:
    if Path(text).suffix.lower() not in _PLOT_FORMATS:
        raise ArgumentTypeError(f"{text} must end in one of {', '.join(_PLOT_FORMATS)}.")
    return new_file(text)


def batch_and_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)x\2", text)
    if match is None:
        raise ArgumentTypeError(
            f"needs a batch of square matrices, such as 100000x4x4, but got {text}."
        )
    return int(match[1]), int(match[2])
