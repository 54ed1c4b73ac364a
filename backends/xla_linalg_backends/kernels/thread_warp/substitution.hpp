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

using LuSweeps = Sweeps<Sweep::unit, Sweep::general>;

// Solves with one triangle of `factors`, which has `read_row(i, row)` and `divisor(i)`. The sums
// are kept apart from x, which on a CPU is in memory.
template <int Kind, bool Forward, bool Conjugated, int Columns, class Factors, class T, int N,
          class Size>
INLINE void substitute_triangle(const Factors& factors, T (*x)[N], Size n) {
  const Exactly<Columns> columns{};
#pragma unroll
  for (int step = 0; step < n * (Kind != Sweep::none); ++step) {
    const int i = Forward ? step : n - 1 - step;
    typename Size::template Row<T> row;
    factors.read_row(i, row);
    T sums[Columns];
    columns.each_from(0, [&](int c) { sums[c] = x[c][i]; });
#pragma unroll
    for (int earlier = 0; earlier < step; ++earlier) {
      const int j = Forward ? earlier : n - 1 - earlier;
      columns.each_from(0, [&](int c) { sums[c] = subtract_product(sums[c], row[j], x[c][j]); });
    }
    if constexpr (Kind == Sweep::general) {
      const auto pivot = factors.divisor(i).conjugated_if(Conjugated);
      columns.each_from(0, [&](int c) { sums[c] = pivot.divide(sums[c]); });
    }
    columns.each_from(0, [&](int c) { x[c][i] = sums[c]; });
  }
}

template <class Sweeps, int Columns, class Factors, class T, int N, class Size = Exactly<N>>
INLINE void substitute(const Factors& factors, T (*x)[N], Size n = {}) {
  substitute_triangle<Sweeps::forward, true, false, Columns>(factors, x, n);
  substitute_triangle<Sweeps::backward, false, Sweeps::conjugate_backward, Columns>(factors, x, n);
}

}  // namespace xla_linalg
