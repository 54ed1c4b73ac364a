// Neighbouring elements that one instruction loads or stores.
#pragma once

namespace xla_linalg {

template <class T, int Width>
struct alignas(Width * sizeof(T)) Chunk {
  T at[Width];
};

template <class T>
constexpr int widest_chunk = 16 / sizeof(T);

// Before a read of shared memory in a long unrolled loop. Without it the compiler compares every
// load with every other, which takes seconds, and hoists them all out of a caller's loop.
INLINE void forget_memory() { asm volatile("" ::: "memory"); }

}  // namespace xla_linalg
