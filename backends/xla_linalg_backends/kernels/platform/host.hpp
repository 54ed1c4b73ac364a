// platform/cuda.hpp on a CPU, so that the kernels can be tested without a GPU.
#pragma once

#include "fibers.hpp"

#define ROUTINE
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
inline float exp(float x) { return __builtin_expf(x); }
inline double exp(double x) { return __builtin_exp(x); }
inline float sin(float x) { return __builtin_sinf(x); }
inline double sin(double x) { return __builtin_sin(x); }
inline float cos(float x) { return __builtin_cosf(x); }
inline double cos(double x) { return __builtin_cos(x); }
inline float ldexp(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
inline double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
inline float copysign(float x, float sign) { return __builtin_copysignf(x, sign); }
inline double copysign(double x, double sign) { return __builtin_copysign(x, sign); }
inline unsigned long long opaque(unsigned long long value) { return value; }
inline float read_one_of_four(const float* four, int k) { return four[k]; }
inline int max(int a, int b) { return a > b ? a : b; }
inline int min(int a, int b) { return a < b ? a : b; }
inline float max(float a, float b) { return a > b ? a : b; }
inline float min(float a, float b) { return a < b ? a : b; }
inline double max(double a, double b) { return a > b ? a : b; }
inline double min(double a, double b) { return a < b ? a : b; }

template <class Complex>
void subtract_double_complex(Complex& sum, Complex a, Complex b) {
  sum = {fma(a.im, b.im, fma(-a.re, b.re, sum.re)), fma(-a.im, b.re, fma(-a.re, b.im, sum.im))};
}

inline int high_bits(float x) { return __builtin_bit_cast(int, x); }
inline int high_bits(double x) { return __builtin_bit_cast(long long, x) >> 32; }
inline void set_high_bits(float& x, int bits) { x = __builtin_bit_cast(float, bits); }
inline void set_high_bits(double& x, int bits) {
  x = __builtin_bit_cast(double, static_cast<unsigned long long>(bits) << 32);
}
inline int lowest_one(unsigned bits) { return __builtin_ffs(bits) - 1; }

constexpr auto reciprocal = [](auto x) { return 1 / x; };
constexpr auto rough_reciprocal = reciprocal;
constexpr auto reciprocal_root = [](auto x) { return 1 / sqrt(x); };

namespace warp {

inline int lane() { return fibers::current % 32; }
inline unsigned opaque_lane() { return lane(); }
inline void sync() { fibers::wait_for(fibers::Wait::warp); }

// The values of all lanes. Two buffers alternate, since a lane may post its next value before
// the others have read its last.
template <class Word>
const Word* exchange(Word value) {
  static Word posted[2][32];
  static int buffer[32];
  Word* values = posted[buffer[lane()] ^= 1];
  values[lane()] = value;
  sync();
  return values;
}

inline unsigned ballot(bool vote) {
  const bool* votes = exchange(vote);
  unsigned bits = 0;
  for (int i = 0; i < 32; ++i) bits |= unsigned{votes[i]} << i;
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

template <class Word, class Chunk>
Chunk read_shared(const Chunk* chunks, int k) {
  return chunks[k];
}

template <bool Reused = false, class Chunk>
void start_copy(Chunk& to, const Chunk& from) {
  to = from;
}

inline void finish_copies() { sync(); }

template <int Width, class T>
void start_padded_copy(T* to, const T* from, int count) {
  const auto addresses =
      reinterpret_cast<unsigned long>(to) | reinterpret_cast<unsigned long>(from);
  if (addresses % (Width * sizeof(T)) != 0) __builtin_trap();  // A GPU would fault.
  for (int k = 0; k < Width; ++k) to[k] = k < count ? from[k] : T{};
}

inline void commit_copies() {}

template <int Pending>
void wait_for_copies() {}

// The float64 tensor cores round as a chain of fused multiply-adds does.
inline void multiply_add(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
  struct Operands {
    double a[4], b[2];
  };
  const Operands* lanes = exchange(Operands{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
  for (int slot = 0; slot < 4; ++slot) {
    const int g = lane() / 4, h = slot / 2, j = lane() % 4 * 2 + slot % 2;
    for (int k = 0; k < 8; ++k) {
      const int t = k % 4, q = k / 4;
      c[slot] = fma(lanes[4 * g + t].a[h + 2 * q], lanes[4 * j + t].b[q], c[slot]);
    }
  }
}

}  // namespace warp

namespace block {

constexpr int most_warps = fibers::most / 32;

inline int thread() { return fibers::current; }
inline int warps() { return fibers::warps; }
inline void sync() { fibers::wait_for(fibers::Wait::block); }

inline bool any(bool vote) {
  static bool found;
  found = false;
  sync();
  found |= vote;
  sync();
  const bool result = found;
  sync();
  return result;
}

}  // namespace block

inline void follow_last_launch() {}

inline void sync_blocks(int* counter, int total) {
  if (block::thread() == 0) ++*counter;
  fibers::wait_for(fibers::Wait::other_blocks);
  if (*counter < total) __builtin_trap();  // A GPU would hang.
}

template <class Kernel, class = void>
constexpr bool cooperates = false;

template <class Kernel>
constexpr bool cooperates<Kernel, decltype(void(Kernel::cooperates))> = Kernel::cooperates;

// Returns false if threads disagreed on their collective calls.
template <class Kernel, bool WholeBlock>
bool run_grid(const typename Kernel::Arguments& launched, int warps, char* memory, int shared_bytes,
              bool reversed) {
  static typename Kernel::Arguments arguments;
  static typename Kernel::Shared shared;
  static char* dynamic_shared;
  static long long task;
  arguments = launched;
  dynamic_shared = memory;
  const auto body = [] {
    if constexpr (WholeBlock) {
      Kernel::run(arguments, shared, dynamic_shared, task);
    } else {
      Kernel::run(arguments, shared, task);
    }
  };
  // Blocks that cooperate run in turn from one of their barriers to the next.
  static char saved[fibers::most_blocks][cooperates<Kernel> ? sizeof shared + (256 << 10) : 1];
  int together = 1;
  if constexpr (cooperates<Kernel>) together = arguments.parts;
  for (long long first = 0; first < arguments.tasks; first += together) {
    fibers::Wait agreed = fibers::Wait::other_blocks;
    for (int round = 0; agreed == fibers::Wait::other_blocks; ++round) {
      for (int turn = 0; turn < together; ++turn) {
        const int block = reversed ? together - 1 - turn : turn;
        const int own_fibers = together <= fibers::most_blocks ? block : 0;
        const auto each_memory = [&](auto visit) {
          char* copy = saved[own_fibers];
          visit(static_cast<void*>(&shared), copy, sizeof shared);
          visit(dynamic_shared, copy + sizeof shared * cooperates<Kernel>, shared_bytes);
        };
        // All ones is a NaN, which shows up any read of shared memory that nothing wrote.
        each_memory([&](void* own, char* copy, unsigned long bytes) {
          if (round == 0) __builtin_memset(own, 0xff, bytes);
          if (round > 0 && cooperates<Kernel>) __builtin_memcpy(own, copy, bytes);
        });
        task = first + block;
        const auto wait =
            fibers::run(body, WholeBlock ? warps : 1, reversed ^ (task & 1), own_fibers);
        if (wait == fibers::Wait::other_blocks && own_fibers != block) __builtin_trap();
        if (wait == fibers::Wait::disagreement || (turn > 0 && wait != agreed)) {
          return fibers::abandon(), false;
        }
        agreed = wait;
        if (cooperates<Kernel> && wait == fibers::Wait::other_blocks) {
          each_memory([](void* own, char* copy, int bytes) { __builtin_memcpy(copy, own, bytes); });
        }
      }
    }
  }
  return true;
}

}  // namespace xla_linalg

#define DEFINE_ENTRY(Kernel, whole_block)                                                     \
  extern "C" __attribute__((visibility("default"))) bool ENTRY_NAME(                          \
      const Kernel::Arguments* arguments, int warps, char* memory, int shared_bytes,          \
      bool reversed) {                                                                        \
    return xla_linalg::run_grid<Kernel, whole_block>(*arguments, warps, memory, shared_bytes, \
                                                     reversed);                               \
  }

#define DEFINE_WARP_ENTRY(Kernel) DEFINE_ENTRY(Kernel, false)
#define DEFINE_BLOCK_ENTRY(Kernel) DEFINE_ENTRY(Kernel, true)
