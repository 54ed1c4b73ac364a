#include "driver.hpp"

DEFINE_ENTRY(run_float32, Pack<float>)
