"""The costs that do not grow with the batch."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from xla_linalg_backends.core.types import Array

from ... import linalg
from .._libraries import Library
from ._inputs import general

_FIRST_CALLS = (("complex64", 4), ("complex128", 8), ("complex128", 32))
_ROUNDS = 25
_CALLS_PER_ROUND = 200  # Too few to fill the launch queue, which would make the host wait.
_TIME_THE_IMPORT = """
import time, numpy, array_api_compat
start = time.perf_counter()
import xla_linalg
print(time.perf_counter() - start)
"""


def report(libraries: Iterable[Library]) -> Iterator[str]:
    added = median(_child_seconds("-c", _TIME_THE_IMPORT) for _ in range(5))
    yield f"import xla_linalg adds {added * 1e3:.0f} ms to NumPy and array-api-compat"
    for library in libraries:
        ours, copy = (seconds * 1e6 for seconds in host_seconds(library))
        yield f"{library.name} on {library.device_name()}"
        yield f"  warm inv: {ours:.1f} us of host time, {ours - copy:.1f} over a copy's {copy:.1f}"
        for dtype, n in _FIRST_CALLS:
            empty, filled = (seconds * 1e3 for seconds in first_call_seconds(library, dtype, n))
            yield (
                f"  first inv of {n}x{n} {dtype}: {empty:.0f} ms with an empty cache, "
                f"{filled:.0f} ms from the disk cache"
            )


def host_seconds(library: Library) -> tuple[float, float]:
    """Return the time that the host spends on one `inv` of a tiny batch, and on one copy."""
    x = library.put(*general(8, 4, "complex64"))
    synchronize = library.synchronizer()

    def one_round(function: Callable[[Array], Array]) -> float:
        synchronize()
        start = perf_counter()
        for _ in range(_CALLS_PER_ROUND):
            function(x)
        return (perf_counter() - start) / _CALLS_PER_ROUND

    rounds = [(one_round(linalg.inv), one_round(library.copier(x))) for _ in range(_ROUNDS)]
    ours, copy = map(median, zip(*rounds, strict=True))
    return ours, copy


def first_call_seconds(library: Library, dtype: str, n: int) -> tuple[float, float]:
    """Return a fresh process's first call with an empty kernel cache, and then another's."""
    command = ("-m", f"{__package__}._first_call", library.name, library.device, dtype, str(n))
    with TemporaryDirectory() as cache:
        empty, filled = (_child_seconds(*command, XDG_CACHE_HOME=cache) for _ in range(2))
    return empty, filled


def _child_seconds(*arguments: str, **environment: str) -> float:
    output = subprocess.check_output([sys.executable, *arguments], env=os.environ | environment)
    return float(output.splitlines()[-1])
