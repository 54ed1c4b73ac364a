// The QR iterations of one thread on a real tridiagonal or bidiagonal matrix. Each sweep passes
// every row and masks those outside its block, so that it unrolls and can work on packs.
#pragma once

#include "../spectral/bulge_chase.hpp"
#include "../spectral/deflation.hpp"
#include "../spectral/sorting.hpp"

namespace xla_linalg {

// The diagonal d and the off-diagonal e, with a norm near 1. e ends with a spare zero.
//
// Each iteration says whether it converged. The vectors may have any number of rows. Their columns
// are rotated and sorted with the band.
template <class Real>
struct Band {
  using Bool = BoolOf<Real>;

  Real *d, *e;
  int n;

  // Leaves the eigenvalues in d, in rising order. See Golub and Van Loan, section 8.3.
  INLINE Bool tridiagonal_qr(View<Real> vectors) const {
    TridiagonalDeflation<Real> deflation;
    const Bool converged =
        iterate(deflation, [] {}, [&](const auto& block) { tridiagonal_sweep(block, vectors); });
    sort_by_network<true>(d, n,
                          [&](int i, int j, Bool where) { swap_columns_if(where, vectors, i, j); });
    return converged;
  }

  // Leaves the singular values in d, in falling order if `Sorts`. For `sparse`, see
  // `BidiagonalDeflation`.
  template <bool Sorts = true>
  INLINE Bool bidiagonal_qr(View<Real> left, View<Real> right, Bool sparse) const {
    BidiagonalDeflation<Real> deflation(n, sparse, d[0]);
    // For the sweep of a tiny block the band is scaled up, or the block's squares would underflow.
    Bool scaled_up = false;
    const auto estimate = [&] {
      if (!any(deflation.ordinary_from > 0)) return;
      if (any(scaled_up)) multiply(choose(scaled_up, 1 / working_scale<Real>(), Real(1)));
      scaled_up = false;
      deflation.estimate_conditions(*this);
    };
    const Bool converged = iterate(deflation, estimate, [&](ActiveBlock<Real> block) {
      Bool shifts = true;
      if (any(block.first < deflation.ordinary_from && block.last > 0)) {
        shifts = deflation.allows_shift(block.first);
        zero_shift_sweep(block, !shifts, left, right);
        scaled_up = shifts && block.first < deflation.ordinary_from && is_tiny(block.bottom);
        const Real factor = choose(scaled_up, working_scale<Real>(), Real(1));
        multiply(factor), block.multiply(factor);
      }
      shifted_sweep(block, shifts, left, right);
    });
#pragma unroll
    for (int k = 0; k < n; ++k) {
#pragma unroll
      for (int i = 0; i < right.rows; ++i)
        right(i, k) = choose(d[k] < 0, -right(i, k), right(i, k));
      d[k] = fabs(d[k]);
    }
    if constexpr (!Sorts) return converged;
    sort_by_network<false>(d, n, [&](int i, int j, Bool where) {
      swap_columns_if(where, left, i, j);
      swap_columns_if(where, right, i, j);
    });
    return converged;
  }

  INLINE Real diagonal(int k) const { return d[k]; }

  template <class Visit>
  INLINE void each_off_diagonal(Visit visit) const {
#pragma unroll
    for (int k = 0; k + 1 < n; ++k) visit(k, e[k]);
  }

 private:
  template <class Deflation, class Prepare, class Sweep>
  INLINE Bool iterate(Deflation& deflation, Prepare before_deflating, Sweep sweep) const {
    multiply(working_scale<Real>());
    ActiveBlock<Real> block;
    for (int sweeps = 0;; ++sweeps) {
      before_deflating();
      if (sweeps == sweeps_until_stalled * n) deflation.raise_floor(rounding_error());
      block = deflate(deflation);
      if (sweeps == most_sweeps * n || !any(block.last > 0)) break;
      sweep(block);
    }
    multiply(1 / working_scale<Real>());
    return block.last == 0;
  }

  INLINE void multiply(Real factor) const {
#pragma unroll
    for (int k = 0; k < n; ++k) d[k] = d[k] * factor, e[k] = e[k] * factor;
  }

  INLINE Real rounding_error() const {
    Real largest = 0;
#pragma unroll
    for (int k = 0; k < n; ++k) largest = max(largest, max(fabs(d[k]), fabs(e[k])));
    return unit_roundoff<Real>() * largest;
  }

  // Zeroes the entries of e that are negligible.
  template <class Deflation>
  INLINE ActiveBlock<Real> deflate(const Deflation& deflation) const {
    ActiveBlock<Real> block;
    IntOf<Real> start = 0;
    each_off_diagonal([&](int k, Real& between) {
      const Bool kept = deflation.keeps(k, d[k], between, d[k + 1]);
      between = choose(kept, between, Real(0));
      start = choose(kept, start, IntOf<Real>(k + 1));
      block.first = choose(kept, start, block.first);
      block.last = choose(kept, IntOf<Real>(k + 1), block.last);
      block.top = choose(kept, d[k], block.top);
      block.corner = choose(kept, between, block.corner);
      block.bottom = choose(kept, d[k + 1], block.bottom);
    });
    return block;
  }

  INLINE Real& entry_above(int k) const { return e[k > 0 ? k - 1 : n - 1]; }

  INLINE void tridiagonal_sweep(const ActiveBlock<Real>& block, View<Real> vectors) const {
    const Real shift = tridiagonal_shift(block);
    Real bulge = 0;
#pragma unroll
    for (int k = 0; k + 1 < n; ++k) {
      const Bool active = block.spans(k), chasing = active && block.first != k;
      if (!any(active)) continue;
      Real& above = entry_above(k);
      const Rotation<Real> rotation(choose(chasing, above, d[k] - shift),
                                    choose(chasing, bulge, e[k]), active);
      above = choose(chasing, rotation.length, above);
      chase_tridiagonal_bulge(rotation, d[k], e[k], d[k + 1], e[k + 1], bulge);
      rotation.rotate(vectors, k);
    }
  }

  INLINE void shifted_sweep(const ActiveBlock<Real>& block, Bool wanted, View<Real> left,
                            View<Real> right) const {
    const Real shift = bidiagonal_shift(block);
    Real bulge = 0;
#pragma unroll
    for (int k = 0; k + 1 < n; ++k) {
      const Bool active = wanted && block.spans(k), chasing = active && block.first != k;
      if (!any(active)) continue;
      Real& above = entry_above(k);
      Real x = above, y = bulge;
      if (any(active && !chasing)) {
        const FirstColumn<Real> start(d[k], e[k], shift);
        x = choose(chasing, x, start.x), y = choose(chasing, y, start.y);
      }
      const Rotation<Real> of_columns(x, y, active);
      above = choose(chasing, of_columns.length, above);
      const Rotation<Real> of_rows =
          chase_bidiagonal_bulge(of_columns, d[k], e[k], d[k + 1], e[k + 1], bulge, active);
      of_columns.rotate(right, k);
      of_rows.rotate(left, k);
    }
  }

  INLINE void zero_shift_sweep(const ActiveBlock<Real>& block, Bool wanted, View<Real> left,
                               View<Real> right) const {
    ZeroShiftSweep<Real> sweep;
#pragma unroll
    for (int k = 0; k + 1 < n; ++k) {
      const Bool active = wanted && block.spans(k), ends = active && block.last == k + 1;
      sweep.step(entry_above(k), d[k], e[k], d[k + 1], active, ends);
      sweep.of_columns.rotate(right, k);
      sweep.of_rows.rotate(left, k);
    }
  }
};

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
