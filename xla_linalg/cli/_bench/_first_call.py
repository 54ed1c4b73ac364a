"""Run as a fresh process, prints the seconds that the first `inv` takes."""

import sys

from ... import namespace
from .._libraries import KINDS
from .._timing import seconds_of
from ._inputs import general

_BATCH = 1000


def _seconds(name: str, device: str, dtype: str, n: str) -> float:
    library = KINDS[name](device)
    x = library.put(*general(_BATCH, int(n), dtype))
    library.blocking(library.copier(x), x)()  # The library's own start-up is not ours.
    return seconds_of(library.blocking(namespace(x).linalg.inv, x))


if __name__ == "__main__":
    print(_seconds(*sys.argv[1:]))
