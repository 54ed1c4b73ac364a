"""The adapter for JAX."""

from .backend import JaxBackend

BACKEND = JaxBackend()
