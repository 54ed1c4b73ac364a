// cuda/platform.hpp on a CPU, so that the kernels can be tested without a GPU.
#pragma once

#include "fibers.hpp"

#define INLINE inline

namespace xla_linalg {

// Builtins instead of <cmath>, which would take longer to compile than a kernel does.
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float fabs(float x) { return __builtin_fabsf(x); }
inline double fabs(double x) { return __builtin_fabs(x); }
inline float sqrt(float x) { return __builtin_sqrtf(x); }
inline double sqrt(double x) { return __builtin_sqrt(x); }
inline float log(float x) { return __builtin_logf(x); }
inline double log(double x) { return __builtin_log(x); }
inline float ldexp(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
inline double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
inline int max(int a, int b) { return a > b ? a : b; }
inline int min(int a, int b) { return a < b ? a : b; }

inline int high_bits(float x) { return __builtin_bit_cast(int, x); }
inline int high_bits(double x) { return __builtin_bit_cast(long long, x) >> 32; }
inline void set_high_bits(float& x, int bits) { x = __builtin_bit_cast(float, bits); }
inline void set_high_bits(double& x, int bits) {
  x = __builtin_bit_cast(double, static_cast<unsigned long long>(bits) << 32);
}
inline int count_ones(unsigned bits) { return __builtin_popcount(bits); }
inline int lowest_one(unsigned bits) { return __builtin_ffs(bits) - 1; }

template <class Real>
Real reciprocal(Real x) {
  return 1 / x;
}

namespace warp {

inline int lane() { return Fibers::instance().current(); }
inline void sync() { Fibers::instance().yield(); }

// The values of all lanes. Two buffers take turns, since a lane may post its next value before
// the others have read its last.
template <class Word>
const Word* exchange(Word value) {
  static Word posted[2][Fibers::count];
  static int turn[Fibers::count];
  Word* values = posted[turn[lane()] ^= 1];
  values[lane()] = value;
  sync();
  return values;
}

inline unsigned ballot(bool vote) {
  const bool* votes = exchange(vote);
  unsigned bits = 0;
  for (int i = 0; i < Fibers::count; ++i) bits |= unsigned{votes[i]} << i;
  return bits;
}

template <int Width, class Word>
Word shuffle(Word value, int source) {
  return exchange(value)[lane() / Width * Width + (source & (Width - 1))];
}

template <int Width>
int maximum(int value) {
  const int* values = exchange(value) + lane() / Width * Width;
  for (int i = 0; i < Width; ++i) value = max(value, values[i]);
  return value;
}

template <class Chunk>
void start_copy(Chunk& to, const Chunk& from) {
  to = from;
}

inline void finish_copies() { sync(); }

}  // namespace warp

// Returns false if the lanes of a warp disagreed on their collective calls.
template <class Kernel>
bool run_grid(const typename Kernel::Arguments& launched, bool reversed) {
  static typename Kernel::Arguments arguments;
  static typename Kernel::Shared shared;
  static long long warp_index;
  arguments = launched;
  for (warp_index = 0; warp_index < arguments.warps; ++warp_index) {
    // All ones is a NaN, which shows up any read of shared memory that nothing wrote.
    __builtin_memset(&shared, 0xff, sizeof shared);
    const auto body = [] { Kernel::run(arguments, shared, warp_index); };
    if (!Fibers::instance().run(body, reversed)) return false;
  }
  return true;
}

}  // namespace xla_linalg

#define DEFINE_ENTRY(Kernel)                                         \
  extern "C" __attribute__((visibility("default"))) bool ENTRY_NAME( \
      const Kernel::Arguments* arguments, bool reversed) {           \
    return xla_linalg::run_grid<Kernel>(*arguments, reversed);       \
  }
