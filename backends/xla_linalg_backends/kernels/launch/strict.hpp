// With `Config::strict`, a matrix that is singular to working precision gets a failure code.
// core/ops/strict.py has the same tests. Each function is collective, and NaN passes no test.
#pragma once

#include "warp_kernel.hpp"

namespace xla_linalg {

template <class Real>
constexpr Real nearness = 10 * (is_single<Real> ? 0x1p-23 : 0x1p-52);

template <class Real>
constexpr Real largest_squared_ratio = 1 / (nearness<Real> * nearness<Real>);

// Of a pivot of Cholesky's, and the diagonal entry that it came from.
template <class Real>
INLINE bool is_clear_of_zero(Real pivot, Real entry, int n) {
  return pivot > nearness<Real> * n * entry;
}

// For a block. The threads' `squares` add up to those of the matrix.
template <class T, class Factors>
INLINE bool has_pivots(const Factors& lu, RealOf<T> squares, RealOf<T>* sum_of_each_warp) {
  squares = Block::sum(squares, sum_of_each_warp);
  bool passed = true;
  Block::each(0, lu.rows, [&](int k) {
    passed &= squared_modulus(lu(k, k)) * largest_squared_ratio<RealOf<T>> > squares;
  });
  return Block::all(passed);
}

// For the warp tier.
template <class Config>
struct Strict {
  using Real = RealOf<typename Config::T>;
  using Lanes = Group<Config::lanes>;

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
        const Real scaled = squared_modulus(lu.pivots[r]) * largest_squared_ratio<Real>;
        passed &= scaled > squares_ || !lu.matrix.holds(r);
      });
      passed = Lanes::all(passed);
    }
    return passed;
  }

  template <class Matrix>
  INLINE bool is_bounded(const Matrix& inverse) const {
    if constexpr (Config::strict) {
      return squares_ * sum_of_squares(inverse) < largest_squared_ratio<Real>;
    }
    return true;
  }

  template <class Shared, class Factor>
  static INLINE bool is_definite(const Shared& a, const Factor& factor) {
    bool passed = true;
    if constexpr (Config::strict) {
      factor.slots_from(0, [&](int r) {
        const Real root = real_part(factor.diagonal(r)), before = real_part(a.diagonal(r));
        passed &= is_clear_of_zero(root * root, before, Config::n) || !factor.holds(r);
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
