// The singular values of a well conditioned bidiagonal, by bisection with a lane for each.
//
// LAPACK's dqds waits for one division after another. Here they overlap. The values below a shift
// are counted by the stationary qd transform, which keeps each right relative to itself.
#pragma once

#include "lanes.hpp"

namespace xla_linalg::lapack {

// It searches so many binades below a bound that is at most twice the largest value.
constexpr int exponent_bits_searched = 3, binades_searched = 1 << exponent_bits_searched;

// The entries are positive or zero, and moderate. A value below those searched comes out too large.
// Returns false, with no values, if the diagonal shows that there is one.
template <class Real>
WITH_LANES __attribute__((noinline)) bool bisect(Operands& on, const Real* diagonal,
                                                 const Real* above, Index n, Real* values) {
  using Limits = std::numeric_limits<Real>;
  using Integer = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;
  using Lanes = typename LanesOf<Real>::Type;
  using Integers = typename LanesOf<Integer>::Type;
  const auto [low, high] = std::minmax_element(diagonal, diagonal + n);
  const Real bound = (*high + *std::max_element(above, above + n)) * (1 + 4 * Limits::epsilon());
  const Real least = bound / (1 << binades_searched);
  if (!(*low > least)) return false;

  // Positive numbers are in the order of their bits, so each round settles some of those. A few
  // values try several shifts each, which fills the time of one division.
  const Index count = in_whole_lanes<Real>(n) / entries_of_lanes<Real>;
  const int most_bits = count == 1 ? 3 : count == 2 ? 2 : 1;
  const Index most = count * ((1 << most_bits) - 1);
  const Matrix<Real> state = on.scratch<Real>(entries_of_lanes<Real>, count + 3 * most);
  Lanes *found = reinterpret_cast<Lanes*>(state.data), *shifts = found + count;
  Lanes* carried = shifts + most;
  Integers *spare = reinterpret_cast<Integers*>(carried + most), places;
  for (int lane = 0; lane < entries_of_lanes<Real>; ++lane) places[lane] = lane;
  std::fill_n(state.data, in_whole_lanes<Real>(n), least);
  for (int left = exponent_bits_searched + Limits::digits - 1; left > 0;) {
    const int bits = std::min(most_bits, left), trials = (1 << bits) - 1;
    const Integer step = Integer(1) << (left -= bits);
    for (Index j = 0; j < count; ++j) {
      for (int t = 0; t < trials; ++t) {
        const Index k = j * trials + t;
        const Lanes trial = Lanes(Integers(found[j]) + (t + 1) * step);
        carried[k] = shifts[k] = -(trial * trial);
        spare[k] = Integer(n - 1 - j * entries_of_lanes<Real>) - places;  // that may lie below
      }
    }
    for (Index i = 0; i < n; ++i) {
      const volatile Real rounded = diagonal[i] * diagonal[i];  // as the shifts are
      const Real square = rounded, coupling = above[i] * above[i];
      const Real nudge = square * (Limits::epsilon() * Limits::epsilon());  // No pivot is zero.
      for (Index k = 0; k < count * trials; ++k) {
        const Lanes t = carried[k], pivot = (square + t) + nudge;
        spare[k] += pivot < 0;
        carried[k] = coupling * (t / pivot) + shifts[k];
      }
    }
    for (Index j = 0; j < count; ++j) {
      for (int t = 0; t < trials; ++t) {
        found[j] = Lanes(Integers(found[j]) + ((spare[j * trials + t] >= 0) & step));
      }
    }
  }
  std::copy_n(state.data, n, values);
  return true;
}

}  // namespace xla_linalg::lapack
