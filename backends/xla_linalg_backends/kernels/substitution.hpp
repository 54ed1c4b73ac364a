// Triangular solves in which each thread has whole right-hand sides of its own.
#pragma once

#include "division.hpp"

namespace xla_linalg {

// What one triangle of a system is. cuda/kernel.py has the same numbers.
struct Sweep {
  static constexpr int none = 0, unit = 1, general = 2;
};

template <int Forward, int Backward, bool ConjugateBackward = false>
struct Sweeps {
  static constexpr int forward = Forward, backward = Backward;
  static constexpr bool conjugate_backward = ConjugateBackward;  // for L L^H's shared diagonal
};

using LuSweeps = Sweeps<Sweep::unit, Sweep::general>;

// Solves with the lower triangle of `factors`, then with the upper. It has `read_row(i, row)` and
// `divisor(i)`.
template <class Sweeps, class Factors, class T, int Columns, int N>
INLINE void substitute(const Factors& factors, T (&x)[Columns][N]) {
  if constexpr (Sweeps::forward != Sweep::none) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      T l[N];
      factors.read_row(i, l);
#pragma unroll
      for (int j = 0; j < i; ++j) {
#pragma unroll
        for (int c = 0; c < Columns; ++c) x[c][i] = subtract_product(x[c][i], l[j], x[c][j]);
      }
      if constexpr (Sweeps::forward == Sweep::general) {
        const auto pivot = factors.divisor(i);
#pragma unroll
        for (int c = 0; c < Columns; ++c) x[c][i] = pivot.divide(x[c][i]);
      }
    }
  }
  if constexpr (Sweeps::backward != Sweep::none) {
#pragma unroll
    for (int i = N - 1; i >= 0; --i) {
      T u[N];
      factors.read_row(i, u);
#pragma unroll
      for (int j = N - 1; j > i; --j) {
#pragma unroll
        for (int c = 0; c < Columns; ++c) x[c][i] = subtract_product(x[c][i], u[j], x[c][j]);
      }
      if constexpr (Sweeps::backward == Sweep::general) {
        const auto pivot = factors.divisor(i).conjugated_if(Sweeps::conjugate_backward);
#pragma unroll
        for (int c = 0; c < Columns; ++c) x[c][i] = pivot.divide(x[c][i]);
      }
    }
  }
}

// Before a read of shared memory in a long unrolled loop. Without it the compiler compares every
// load with every other, which takes seconds, and hoists them all out of a caller's loop.
INLINE void forget_memory() { asm volatile("" ::: "memory"); }

}  // namespace xla_linalg
