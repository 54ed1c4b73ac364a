#include "driver.hpp"

DEFINE_ENTRY(run_complex64, Complex<Pack<float>>)
