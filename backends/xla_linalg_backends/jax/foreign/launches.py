"""Runs a GPU's ordinary runner on addresses, and turns its launches into one custom call."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from ...core.types import Array, Shape
from ...cuda.device import Device
from ...cuda.launch_plan import Launch, Launcher, Start
from ...cuda.source import Source
from .call import Address, CustomCall, Token, Word, digest, word_tokens


class Gpu(NamedTuple):
    name: str  # It comes before those of the routes.
    device: Device
    cubins: Callable[[list[Launch]], Mapping[Source, bytes]]
    target: str  # of the custom call


class Recording(Launcher):
    """It stands in for a runner's `Launcher`, and for the memory and stream of its `Backend`."""

    def __init__(self, gpu: Gpu, custom: CustomCall) -> None:
        self._gpu, self._custom, self.name, self.device = gpu, custom, gpu.name, gpu.device
        self._launches: list[tuple[Launch, list[Word]]] = []

    def bind(self, launch: Launch) -> Start:
        return lambda stream, words: self._launches.append((launch, [*words]))

    def allocator(self, shape: Shape, dtype: str, device: str) -> Callable[[], Address]:
        return partial(self._custom.new, shape, dtype)

    def scratch_allocator(self, size: int, device: str) -> Callable[[], Address]:
        return self.allocator((size,), "uint8", device)

    @staticmethod
    def pointer(x: Address) -> Address:
        return x

    def stream_getter(self, device: str) -> Callable[[], int]:
        return int

    def emit(self) -> Mapping[Address, Array]:
        return self._custom.emit(self._gpu.target, self._tokens())

    def _tokens(self) -> Iterator[Token]:
        """native/cuda.hpp reads them. With its cubins, a program needs no compiler to run."""
        digests: dict[Source, str] = {}
        cubins = self._gpu.cubins([launch for launch, _ in self._launches])
        for launch, words in self._launches:
            # A kernel that is launched again has been loaded by then.
            cubin = b"" if launch.source in digests else cubins[launch.source]
            key = digests.setdefault(launch.source, digest(cubin))
            yield from (launch.source.entry, key, cubin, self.device.shared_bytes)
            yield from (launch.tasks, launch.warps, launch.shared_bytes, int(launch.cooperative))
            yield from word_tokens([*words, *launch.sizes])
