// Forward substitution on many right-hand sides, in place, by a block.
#pragma once

#include "../thread_warp/pivots.hpp"
#include "panel.hpp"
#include "register_window.hpp"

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
template <class T, int Width, int Span, bool InRegisters>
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

// The same with each right-hand side in a thread's registers. Their rows cannot be permuted.
template <class T, int Capacity, int Span>
struct TriangularSolve<T, Capacity, Span, true> {
  using Window = RegisterWindow<T, Capacity, Span>;

  template <int Kind, bool, class Factor>
  INLINE void solve(Factor l, Unknowns<T, false> x, FailureCheck<>& failure, char* workspace) {
    const int n = x.x.rows, nrhs = x.x.columns;
    auto* columns = reinterpret_cast<typename Window::Line*>(workspace);  // from the diagonal down
    const auto used = [](int i, int j) { return i > j || (i == j && Kind == Sweep::general); };
    FiniteCheck<T> finite;
    transfer<true>(
        n, n, [&](int i, int j) { return used(i, j) ? l(i, j) : T{}; },
        [&](int i, int j, T value) {
          finite.add(value);
          if (used(i, j)) columns[j].at[i - j] = value;
        });
    failure.require_finite(finite.passed());
    Block::sync();
    Window b({&x(0, 0), nrhs, n, x.x.across, x.x.down * x.step});
    Block::sync();
    b.each_step(n, n, [&](int k, auto live) {
      const T pivot = Kind == Sweep::general ? columns[k].at[0] : from_real<T>(1);
      failure.require_nonzero(pivot, x.row(k));
      T y[Span];
      b.each_line([&](int s, int j) {
        y[s] = Kind == Sweep::general ? Divisor<T>::of(pivot).divide(b.at[s][0]) : b.at[s][0];
        if (j < nrhs) x(k, j) = y[s];
      });
      b.eliminate(live, y, columns[k]);
    });
    Block::sync();
  }
};

}  // namespace xla_linalg::block
