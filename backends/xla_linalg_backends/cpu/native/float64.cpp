#include "driver.hpp"

DEFINE_ENTRY(run_float64, Pack<double>)
