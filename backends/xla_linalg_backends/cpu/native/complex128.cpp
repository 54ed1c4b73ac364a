#include "driver.hpp"

DEFINE_ENTRY(run_complex128, Complex<Pack<double>>)
