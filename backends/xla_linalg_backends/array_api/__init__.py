"""The adapter for JAX and every other library that follows the Array API standard."""

from functools import cache

from .delegate import StandardDelegate

delegate_for = cache(StandardDelegate)
