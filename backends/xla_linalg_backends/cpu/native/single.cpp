// The kernels in single precision. The real and complex ones share much, which is compiled once.
#include "driver.hpp"

DEFINE_ENTRY(run_float32, Pack<float>)
DEFINE_ENTRY(run_complex64, Complex<Pack<float>>)
