// Real and complex arithmetic under one set of names.
//
// A real number may be a SIMD pack that holds one entry of several matrices. Its comparisons give
// masks, so code that serves packs has `choose` in place of a branch.
//
// Every fused multiply-add is written out, and on a GPU the compiler may add none. So the bits of
// a result do not depend on the kernel that an algorithm was inlined into.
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
  using Int = int;
  using Bool = bool;
  static constexpr bool is_complex = false, is_single = sizeof(T) == 4;
};

template <class R>
struct ScalarTraits<Complex<R>> : ScalarTraits<R> {
  static constexpr bool is_complex = true;
};

template <class T>
using RealOf = typename ScalarTraits<T>::Real;

template <class T>
using IntOf = typename ScalarTraits<T>::Int;

template <class T>
using BoolOf = typename ScalarTraits<T>::Bool;

template <class T>
constexpr bool is_complex = ScalarTraits<T>::is_complex;

template <class T>
constexpr bool is_single = ScalarTraits<T>::is_single;

template <class T>
constexpr bool is_pack = sizeof(BoolOf<T>) != sizeof(bool);

// Whether it holds for some matrix of a pack.
INLINE bool any(bool condition) { return condition; }

template <class Bool, class T>
INLINE T choose(Bool condition, T a, T b) {
  if constexpr (is_complex<T>) {
    return {choose(condition, a.re, b.re), choose(condition, a.im, b.im)};
  } else if constexpr (sizeof(Bool) == sizeof(bool)) {
    return condition ? a : b;
  } else {
    return blend(condition, a, b);
  }
}

template <class Bool, class Value>
INLINE void swap_if(Bool condition, Value& a, Value& b) {
  const Value old_a = a;
  a = choose(condition, b, a);
  b = choose(condition, old_a, b);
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

// The same as `T{x}`. In an arm of `?:`, NVRTC leaves the imaginary part of that unset.
template <class T>
INLINE T from_real(RealOf<T> x) {
  if constexpr (is_complex<T>) {
    return {x, RealOf<T>(0)};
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

// The imaginary parts on a Hermitian matrix's diagonal matter only if they are not finite.
template <class T>
INLINE T as_diagonal_entry(T x) {
  if constexpr (is_complex<T>) x.im = x.im * 0;
  return x;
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

// sum + x factor
template <class T>
INLINE T add_scaled(T sum, T x, RealOf<T> factor) {
  if constexpr (is_complex<T>) {
    return {fma(x.re, factor, sum.re), fma(x.im, factor, sum.im)};
  } else {
    return fma(x, factor, sum);
  }
}

// sum - a b
template <class T>
INLINE T subtract_product(T sum, T a, T b) {
  if constexpr (is_complex<T> && sizeof(T) == 16) {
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
INLINE BoolOf<T> is_zero(T x) {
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
  set_high_bits(value, is_single<Real> ? 0x7f800000 : 0x7ff00000);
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

  INLINE BoolOf<T> passed() const { return sum == 0; }
};

}  // namespace xla_linalg
