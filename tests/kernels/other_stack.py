"""A sample of every kernel, written out where the tests run and compiled on another CUDA stack.

That stack has only xla_linalg and a cuda extra, so `compile` imports nothing of the tests.
"""

import json
import sys
from pathlib import Path

from xla_linalg_backends.cuda import compiler
from xla_linalg_backends.cuda.availability import _OLDEST_ARCHITECTURE
from xla_linalg_backends.cuda.source import Source


def write(path):
    from xla_linalg_backends.cuda import registry

    from ..support.devices import CARDS
    from .samples import grid_sources, sources_of

    product = grid_sources("float32", CARDS["V100"])["xla_linalg_grid_product_float32"]
    sources = [product, *(sources_of(spec)[-1] for spec in registry.KERNELS)]
    # Its option for ptxas is tried too.
    path.write_text(json.dumps([*sources, sources[1]._replace(low_optimisation=True)]))


def compile_all(path, stack):
    supported = [number for number in compiler.architectures() if number >= _OLDEST_ARCHITECTURE]
    # Only platform/cuda.hpp tells architectures apart, so each stack takes its own end of them.
    architecture = {"oldest": min, "newest": max}[stack](supported)
    sources = [Source(*fields) for fields in json.loads(path.read_text())]
    if stack == "newest":  # The tests compile every kernel on this stack, for sm_90.
        sources = sources[::4]
    for source in sources:
        code = compiler.compile_afresh(source, architecture)
        assert f".text.{source.entry}\0".encode() in code
    print(f"NVRTC {compiler.version()} compiled {len(sources)} kernels for sm_{architecture}.")


if __name__ == "__main__":
    {"write": write, "compile": compile_all}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
