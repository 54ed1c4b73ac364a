// The Array API's elementwise functions of real packs, with its special cases. Each is right to a
// few units in the last place over the whole range. They are found by argument-dependent lookup.
#pragma once

#include "error_function.hpp"
#include "power.hpp"
#include "trigonometric.hpp"
