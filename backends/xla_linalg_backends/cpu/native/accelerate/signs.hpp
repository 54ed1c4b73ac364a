#pragma once

#include "python.hpp"

// Takes the DLPack capsules of U and V^H, or that of the eigenvectors and null. It leaves alone
// any that are not on the CPU, or not in single or double precision.
void turn_vectors(PyObject* first, PyObject* second);
