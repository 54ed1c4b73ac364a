"""The operations, by family. Each is declared with its shape rule, decomposition and derivative."""

import pkgutil
from importlib import import_module


def declare_all() -> None:
    """Import every family, which completes `operation.DECLARED`."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        import_module(module.name)
