"""The few lines of C++ that instantiate a kernel from the headers."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .kernel import Kernel

HEADERS = Path(__file__).parent.parent / "kernels"

# From so many columns of complex128, less optimisation saves a quarter of the wait and spills less.
# On an H100, inv of 10000x32x32 then takes 739 us, and otherwise 818.
_HURRIED_FROM = 25

_TYPES = {
    "int32": "int",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


class Access(NamedTuple):
    """`Access` of batch.hpp."""

    dtype: str
    order: str
    conjugated: bool


class Source(NamedTuple):
    entry: str  # the name of its one function, which profilers show
    body: str
    hurried: bool = False  # ptxas optimises it less

    def text(self, platform: str) -> str:
        return f'#define ENTRY_NAME {self.entry}\n#include "platform/{platform}.hpp"\n{self.body}'


def instantiate(
    kernel: Kernel, batch_rank: int, accesses: Sequence[Access], outputs: int
) -> Source:
    header = re.sub("(?<=.)([A-Z])", r"_\1", kernel.name).lower()
    dtype = accesses[0].dtype
    constants = {"batch_rank": batch_rank, "inputs": len(accesses), "outputs": outputs}
    constants |= kernel.constants
    instance, includes = (
        f"xla_linalg::{kernel.name}<xla_linalg::Config>",
        [f"launch/entries/{header}"],
    )
    if kernel.scratch_bytes and not kernel.room_bytes:
        instance, includes = f"xla_linalg::WithScratch<{instance}>", [*includes, "launch/scratch"]
    lines = [
        *(f'#include "{name}.hpp"' for name in includes),
        "namespace xla_linalg {",
        "struct Config {",
        f"  using T = {_TYPES[dtype]};",
        *(f"  static constexpr int {name} = {value:d};" for name, value in constants.items()),
        *(
            f"  using {name} = Access<{_TYPES[x.dtype]}, Order::{x.order}, {x.conjugated:d}>;"
            for name, x in zip("ABC", accesses, strict=False)
        ),
        "};",
        "}",
        f"using Instance = {instance};",
        f"DEFINE_{'BLOCK' if kernel.warps else 'WARP'}_ENTRY(Instance)",
    ]
    hurried = dtype == "complex128" and constants.get("n", 0) >= _HURRIED_FROM
    size = f"_{constants['n']}" if "n" in constants else ""
    return Source(f"xla_linalg_{header}_{dtype}{size}", "\n".join(lines) + "\n", hurried)
