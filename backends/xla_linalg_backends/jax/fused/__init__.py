"""`fuse` for JAX: the function is traced by JAX, and its jaxpr is translated into graphs."""
