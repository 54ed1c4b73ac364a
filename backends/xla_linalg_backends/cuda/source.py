"""The few lines of C++ that instantiate a kernel from the headers."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .tuning import Kernel

HEADERS = Path(__file__).parent.parent / "kernels"

_TYPES = {
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


class Access(NamedTuple):
    """`Access` of batch.hpp."""

    order: str
    conjugated: bool


class Source(NamedTuple):
    entry: str  # the name of its one function, which profilers show
    body: str

    def text(self, platform: str) -> str:
        return f'#define ENTRY_NAME {self.entry}\n#include "{platform}/platform.hpp"\n{self.body}'


def instantiate(kernel: Kernel, dtype: str, batch_rank: int, accesses: Sequence[Access]) -> Source:
    header = re.sub("(?<=.)([A-Z])", r"_\1", kernel.name).lower()
    constants = {"lanes": kernel.lanes, "rounds": kernel.rounds, "batch_rank": batch_rank}
    constants |= kernel.constants
    lines = [
        f'#include "entries/{header}.hpp"',
        "namespace xla_linalg {",
        "struct Config {",
        f"  using T = {_TYPES[dtype]};",
        *(f"  static constexpr int {name} = {value:d};" for name, value in constants.items()),
        *(
            f"  using {operand} = Access<Order::{order}, {conjugated:d}>;"
            for operand, (order, conjugated) in zip("AB", accesses, strict=False)
        ),
        "};",
        "}",
        f"using Instance = xla_linalg::{kernel.name}<xla_linalg::Config>;",
        "DEFINE_ENTRY(Instance)",
    ]
    return Source(f"xla_linalg_{header}_{dtype}_{constants['n']}", "\n".join(lines) + "\n")
