"""LU with partial pivoting, and the solutions, inverses and determinants that come from it."""
