// The kernels in double precision. The real and complex ones share much, which is compiled once.
#include "driver.hpp"

DEFINE_ENTRY(run_float64, Pack<double>)
DEFINE_ENTRY(run_complex128, Complex<Pack<double>>)
