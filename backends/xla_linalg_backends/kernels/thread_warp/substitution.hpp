// Triangular solves in which each thread has whole right-hand sides of its own.
#pragma once

#include "../scalar/chunk.hpp"
#include "../scalar/division.hpp"
#include "../scalar/size.hpp"

namespace xla_linalg {

// What one triangle of a system is. core/plan/call.py has the same numbers.
struct Sweep {
  static constexpr int none = 0, unit = 1, general = 2;
};

// A system is solved forward with a lower triangle, then backward with an upper one. Each comes
// from the matrix that holds the factors, or from its adjoint.
template <int Forward, int Backward, bool ForwardAdjoint = false, bool BackwardAdjoint = false>
struct Sweeps {
  static constexpr int forward = Forward, backward = Backward;
  static constexpr bool forward_adjoint = ForwardAdjoint, backward_adjoint = BackwardAdjoint;
  static constexpr bool conjugate_backward = Forward == Sweep::general;  // L L^H has one diagonal.
};

using LowerSweep = Sweeps<Sweep::general, Sweep::none>;
using LuSweeps = Sweeps<Sweep::unit, Sweep::general>;

// Solves with the lower triangle of `factors`, then with the upper. It has `read_row(i, row)` and
// `divisor(i)`. The sums are kept apart from x, which on a CPU is in memory.
template <class Sweeps, int Columns, class Factors, class T, int N, class Size = Exactly<N>>
INLINE void substitute(const Factors& factors, T (*x)[N], Size n = {}) {
  T sums[Columns];
  if constexpr (Sweeps::forward != Sweep::none) {
#pragma unroll
    for (int i = 0; i < n; ++i) {
      typename Size::template Row<T> l;
      factors.read_row(i, l);
#pragma unroll
      for (int c = 0; c < Columns; ++c) sums[c] = x[c][i];
#pragma unroll
      for (int j = 0; j < i; ++j) {
#pragma unroll
        for (int c = 0; c < Columns; ++c) sums[c] = subtract_product(sums[c], l[j], x[c][j]);
      }
      if constexpr (Sweeps::forward == Sweep::general) {
        const auto pivot = factors.divisor(i);
#pragma unroll
        for (int c = 0; c < Columns; ++c) sums[c] = pivot.divide(sums[c]);
      }
#pragma unroll
      for (int c = 0; c < Columns; ++c) x[c][i] = sums[c];
    }
  }
  if constexpr (Sweeps::backward != Sweep::none) {
#pragma unroll
    for (int i = n - 1; i >= 0; --i) {
      typename Size::template Row<T> u;
      factors.read_row(i, u);
#pragma unroll
      for (int c = 0; c < Columns; ++c) sums[c] = x[c][i];
#pragma unroll
      for (int j = n - 1; j > i; --j) {
#pragma unroll
        for (int c = 0; c < Columns; ++c) sums[c] = subtract_product(sums[c], u[j], x[c][j]);
      }
      if constexpr (Sweeps::backward == Sweep::general) {
        const auto pivot = factors.divisor(i).conjugated_if(Sweeps::conjugate_backward);
#pragma unroll
        for (int c = 0; c < Columns; ++c) sums[c] = pivot.divide(sums[c]);
      }
#pragma unroll
      for (int c = 0; c < Columns; ++c) x[c][i] = sums[c];
    }
  }
}

}  // namespace xla_linalg
