"""Functions of a Hermitian matrix: V f(W) V^H, from its eigenvalues W and eigenvectors V."""
