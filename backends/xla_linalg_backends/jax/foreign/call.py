"""One custom call: its buffers, and its record, which native/record.hpp reads."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import jax

from ...core.types import Array, Shape
from .handlers import version

Token: TypeAlias = str | int | bytes


@dataclass(frozen=True)
class Address:
    """It stands for an array and for its pointer, until XLA has given the call its buffers."""

    buffer: int  # The results are numbered after the operands.
    offset: int = 0

    def __add__(self, offset: int) -> "Address":
        return Address(self.buffer, self.offset + offset)


Word: TypeAlias = Address | int


class CustomCall:
    def __init__(self, arrays: Sequence[Array], dtypes: Iterable[str]) -> None:
        """The arrays are in C order, as all of XLA's operands are by default."""
        self._arrays, self._results = arrays, list[jax.ShapeDtypeStruct]()
        self.operands = [*map(Address, range(len(arrays)))]
        self._aliases: dict[int, int] = {}
        for x, dtype in zip(arrays, dtypes, strict=True):
            if (given := jax.typeof(x).dtype.name) != dtype:
                raise TypeError(
                    f"xla_linalg: a kernel needs {dtype}, but JAX gave {given}. Set jax_enable_x64."
                )

    def new(self, shape: Shape, dtype: str) -> Address:
        """Add a result. One that nothing reads is scratch memory, which XLA then reuses."""
        self._results.append(jax.ShapeDtypeStruct(shape, dtype))
        return Address(len(self._arrays) + len(self._results) - 1)

    def overwriting(self, operand: Address) -> Address:
        """Add a result that starts as an operand. XLA copies that only if others still need it."""
        x = self._arrays[operand.buffer]
        self._aliases[operand.buffer] = len(self._results)
        return self.new(x.shape, x.dtype.name)

    def emit(self, target: str, tokens: Iterable[Token]) -> Mapping[Address, Array]:
        """Return the results. The record is in ASCII, which any of XLA's formats can hold."""
        record = "".join(f"{x.hex() if isinstance(x, bytes) else x} " for x in tokens)
        results = jax.ffi.ffi_call(target, self._results, input_output_aliases=self._aliases)(
            *self._arrays, record=record, digest=digest(record.encode()), version=version()
        )
        return {Address(k): y for k, y in enumerate(results, len(self._arrays))}


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def word_tokens(words: Sequence[Word]) -> list[Token]:
    tokens: list[Token] = [len(words)]
    for x in words:
        tokens += (x.buffer, x.offset) if isinstance(x, Address) else (-1, _signed(x))
    return tokens


def _signed(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63
