"""Tells the user's code from that of libraries."""

import os
import sys
from types import FrameType

from .graph import names

# Their code reads nothing of the user's but what it is passed.
_LIBRARIES = names(
    "array_api_compat cupy cupy_backends cupyx jax numpy scipy torch xla_linalg xla_linalg_backends"
)
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# These read the attributes of the user's objects, as the user's own code does.
FOLLOWED = ("torch.nn.modules.", "torch.nn.utils.", "torch.distributions.")


def _in_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None)  # A user's may have the same name.
    return file is None or not file.endswith(".py") or file.startswith(_STANDARD_LIBRARY)


def is_library(module: object) -> bool:
    return _in_library(module) and not str(module).startswith(FOLLOWED)


def is_users(frame: FrameType) -> bool:
    return not _in_library(frame.f_globals.get("__name__"))


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("xla_linalg.", "xla_linalg_backends."))
