// What the headers of kernels/ expect of a platform. Every source file gets it first.
#pragma once

#define INLINE inline __attribute__((always_inline))
// A function that is compiled once, with all that it calls inside it.
#define ROUTINE __attribute__((noinline, flatten))

namespace xla_linalg {

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }

}  // namespace xla_linalg
