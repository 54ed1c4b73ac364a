"""Eigenvalues and singular values, with their vectors."""
