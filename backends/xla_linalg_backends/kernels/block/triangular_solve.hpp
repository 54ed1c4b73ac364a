// Forward substitution on many right-hand sides, in place, by a block.
#pragma once

#include "../thread_warp/pivots.hpp"
#include "panel.hpp"

namespace xla_linalg::block {

// The right-hand sides, with their rows in the order of a sweep. With `Permuted`, row i lies at
// `origins[i]`.
template <class T, bool Permuted>
struct Unknowns {
  NarrowView<T> x;
  const int* origins;
  int first = 0, step = 1;

  INLINE int row(int i) const { return first + step * i; }
  INLINE T& operator()(int i, int j) const { return x(Permuted ? origins[row(i)] : row(i), j); }
  INLINE Unknowns reversed() const { return {x, origins, x.rows - 1, -1}; }
};

// With panels of `Width` columns. It lives in shared memory.
template <class T, int Width, int Span>
struct TriangularSolve {
  Divisor<T> divisors[Width];

  // Collective, with a barrier at its end. Solves with the lower triangle of `l(i, j)`, whose
  // diagonal is as `Kind` says. `LowerTriangular` says that x is so too, which spares work.
  template <int Kind, bool LowerTriangular, class Factor, class Unknowns>
  INLINE void solve(Factor l, Unknowns x, FailureCheck<>& failure, char* workspace) {
    const int n = x.x.rows, nrhs = x.x.columns, rank = Block::rank();
    Panel<T, Width> panel(workspace);
    for (int k = 0; k < n; k += Width, x.first += x.step * Width) {
      const bool divides = Kind == Sweep::general && rank < min(Width, n - k);
      const T pivot = divides ? l(k + rank, k + rank) : from_real<T>(1);
      failure.require_finite(panel.load(n - k, n - k, [&](int i, int j) {
        return i > j || (i == j && Kind == Sweep::general) ? l(k + i, k + j) : T{};
      }));
      failure.require_nonzero(pivot, x.row(rank));
      if (rank < Width) divisors[rank] = Divisor<T>::of(pivot);
      Block::sync();
      panel.template eliminate<Kind, Span>(divisors, x,
                                           LowerTriangular ? min(nrhs, k + Width) : nrhs);
      Block::sync();
    }
  }
};

}  // namespace xla_linalg::block
