"""The "torch" target."""

from types import ModuleType

from .._target import Target
from . import _cholesky, _ldl, _lu, _products, _qr, _spectra  # noqa: F401  They fill the table.
from ._table import TARGET


def target(module: ModuleType) -> Target:
    return TARGET
