// What the headers of kernels/ expect of a platform. Every source file gets it first.
#pragma once

#ifdef QUICK_BUILD  // Forced inlining would take most of the time of the tests' own builds.
#define INLINE inline
#define ROUTINE __attribute__((noinline))
#else
#define INLINE inline __attribute__((always_inline))
// A function that is compiled once, with all that it calls inside it.
#define ROUTINE __attribute__((noinline, flatten))
#endif
// One that runs only once in a call, and so is not worth the time to compile a copy for each
// caller.
#define SETUP __attribute__((noinline))

#ifdef _WIN32
#define EXPORTED extern "C" __declspec(dllexport)
#else
#define EXPORTED extern "C" __attribute__((visibility("default")))
#endif

// Packs take their numbers apart, and Python's tables hold addresses. Any other machine gets the
// install without the extension.
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void*) == 8);

namespace xla_linalg {

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }
INLINE int lowest_one(unsigned bits) { return __builtin_ffs(bits) - 1; }

// For the rare lanes that take the scalar functions of kernels/fused/, and for long systems.
INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
INLINE float fabs(float x) { return __builtin_fabsf(x); }
INLINE double fabs(double x) { return __builtin_fabs(x); }
INLINE float reciprocal(float x) { return 1 / x; }
INLINE double reciprocal(double x) { return 1 / x; }
INLINE float ldexp(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
INLINE double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
INLINE unsigned long long opaque(unsigned long long value) { return value; }
INLINE int high_bits(float x) { return __builtin_bit_cast(int, x); }
INLINE int high_bits(double x) { return __builtin_bit_cast(long long, x) >> 32; }
INLINE void set_high_bits(float& x, int bits) { x = __builtin_bit_cast(float, bits); }
INLINE void set_high_bits(double& x, int bits) {
  x = __builtin_bit_cast(double, static_cast<unsigned long long>(bits) << 32);
}

// Only groups of one thread run here. They have the whole of their warp and block.
namespace warp {
INLINE int lane() { return 0; }
INLINE unsigned ballot(bool vote) { return vote; }
INLINE void sync() {}
template <int Width, class Word>
Word shuffle(Word value, int source);
template <int Width>
int maximum(int value);
template <class Word, class Chunk>
Chunk read_shared(const Chunk* chunks, int k);
}  // namespace warp

namespace block {
constexpr int most_warps = 1;
INLINE int thread() { return 0; }
INLINE int warps() { return 1; }
INLINE bool any(bool vote) { return vote; }
INLINE void sync() {}
}  // namespace block

}  // namespace xla_linalg
