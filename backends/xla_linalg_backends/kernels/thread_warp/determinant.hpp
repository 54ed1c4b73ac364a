// The product of the pivots, with its exponent kept apart so that no partial product overflows.
#pragma once

#include "lu.hpp"

namespace xla_linalg {

template <class T>
class Determinant {
 public:
  using Real = RealOf<T>;

  INLINE Determinant() {}

  // Collective.
  template <int N, class Group, int Extra>
  INLINE explicit Determinant(const Lu<T, N, Group, Extra>& lu) {
    // Four mantissas stay in range, even those of subnormal numbers.
    constexpr bool few = Group::size == 1 && capacity(N) <= 4;
    lu.matrix.slots_from(0, [&](int r) { include(lu.pivots[r], !few); });
    combine<Group>(lu.exchanges, lu.info, lu.matrix.rows);
  }

  INLINE void include(T pivot, bool normalizes = true) {
    const Split<T> split(pivot);
    mantissa_ = multiply(mantissa_, split.mantissa);
    exponent_ += split.exponent;
    if (normalizes) normalize();
  }

  // Collective. Joins the pivots that the lanes have included.
  template <class Group>
  INLINE void combine(IntOf<T> exchanges, IntOf<T> info, int n) {
    mantissa_ = Group::reduce(mantissa_, [](T a, T b) { return multiply(a, b); });
    exponent_ = Group::sum(exponent_);
    normalize();
    is_odd_ = (exchanges & 1) != 0;
    finite_ = info <= n;
    regular_ = info == 0;
  }

  INLINE BoolOf<T> is_finite() const { return finite_; }

  INLINE T value() const {
    return screen(map_parts(with_sign(), [&](Real part) { return ldexp(part, exponent_); }), T{});
  }

  INLINE T sign() const {
    if constexpr (!is_complex<T>) {  // The product keeps the NaN of an overflow.
      return screen(fma(mantissa_, T(0), choose(with_sign() < 0, T(-1), T(1))), T{});
    }
    const Real length = modulus();
    return screen(map_parts(with_sign(), [=](Real part) { return part / length; }), T{});
  }

  INLINE Real log_modulus() const {
    const Real ln2 = 0.6931471805599453094;
    return screen(fma(Real(exponent_), ln2, log(modulus())), -infinity<Real>());
  }

 private:
  // The modulus does without this, so that a program which needs no sign counts no exchanges.
  INLINE T with_sign() const { return choose(is_odd_, negate(mantissa_), mantissa_); }

  INLINE void normalize() {
    const Split<T> split(mantissa_);
    mantissa_ = split.mantissa;
    exponent_ += split.exponent;
  }

  INLINE Real modulus() const {
    return is_complex<T> ? sqrt(squared_modulus(mantissa_)) : taxicab_norm(mantissa_);
  }

  template <class Value>
  INLINE Value screen(Value regular, Value singular) const {
    return choose(regular_, regular, choose(finite_, singular, not_a_number<Value>()));
  }

  T mantissa_{1};
  IntOf<T> exponent_ = 0;
  BoolOf<T> is_odd_, finite_, regular_;
};

}  // namespace xla_linalg
