// The steps of the implicit QR iterations, which chase a bulge down a band.
//
// A step acts on two rows: d0 and d1 are their diagonal entries, and e0 and e1 those to the right.
#pragma once

#include "rotation.hpp"

namespace xla_linalg {

// The last block that has not converged, from row `first` to row `last`. Each matrix of a pack has
// its own, so the steps that it takes never depend on its neighbours.
template <class Real>
struct ActiveBlock {
  IntOf<Real> first = 0, last = 0;
  Real top = 0, corner = 0, bottom = 0;  // its last 2 x 2 block

  // Whether a sweep rotates rows k and k + 1.
  INLINE BoolOf<Real> spans(int k) const { return first <= k && last > k; }

  INLINE void multiply(Real x) { top = top * x, corner = corner * x, bottom = bottom * x; }
};

// Wilkinson's shift: the eigenvalue of the last 2 x 2 block that is nearer its end.
template <class Real>
INLINE Real tridiagonal_shift(const ActiveBlock<Real>& block) {
  const Real gap = (block.top - block.bottom) * Real(0.5);
  const Real coupling = block.corner * block.corner;
  const Real radius = sqrt(fma(gap, gap, coupling));
  return block.bottom - coupling / (gap + choose(gap < 0, -radius, radius));
}

template <class Real>
INLINE void chase_tridiagonal_bulge(const Rotation<Real>& rotation, Real& d0, Real& e0, Real& d1,
                                    Real& e1, Real& bulge) {
  const Real term = fma(rotation.sine, d1 - d0, rotation.cosine * (2 * e0));
  d0 = fma(rotation.sine, term, d0);
  d1 = fma(-rotation.sine, term, d1);
  e0 = fma(rotation.cosine, term, -e0);
  bulge = rotation.sine * e1;
  e1 = rotation.cosine * e1;
}

// The lesser singular value of the last 2 x 2 block.
template <class Real>
INLINE Real bidiagonal_shift(const ActiveBlock<Real>& block) {
  const Real top = fabs(block.top), bottom = fabs(block.bottom);
  const auto with_corner = [&](Real x) { return sqrt(fma(x, x, block.corner * block.corner)); };
  return 2 * top * (bottom / (with_corner(top + bottom) + with_corner(top - bottom)));
}

// A sweep starts by rotating (d^2 - shift^2, d e), which is divided here by |d| + shift.
template <class Real>
struct FirstColumn {
  Real x, y;

  INLINE FirstColumn(Real d, Real e, Real shift)
      : x(fabs(d) - shift), y(e * (d / (fabs(d) + shift))) {}
};

// Rotates the columns, and returns the rotation of the rows that restores the diagonal.
template <class Real>
INLINE Rotation<Real> chase_bidiagonal_bulge(const Rotation<Real>& of_columns, Real& d0, Real& e0,
                                             Real& d1, Real& e1, Real& bulge, BoolOf<Real> active) {
  of_columns.rotate(d0, e0);
  const Rotation<Real> of_rows(d0, of_columns.sine * d1, active);
  d0 = of_rows.length;
  d1 = of_columns.cosine * d1;
  of_rows.rotate(e0, d1);
  bulge = of_rows.sine * e1;
  e1 = of_rows.cosine * e1;
  return of_rows;
}

// Demmel and Kahan's sweep. It subtracts nothing, so a zero on the diagonal moves to the end
// exactly. An inactive step resets both rotations, as the first step of a block needs.
template <class Real>
struct ZeroShiftSweep {
  Rotation<Real> of_columns, of_rows;

  // `above` is the entry to the right in the row before.
  INLINE void step(Real& above, Real& d0, Real& e0, Real& d1, BoolOf<Real> active,
                   BoolOf<Real> ends) {
    of_columns = Rotation<Real>::without_underflow(d0 * of_columns.cosine, e0, active);
    above = choose(active, of_rows.sine * of_columns.length, above);
    of_rows = Rotation<Real>::without_underflow(of_rows.cosine * of_columns.length,
                                                d1 * of_columns.sine, active);
    d0 = choose(active, of_rows.length, d0);
    const Real remainder = d1 * of_columns.cosine;
    e0 = choose(ends, remainder * of_rows.sine, e0);
    d1 = choose(ends, remainder * of_rows.cosine, d1);
  }
};

}  // namespace xla_linalg
