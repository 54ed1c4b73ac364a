"""The pseudo-inverse, the rank and least squares, which all cut off small singular values."""
