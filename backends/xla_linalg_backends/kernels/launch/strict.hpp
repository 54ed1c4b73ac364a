// With `Config::strict`, a matrix that is singular to working precision gets a failure code.
// core/ops/strict.py has the same tests. Each function is collective, and NaN passes no test.
#pragma once

#include "warp_kernel.hpp"

namespace xla_linalg {

template <class Config>
struct Strict {
  using Real = RealOf<typename Config::T>;
  using Lanes = Group<Config::lanes>;
  static constexpr Real nearness = 10 * (is_single<Real> ? 0x1p-23 : 0x1p-52);
  static constexpr Real largest_squared_ratio = 1 / (nearness * nearness);

  // Call it once the matrix is loaded, and before it is overwritten.
  template <class Shared>
  INLINE explicit Strict(const Shared& a) {
    if constexpr (Config::strict) squares_ = sum_of_squares(to_rows(a));
  }

  template <class Lu>
  INLINE bool has_pivots(const Lu& lu) const {
    bool passed = true;
    if constexpr (Config::strict) {
      lu.matrix.slots_from(0, [&](int r) {
        const Real scaled = squared_modulus(lu.pivots[r]) * largest_squared_ratio;
        passed &= scaled > squares_ || !lu.matrix.holds(r);
      });
      passed = Lanes::all(passed);
    }
    return passed;
  }

  template <class Matrix>
  INLINE bool is_bounded(const Matrix& inverse) const {
    if constexpr (Config::strict) return squares_ * sum_of_squares(inverse) < largest_squared_ratio;
    return true;
  }

  template <class Shared, class Factor>
  static INLINE bool is_definite(const Shared& a, const Factor& factor) {
    bool passed = true;
    if constexpr (Config::strict) {
      factor.slots_from(0, [&](int r) {
        const Real root = real_part(factor.diagonal(r)), before = real_part(a.diagonal(r));
        passed &= root * root > nearness * Config::n * before || !factor.holds(r);
      });
      passed = Lanes::all(passed);
    }
    return passed;
  }

 private:
  template <class Matrix>
  static INLINE Real sum_of_squares(const Matrix& x) {
    Real sum = 0;
    x.each_index([&](int r, int k) { sum += x.holds(r) ? squared_modulus(x.at[r][k]) : 0; });
    return Lanes::sum(sum);
  }

  Real squares_ = 0;
};

// It replaces the code that the entry reported before.
template <class Config>
INLINE void report_unless(const WarpTask<Config>& task, bool passed) {
  if (!passed) task.report(Config::n + 7);
}

}  // namespace xla_linalg
