// Real and complex arithmetic under one set of names.
//
// Every fused multiply-add is written out and the compiler may add none, so the bits of a result
// do not depend on the kernel that an algorithm was inlined into.
#pragma once

namespace xla_linalg {

using Index = long long;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

template <class R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;
};

template <class T>
struct ScalarTraits {
  using Real = T;
  static constexpr bool is_complex = false;
};

template <class R>
struct ScalarTraits<Complex<R>> {
  using Real = R;
  static constexpr bool is_complex = true;
};

template <class T>
using RealOf = typename ScalarTraits<T>::Real;

template <class T>
constexpr bool is_complex = ScalarTraits<T>::is_complex;

template <class T>
INLINE T choose(bool condition, T a, T b) {
  if constexpr (is_complex<T>) {
    return {condition ? a.re : b.re, condition ? a.im : b.im};
  } else {
    return condition ? a : b;
  }
}

// Applies a real function to each part.
template <class T, class Function>
INLINE T map_parts(T x, Function f) {
  if constexpr (is_complex<T>) {
    return {f(x.re), f(x.im)};
  } else {
    return f(x);
  }
}

template <class T>
INLINE RealOf<T> real_part(T x) {
  if constexpr (is_complex<T>) {
    return x.re;
  } else {
    return x;
  }
}

template <class T>
INLINE T conjugate(T x) {
  if constexpr (is_complex<T>) x.im = -x.im;
  return x;
}

template <class T>
INLINE T conjugate_if(bool condition, T x) {
  return condition ? conjugate(x) : x;
}

template <class T>
INLINE T negate(T x) {
  return map_parts(x, [](RealOf<T> part) { return -part; });
}

template <class T>
INLINE T scale(T x, RealOf<T> factor) {
  return map_parts(x, [=](RealOf<T> part) { return part * factor; });
}

template <class T>
INLINE T multiply(T a, T b) {
  if constexpr (is_complex<T>) {
    return {fma(a.re, b.re, -(a.im * b.im)), fma(a.re, b.im, a.im * b.re)};
  } else {
    return a * b;
  }
}

template <class T>
INLINE T add(T a, T b) {
  if constexpr (is_complex<T>) {
    return {a.re + b.re, a.im + b.im};
  } else {
    return a + b;
  }
}

// sum + a b
template <class T>
INLINE T add_product(T sum, T a, T b) {
  if constexpr (is_complex<T>) {
    return {fma(-a.im, b.im, fma(a.re, b.re, sum.re)), fma(a.im, b.re, fma(a.re, b.im, sum.im))};
  } else {
    return fma(a, b, sum);
  }
}

// sum - a b
template <class T>
INLINE T subtract_product(T sum, T a, T b) {
  if constexpr (sizeof(T) == 16) {
    subtract_double_complex(sum, a, b);
    return sum;
  } else {
    return add_product(sum, negate(a), b);
  }
}

// |re| + |im|, by which LAPACK ranks pivots too.
template <class T>
INLINE RealOf<T> taxicab_norm(T x) {
  if constexpr (is_complex<T>) {
    return fabs(x.re) + fabs(x.im);
  } else {
    return fabs(x);
  }
}

template <class T>
INLINE bool is_zero(T x) {
  return taxicab_norm(x) == 0;
}

// Overflows unless x has been scaled.
template <class T>
INLINE RealOf<T> squared_modulus(T x) {
  if constexpr (is_complex<T>) {
    return fma(x.re, x.re, x.im * x.im);
  } else {
    return x * x;
  }
}

template <class T>
INLINE T not_a_number() {
  RealOf<T> nan;
  set_high_bits(nan, 0x7ff80000);  // A quiet NaN at either width.
  return map_parts(T{}, [=](RealOf<T>) { return nan; });
}

template <class Real>
INLINE Real infinity() {
  Real value;
  set_high_bits(value, sizeof(Real) == 4 ? 0x7f800000 : 0x7ff00000);
  return value;
}

// Finds NaN and inf at one instruction a part: either, times zero, is NaN.
template <class T>
struct FiniteCheck {
  RealOf<T> sum = 0;

  INLINE void add(T x) {
    sum = fma(real_part(x), RealOf<T>{0}, sum);
    if constexpr (is_complex<T>) sum = fma(x.im, RealOf<T>{0}, sum);
  }

  INLINE bool passed() const { return sum == 0; }
};

}  // namespace xla_linalg
