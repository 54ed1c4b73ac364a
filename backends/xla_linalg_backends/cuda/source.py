"""The few lines of C++ that instantiate a kernel from the headers."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .spec import MOST_WARPS, Config, KernelSpec

HEADERS = Path(__file__).parent.parent / "kernels"

TYPES = {
    "int32": "int",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


class Access(NamedTuple):
    """`Access` of launch/batch.hpp."""

    dtype: str
    order: str
    conjugated: bool


class Source(NamedTuple):
    entry: str  # the name of its one function, which profilers show
    body: str
    low_optimisation: bool = False

    def text(self, platform: str) -> str:
        return f'#define ENTRY_NAME {self.entry}\n#include "platform/{platform}.hpp"\n{self.body}'


def instantiate(spec: KernelSpec, config: Config, accesses: Sequence[Access]) -> Source:
    dtype, constants, assumes = accesses[0].dtype, config.constants, dict(config.assumes)
    entry = ["DEFINE_WARP_ENTRY(Instance)"]
    if config.warps:
        assumes["block::most_warps"] = MOST_WARPS
        bound = f"static_assert(sizeof(Instance::Shared) <= {spec.static_bytes});"
        entry = [bound, "DEFINE_BLOCK_ENTRY(Instance)"]
    lines = [
        f'#include "{spec.header}"',
        "namespace xla_linalg {",
        "struct Config {",
        f"  using T = {TYPES[dtype]};",
        *(f"  static constexpr int {name} = {value:d};" for name, value in constants.items()),
        *(
            f"  using {name} = Access<{TYPES[x.dtype]}, Order::{x.order}, {x.conjugated:d}>;"
            for name, x in zip("ABCD", accesses, strict=False)
        ),
        *(f"  static_assert({name} == {value});" for name, value in assumes.items()),
        "};",
        "}",
        f"using Instance = xla_linalg::{spec.name}<xla_linalg::Config>;",
        *entry,
    ]
    name = f"xla_linalg_{spec.stem}_{dtype}" + (f"_{constants['n']}" if "n" in constants else "")
    return Source(name, "\n".join(lines) + "\n", config.low_optimisation)
