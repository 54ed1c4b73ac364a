// What the headers of kernels/ expect of a platform. Every source file gets it first.
#pragma once

#ifdef __OPTIMIZE__
#define INLINE inline __attribute__((always_inline))
#else  // Inlining would only slow down the tests' own builds.
#define INLINE inline
#endif
// A function that is compiled once, with all that it calls inside it.
#define ROUTINE __attribute__((noinline, flatten))

namespace xla_linalg {

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }

}  // namespace xla_linalg
