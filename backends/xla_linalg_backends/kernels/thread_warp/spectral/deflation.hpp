// When an entry beside the diagonal of a band counts as zero. Each test is relative to the values
// that the entry affects, so that small values keep their digits.
#pragma once

#include "../../scalar/arithmetic.hpp"

namespace xla_linalg {

template <class Real>
INLINE Real unit_roundoff() {
  return Real(is_single<Real> ? 0x1p-24 : 0x1p-53);
}

// The iterations square entries. They work on a band whose norm is near this, not near 1, so that
// the squares have the whole range of exponents.
template <class Real>
INLINE Real working_scale() {
  return Real(is_single<Real> ? 0x1p48 : 0x1p480);
}

// The least entry that squaring allows. If an iteration stalls above it, its floor rises to what
// backward stability allows.
template <class Real>
INLINE Real lowest_floor() {
  return Real(is_single<Real> ? 0x1p-56 : 0x1p-496);
}

template <class Real>
struct TridiagonalDeflation {
  Real squared_floor = lowest_floor<Real>() * lowest_floor<Real>();

  INLINE void raise_floor(Real floor) { squared_floor = max(squared_floor, floor * floor); }

  // It needs no look at the whole band.
  INLINE BoolOf<Real> is_wary() const { return false; }

  template <class Rows>
  INLINE void examine(const Rows&) {}

  // Against the geometric mean of its neighbours on the diagonal.
  INLINE BoolOf<Real> couples(int, Real above, Real between, Real below) const {
    const Real tolerance = 3 * unit_roundoff<Real>();
    return between * between >
           fma(fabs(above) * (tolerance * tolerance), fabs(below), squared_floor);
  }
};

// A shift, or a test of an entry against its neighbours, costs a block's least singular value up to
// eps times the block's condition number. So ill-conditioned blocks get neither, until they have
// split. See Demmel and Kahan, Accurate singular values of bidiagonal matrices (1990).
template <class Real>
struct BidiagonalDeflation {
  Real floor = lowest_floor<Real>();
  Real most_condition;
  IntOf<Real> trusted;  // The blocks from this row on are well conditioned, as their parts will be.

  // The reflections that reduce a dense matrix already cost eps times its condition number, unless
  // it is graded downwards, and then a shift does no harm. They may cost nothing if it is
  // `sparse`, for which a zero in the lower left corner is taken as the sign, or if the norm of its
  // first column, `first`, is small beside its largest entry of about 1.
  INLINE BidiagonalDeflation(int n, BoolOf<Real> sparse, Real first)
      : most_condition(choose(sparse || fabs(first) < Real(0.0625), Real(4), Real(4096)) * Real(n)),
        trusted(n) {}

  INLINE void raise_floor(Real raised) { floor = max(floor, raised); }

  INLINE BoolOf<Real> is_wary() const { return trusted > 0; }

  // Zeroes what is negligible above row `trusted`, and moves that row up as far as it can.
  template <class Rows>
  INLINE void examine(const Rows& band) {
    const IntOf<Real> end = trusted;
    // 1 / bound is the 1-norm of the inverse's column k, within the block.
    Real bound = fabs(band.diagonal(0)), least = bound, greatest = bound;
    trusted = 0;
    band.each_coupling([&](int k) {
      Real& between = band.beside(k);
      const Real size = fabs(between), below = fabs(band.diagonal(k + 1));
      const BoolOf<Real> examined = end > k + 1;
      const BoolOf<Real> coupled = size > max(floor, 2 * unit_roundoff<Real>() * bound);
      between = choose(examined && !coupled, Real(0), between);
      bound = choose(coupled, below * (bound * reciprocal(bound + size)), below);
      least = choose(coupled, min(least, bound), below);
      greatest = choose(coupled, max(greatest, max(size, below)), below);
      const BoolOf<Real> ill_conditioned = examined && greatest > most_condition * least;
      trusted = choose(ill_conditioned, IntOf<Real>(k + 2), trusted);
    });
  }

  INLINE BoolOf<Real> couples(int k, Real above, Real between, Real below) const {
    const Real tolerance = choose(trusted > k, Real(0), unit_roundoff<Real>());
    return fabs(between) > fma(tolerance, fabs(above) + fabs(below), floor);
  }

  INLINE BoolOf<Real> allows_shift(IntOf<Real> first_row) const { return first_row >= trusted; }
};

}  // namespace xla_linalg
