"""The adapter for NumPy."""

from .backend import NumpyBackend

BACKEND = NumpyBackend()
