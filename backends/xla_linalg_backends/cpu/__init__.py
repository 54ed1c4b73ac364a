"""Our SIMD kernels, for NumPy arrays and torch CPU tensors."""
