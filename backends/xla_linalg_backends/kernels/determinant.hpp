// The product of the pivots, with its exponent kept apart so that no partial product overflows.
#pragma once

#include "lu.hpp"

namespace xla_linalg {

template <class T>
class Determinant {
 public:
  using Real = RealOf<T>;

  // Collective.
  template <int N, class Team>
  INLINE explicit Determinant(const Lu<T, N, Team>& lu)
      : mantissa_{1}, exponent_(0), finite_(lu.info <= N), regular_(lu.info == 0) {
#pragma unroll
    for (int r = 0; r < lu.held; ++r) {
      const Split<T> pivot(lu.pivots[r]);
      mantissa_ = multiply(mantissa_, pivot.mantissa);
      exponent_ += pivot.exponent;
      normalize();
    }
    mantissa_ = Team::reduce(mantissa_, [](T a, T b) { return multiply(a, b); });
    exponent_ = Team::reduce(exponent_, [](int a, int b) { return a + b; });
    normalize();
    if (lu.exchanges % 2 != 0) mantissa_ = negate(mantissa_);
  }

  INLINE T value() const {
    return screen(map_parts(mantissa_, [&](Real part) { return ldexp(part, exponent_); }), T{});
  }

  INLINE T sign() const {
    const Real length = modulus();
    return screen(map_parts(mantissa_, [=](Real part) { return part / length; }), T{});
  }

  INLINE Real log_modulus() const {
    const Real ln2 = 0.6931471805599453094;
    return screen(fma(Real(exponent_), ln2, log(modulus())), -infinity<Real>());
  }

 private:
  INLINE void normalize() {
    const Split<T> split(mantissa_);
    mantissa_ = split.mantissa;
    exponent_ += split.exponent;
  }

  INLINE Real modulus() const {
    if constexpr (is_complex<T>) {
      return sqrt(squared_modulus(mantissa_));
    } else {
      return fabs(mantissa_);
    }
  }

  template <class Value>
  INLINE Value screen(Value regular, Value singular) const {
    return choose(regular_, regular, choose(finite_, singular, not_a_number<Value>()));
  }

  T mantissa_;
  int exponent_;
  bool finite_, regular_;
};

}  // namespace xla_linalg
