#pragma once

#include "python.hpp"

// Takes the DLPack capsules of U and V^H, or that of the eigenvectors and null. It leaves alone the
// vectors of a matrix with more entries than given. Returns false, and does nothing, unless they
// are on the CPU and in single or double precision. With `is_v` the second has V, and must be real.
bool turn_vectors(PyObject* first, PyObject* second, Index most_entries, bool is_v = false);
