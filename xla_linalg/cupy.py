"""The Array API namespace for CuPy, with our `linalg`."""

import typing as _typing

from ._namespace import members as _members

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any: ...


globals().update(_members("cupy"))
