"""Turns a function of arrays into a few kernels: trace, differentiate, lower and partition."""
