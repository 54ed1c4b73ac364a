// Tells Python which of the libraries it may load. Part of the baseline.

#include "processor.hpp"

#ifdef __x86_64__
EXPORTED int supports_avx2() { return xla_linalg::has_avx2(); }
EXPORTED int supports_avx512() { return xla_linalg::has_avx512(); }
#endif

EXPORTED int supports_baseline() { return true; }
