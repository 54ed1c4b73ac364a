// The singular values of a well conditioned bidiagonal, by bisection with a lane for each.
//
// LAPACK's dqds waits for one division after another. Here they overlap. The values below a shift
// are counted by the stationary qd transform, which keeps each right relative to itself.
#pragma once

#include "lanes.hpp"

namespace xla_linalg::lapack {

// It searches so many binades below a bound that is at most twice the largest value.
constexpr int binades_searched = 8;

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

  const Matrix<Real> state = on.scratch<Real>(in_whole_lanes<Real>(n), 4);
  const Index count = state.rows / entries_of_lanes<Real>;
  Lanes *found = reinterpret_cast<Lanes*>(state.data), *shifts = found + count;
  Lanes* carried = shifts + count;
  Integers *spare = reinterpret_cast<Integers*>(carried + count), places;
  for (int lane = 0; lane < entries_of_lanes<Real>; ++lane) places[lane] = lane;
  std::fill_n(state.data, state.rows, least);
  // Positive numbers are in the order of their bits, so each round settles one of those.
  for (Integer step = Integer(binades_searched / 2) << (Limits::digits - 1); step; step /= 2) {
    for (Index j = 0; j < count; ++j) {
      const Lanes trial = Lanes(Integers(found[j]) + step);
      carried[j] = shifts[j] = -(trial * trial);
      spare[j] = Integer(n - 1 - j * entries_of_lanes<Real>) - places;  // values that may lie below
    }
    for (Index i = 0; i < n; ++i) {
      const volatile Real rounded = diagonal[i] * diagonal[i];  // as the shifts are
      const Real square = rounded, coupling = above[i] * above[i];
      const Real nudge = square * (Limits::epsilon() * Limits::epsilon());  // No pivot is zero.
      for (Index j = 0; j < count; ++j) {
        const Lanes t = carried[j], pivot = (square + t) + nudge;
        spare[j] += pivot < 0;
        carried[j] = coupling * (t / pivot) + shifts[j];
      }
    }
    for (Index j = 0; j < count; ++j) {
      found[j] = Lanes(Integers(found[j]) + ((spare[j] >= 0) & step));
    }
  }
  std::copy_n(state.data, n, values);
  return true;
}

}  // namespace xla_linalg::lapack
