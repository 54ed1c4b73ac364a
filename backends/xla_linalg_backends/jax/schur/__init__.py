"""The Schur form and the triangular routines in XLA's own operations, where no kernel runs."""
