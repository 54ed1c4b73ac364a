"""The structures that an entry of the CPU extension takes, with names in place of pointers."""

from collections.abc import Sequence

from .call import Token, Word, word_tokens

POINTER_BYTES = 8


class Image:
    """The entry's first argument, and all that it points to. native/cpu.hpp links it."""

    def __init__(self, first: bytes) -> None:
        self._bytes, self._links = bytearray(first), list[Token]()

    def attach(self, place: int, part: bytes) -> int:
        """Append what the pointer at this place points to, and return where that starts."""
        self._bytes += bytes(-len(self._bytes) % POINTER_BYTES)
        start = len(self._bytes)
        self._bytes += part
        self._link(place, "part", start)
        return start

    def link_symbol(self, place: int, library: str, name: str) -> None:
        self._link(place, "symbol", library, name)

    def link_instruction(self, place: int, name: str, dtype: str) -> None:
        self._link(place, "instruction", name, dtype)

    def record(
        self, kind: str, library: str, entry: str, threads: int, words: Sequence[Word]
    ) -> list[Token]:
        """The call has at most so many threads, and fewer if the process does."""
        head = kind, library, entry, threads
        return [*head, *word_tokens(words), bytes(self._bytes), *self._links]

    def _link(self, place: int, *target: Token) -> None:
        # The address would differ in each process, and so would the key of JAX's compilation cache.
        self._bytes[place : place + POINTER_BYTES] = bytes(POINTER_BYTES)
        self._links += place, *target
