"""One kernel of every family, written out where the tests run and compiled on another CUDA stack.

That stack has only xla_linalg and a cuda extra, so `compile` imports nothing of the tests.
"""

import json
import re
import sys
from pathlib import Path

from xla_linalg_backends.cuda import compiler
from xla_linalg_backends.cuda.availability import _OLDEST_ARCHITECTURE
from xla_linalg_backends.cuda.source import Source


def write(path):
    from .spread import SPREAD

    by_family = {}
    for source in (launch.source for call in SPREAD for launch in call.launches()):
        by_family.setdefault(re.search(r"entries/(\w+)", source.body)[1], []).append(source)
    assert set(by_family) == {
        header.stem for header in compiler.HEADERS.glob("launch/entries/*.hpp")
    }
    samples = [min(sources, key=_order) for sources in by_family.values()]
    # Its option for ptxas is tried too.
    path.write_text(json.dumps([*samples, samples[0]._replace(low_optimisation=True)]))


def _order(source):
    """The smallest compile the soonest. Those of order 1 would leave out most of the code."""
    found = re.search(r"int n = (\d+)", source.body)
    return abs(int(found[1]) - 3) if found else 0


def compile_all(path):
    supported = [number for number in compiler.architectures() if number >= _OLDEST_ARCHITECTURE]
    architectures = [min(supported), max(supported)]
    sources = [Source(*fields) for fields in json.loads(path.read_text())]
    for turn, source in enumerate(sources):
        code = compiler.compile_afresh(source, architectures[turn % 2])
        assert f".text.{source.entry}\0".encode() in code
    print(f"NVRTC {compiler.version()} compiled {len(sources)} kernels for {architectures}.")


if __name__ == "__main__":
    {"write": write, "compile": compile_all}[sys.argv[1]](Path(sys.argv[2]))
