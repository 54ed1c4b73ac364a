"""The Schur form, and the functions and equations that it makes triangular."""
