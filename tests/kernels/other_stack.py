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

    from .samples import SMALL, launches_of, samples

    sources = [
        launches_of(spec, samples(spec, SMALL, thorough=False)[0].launches())[0].source
        for spec in registry.KERNELS
    ]
    # Its option for ptxas is tried too.
    path.write_text(json.dumps([*sources, sources[0]._replace(low_optimisation=True)]))


def compile_all(path):
    supported = [number for number in compiler.architectures() if number >= _OLDEST_ARCHITECTURE]
    architectures = [min(supported), max(supported)]
    sources = [Source(*fields) for fields in json.loads(path.read_text())]
    for index, source in enumerate(sources):
        code = compiler.compile_afresh(source, architectures[index % 2])
        assert f".text.{source.entry}\0".encode() in code
    print(f"NVRTC {compiler.version()} compiled {len(sources)} kernels for {architectures}.")


if __name__ == "__main__":
    {"write": write, "compile": compile_all}[sys.argv[1]](Path(sys.argv[2]))
