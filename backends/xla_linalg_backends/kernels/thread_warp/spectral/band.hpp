// What the QR iterations on tridiagonal and bidiagonal matrices share.
#pragma once

#include "deflation.hpp"
#include "../view.hpp"

namespace xla_linalg {

// For each row: the rounds before the floor of the deflation rises, and before a matrix fails.
constexpr int patient_rounds = 12, most_rounds = 30;

// The last block that has not converged, from row `first` to row `last`. Each matrix of a pack has
// its own, so the steps that it takes never depend on its neighbours.
template <class Real>
struct ActiveBlock {
  IntOf<Real> first = 0, last = 0;
  Real top = 0, corner = 0,
       bottom = 0;  // its last two diagonal entries, and the one that joins them

  // Whether a sweep rotates rows k and k + 1.
  INLINE BoolOf<Real> spans(int k) const { return first <= k && last > k; }
};

// The diagonal d and the off-diagonal e, scaled to a norm near 1. e ends with a spare zero.
template <class Real>
struct Band {
  Real *d, *e;
  int n;

  INLINE Real& diagonal(int k) const { return d[k]; }
  INLINE Real& beside(int k) const { return e[k]; }

  template <class Visit>
  INLINE void each_coupling(Visit visit) const {
#pragma unroll
    for (int k = 0; k + 1 < n; ++k) visit(k);
  }

  // Calls `sweep(block)` until the matrix is diagonal, and says whether it got there.
  template <class Sweep, class Deflation = TridiagonalDeflation<Real>>
  INLINE BoolOf<Real> iterate(Sweep sweep, Deflation&& deflation = {}) const {
    multiply(working_scale<Real>());
    ActiveBlock<Real> block;
    for (int round = 0;; ++round) {
      if (round == patient_rounds * n) deflation.raise_floor(unit_roundoff<Real>() * largest());
      if (any(deflation.is_wary())) deflation.examine(*this);
      block = deflate(deflation);
      if (round == most_rounds * n || !any(block.last > 0)) break;
      sweep(block);
    }
    multiply(1 / working_scale<Real>());
    return block.last == 0;
  }

  // Sorts d by Batcher's merge exchange, whose comparisons do not depend on the values.
  // `exchange(i, j, where)` follows each swap.
  template <bool Ascending, class Exchange>
  INLINE void sort(Exchange exchange) const {
#pragma unroll
    for (int merge = 0; merge < most_merges; ++merge) {
#pragma unroll
      for (int level = most_merges - 1; level >= 0; --level) {
        const int run = 1 << merge, gap = 1 << level;
        if (run >= n || gap > run) continue;
#pragma unroll
        for (int i = 0; i < n; ++i) {
          const int j = i + gap;
          if (j >= n || (i & gap) != (gap == run ? 0 : gap) || (i ^ j) >= 2 * run) continue;
          const BoolOf<Real> reversed = Ascending ? d[i] > d[j] : d[i] < d[j];
          swap_if(reversed, d[i], d[j]);
          exchange(i, j, reversed);
        }
      }
    }
  }

 private:
  static constexpr int most_merges = is_pack<Real> ? 7 : 5;  // for 128 rows, or 32

  INLINE void multiply(Real factor) const {
#pragma unroll
    for (int k = 0; k < n; ++k) d[k] = d[k] * factor, e[k] = e[k] * factor;
  }

  INLINE Real largest() const {
    Real size = 0;
#pragma unroll
    for (int k = 0; k < n; ++k) size = max(size, max(fabs(d[k]), fabs(e[k])));
    return size;
  }

  // Zeroes the entries of e that are negligible.
  template <class Deflation>
  INLINE ActiveBlock<Real> deflate(const Deflation& deflation) const {
    ActiveBlock<Real> block;
    IntOf<Real> start = 0;
#pragma unroll
    for (int k = 0; k + 1 < n; ++k) {
      const BoolOf<Real> coupled = deflation.couples(k, d[k], e[k], d[k + 1]);
      e[k] = choose(coupled, e[k], Real(0));
      start = choose(coupled, start, IntOf<Real>(k + 1));
      block.first = choose(coupled, start, block.first);
      block.last = choose(coupled, IntOf<Real>(k + 1), block.last);
      block.top = choose(coupled, d[k], block.top);
      block.corner = choose(coupled, e[k], block.corner);
      block.bottom = choose(coupled, d[k + 1], block.bottom);
    }
    return block;
  }
};

template <class Real>
INLINE void swap_columns_if(BoolOf<Real> condition, View<Real> x, int a, int b) {
#pragma unroll
  for (int i = 0; i < x.rows; ++i) swap_if(condition, x(i, a), x(i, b));
}

// Copies real vectors into the corner of an identity matrix. Adding zero clears the sign of a zero,
// which a rotation by no angle, made for a neighbour's sake, can change.
template <class T>
INLINE void embed(View<RealOf<T>> vectors, View<T> x) {
  x.each([&](int i, int j) {
    const bool inside = i < vectors.rows && j < vectors.columns;
    x(i, j) = inside ? from_real<T>(vectors(i, j) + 0) : i == j ? T{1} : T{};
  });
}

}  // namespace xla_linalg
