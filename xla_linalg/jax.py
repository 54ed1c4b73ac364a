"""The Array API namespace for JAX, with our `linalg`."""

import typing as _typing

from xla_linalg_backends.jax import foreign as _foreign

from ._namespace import populate as _populate

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any: ...


_populate(__name__, "jax.numpy")
_foreign.register()  # A program that was compiled in another process can then be loaded.
