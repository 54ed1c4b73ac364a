"""Switches on the Array API support of SciPy and scikit-learn."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any

from ._sharing import Shared

_VARIABLE = "SCIPY_ARRAY_API"
_DISPATCH = "array_api_dispatch"


def scipy_array_api() -> AbstractContextManager[None]:
    reader = sys.modules.get("scipy._lib._array_api")
    if reader and not getattr(reader, _VARIABLE):
        raise RuntimeError(
            f"accelerate: it is too late to set {_VARIABLE}=1, which SciPy read as it was "
            "imported, and which scikit-learn needs too. Call accelerate before importing either, "
            "set the variable, or start the script with `xla-linalg run`."
        )
    return _variable_set()


@Shared
@contextmanager
def _variable_set() -> Iterator[None]:
    before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = "1"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_VARIABLE, None)
        else:
            os.environ[_VARIABLE] = before


@Shared
@contextmanager
def sklearn_dispatch() -> Iterator[None]:
    """Switch it on for every thread, which `set_config` cannot.

    Each thread has its own copy of the settings. While this lasts, a thread that reads them for
    the first time has its copy switched on, and noted so that it can be switched back.
    """
    config = import_module("sklearn._config")
    settings_of_this_thread = config._get_threadlocal_config
    switched: dict[int, tuple[dict[str, Any], bool]] = {}

    def switched_on() -> dict[str, Any]:
        settings: dict[str, Any] = settings_of_this_thread()
        if id(settings) not in switched:
            switched[id(settings)] = settings, settings[_DISPATCH]
            settings[_DISPATCH] = True
        return settings

    config._get_threadlocal_config = switched_on  # type: ignore[attr-defined]
    try:
        yield
    finally:
        config._get_threadlocal_config = settings_of_this_thread  # type: ignore[attr-defined]
        for settings, before in list(switched.values()):
            settings[_DISPATCH] = before
