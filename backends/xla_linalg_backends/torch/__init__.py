"""The adapter for torch."""

from .backend import TorchBackend

BACKEND = TorchBackend()
