"""Runs the installed tests of scikit-learn and SciPy under `accelerate`."""
