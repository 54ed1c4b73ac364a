"""Routes to our CUDA kernels. This package knows pointers, not torch or CuPy."""
