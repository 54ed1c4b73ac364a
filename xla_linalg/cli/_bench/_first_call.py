"""Run as a fresh process, prints the seconds that the first `inv` takes."""

import sys
from time import perf_counter

from ... import namespace
from .._libraries import KINDS
from ._inputs import general

_BATCH = 1000


def _seconds(name: str, device: str, dtype: str, n: str) -> float:
    library = KINDS[name](device)
    x = library.put(*general(_BATCH, int(n), dtype))
    library.blocking(library.copier(x), x)()  # The library's own start-up is not ours.
    call = library.blocking(namespace(x).linalg.inv, x)
    start = perf_counter()
    call()
    return perf_counter() - start


if __name__ == "__main__":
    print(_seconds(*sys.argv[1:]))
