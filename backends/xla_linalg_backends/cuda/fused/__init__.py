"""Kernels that are generated from the graph of a fused function."""
