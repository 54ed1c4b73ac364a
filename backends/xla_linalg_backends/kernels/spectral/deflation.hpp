// When an off-diagonal entry of a band counts as zero. Each test is relative to the values that the
// entry affects, so that small values keep their digits.
//
// Each also has an absolute floor, against underflow. If an iteration stalls, the floor is raised
// to what backward stability allows.
#pragma once

#include "normalization.hpp"

namespace xla_linalg {

// For each row: the sweeps before the floor is raised, and before the matrix fails.
constexpr int sweeps_until_stalled = 12, most_sweeps = 30;

template <class Real>
struct TridiagonalDeflation {
  Real squared_floor = Real(is_single<Real> ? 0x1p-112 : 0x1p-992);

  INLINE void raise_floor(Real floor) { squared_floor = max(squared_floor, floor * floor); }

  // Whether it keeps the entry. It is compared with the geometric mean of its two neighbours.
  INLINE BoolOf<Real> keeps(int, Real above, Real between, Real below) const {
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
  Real floor = Real(is_single<Real> ? 0x1p-104 : 0x1p-976);
  Real most_condition;
  // All blocks from row `well_conditioned_from` on are well conditioned, as their parts will be.
  // Those from `ordinary_from` on are not tiny either.
  IntOf<Real> well_conditioned_from, ordinary_from;

  // The reduction of a dense matrix already costs eps times its condition number, unless it is
  // graded downwards, and then a shift does no harm. The reduction may cost nothing if the matrix
  // is `sparse`, for which a zero in the lower left corner is taken as the sign, or if the norm of
  // its first column, `first`, is small beside its largest entry of about 1.
  INLINE BidiagonalDeflation(int n, BoolOf<Real> sparse, Real first)
      : most_condition(choose(sparse || fabs(first) < Real(0.0625), Real(4), Real(4096)) * Real(n)),
        well_conditioned_from(n),
        ordinary_from(n) {}

  INLINE void raise_floor(Real raised) { floor = max(floor, raised); }

  // Deflates the blocks that are not ordinary by Demmel and Kahan's test, and moves those two rows.
  template <class Band>
  INLINE void estimate_conditions(const Band& band) {
    const IntOf<Real> end = ordinary_from;
    // 1 / bound is the 1-norm of the inverse's column k, within the block.
    Real bound = fabs(band.diagonal(0)), least = bound, greatest = bound;
    well_conditioned_from = ordinary_from = 0;
    band.each_off_diagonal([&](int k, Real& between) {
      const Real size = fabs(between), below = fabs(band.diagonal(k + 1));
      const BoolOf<Real> tested = end > k + 1;
      const BoolOf<Real> kept = size > max(floor, 2 * unit_roundoff<Real>() * bound);
      between = choose(tested && !kept, Real(0), between);
      bound = choose(kept, below * (bound * reciprocal(bound + size)), below);
      least = choose(kept, min(least, bound), below);
      greatest = choose(kept, max(greatest, max(size, below)), below);
      const BoolOf<Real> ill_conditioned = tested && greatest > most_condition * least;
      well_conditioned_from = choose(ill_conditioned, IntOf<Real>(k + 2), well_conditioned_from);
      const BoolOf<Real> tiny = tested && kept && is_tiny(least);
      ordinary_from = choose(ill_conditioned || tiny, IntOf<Real>(k + 2), ordinary_from);
    });
  }

  INLINE BoolOf<Real> keeps(int k, Real above, Real between, Real below) const {
    const Real tolerance = choose(ordinary_from > k, Real(0), unit_roundoff<Real>());
    return fabs(between) > fma(tolerance, fabs(above) + fabs(below), floor);
  }

  INLINE BoolOf<Real> allows_shift(IntOf<Real> row) const { return row >= well_conditioned_from; }
};

}  // namespace xla_linalg
