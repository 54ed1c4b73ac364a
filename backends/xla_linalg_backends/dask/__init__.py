"""The adapter for Dask. It builds graphs whose tasks run NumPy's or CuPy's backend on blocks."""

from .delegate import DaskDelegate

DELEGATE = DaskDelegate()
