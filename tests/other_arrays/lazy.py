"""Makes a call on Dask arrays, for comparison with the same call on NumPy's."""

import dask
import dask.array as da
import numpy as np

from ..support.calls import outputs


def lazily(*chunks):
    """Return a method for `Call.on`. It splits the arrays, each by the next of these chunks."""

    def method(function, *args, **kwargs):
        split = [
            da.from_array(x, chunks[i % len(chunks)]) if hasattr(x, "shape") else x
            for i, x in enumerate(args)
        ]
        return function(*split, **kwargs)

    return method


def computed(result):
    """Compute all outputs together, and check that they are what Dask was told to expect."""
    promised = outputs(result)
    values = dask.compute(*promised)
    for lazy, y in zip(promised, values, strict=True):
        assert isinstance(lazy, da.Array)
        assert y.dtype == lazy.dtype
        assert all(np.isnan(a) or a == b for a, b in zip(lazy.shape, y.shape, strict=True))
    return values
