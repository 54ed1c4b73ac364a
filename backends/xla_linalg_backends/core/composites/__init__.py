"""Operations that are written in terms of primitives and elementwise functions."""
