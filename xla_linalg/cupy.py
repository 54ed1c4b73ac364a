"""The Array API namespace for CuPy, with our `linalg`."""

import typing as _typing

from ._namespace import populate as _populate

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any: ...


_populate(__name__, "array_api_compat.cupy")
