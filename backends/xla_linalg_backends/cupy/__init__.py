"""The adapter for CuPy."""

from .backend import CupyBackend

BACKEND = CupyBackend()
