// The Array API's elementwise functions of real numbers, integers and booleans, with NumPy's
// results for NaN, inf and signed zeros. Integers wrap round.
#pragma once

#include "../scalar/arithmetic.hpp"

#ifdef __CUDACC_RTC__
#define LIBM(name) ::name
#define OUT_OF_LINE __noinline__
#else
#define LIBM(name) __builtin_##name
#define OUT_OF_LINE inline
#endif

namespace xla_linalg::xp {

template <class T, class U>
constexpr bool is_same = false;
template <class T>
constexpr bool is_same<T, T> = true;

template <class T>
constexpr bool is_real = is_same<T, float> || is_same<T, double>;

template <class T>
constexpr bool is_integer = !is_real<T> && !is_complex<T>;  // or bool

template <class T>
constexpr bool is_signed = T(-1) < T(0);

using Unsigned = unsigned long long;

#define UNARY(linkage, name, libm)                         \
  linkage float name(float x) { return LIBM(libm##f)(x); } \
  linkage double name(double x) { return LIBM(libm)(x); }
#define BINARY(linkage, name, libm)                                    \
  linkage float name(float x, float y) { return LIBM(libm##f)(x, y); } \
  linkage double name(double x, double y) { return LIBM(libm)(x, y); }

// A copy of a long function for each entry of a matrix would take seconds to compile.
// clang-format off
UNARY(INLINE, ceil, ceil)        UNARY(INLINE, floor, floor)      UNARY(INLINE, trunc, trunc)
UNARY(INLINE, round, rint)       UNARY(INLINE, abs, fabs)         UNARY(INLINE, sqrt, sqrt)
UNARY(INLINE, exp, exp)          UNARY(INLINE, expm1, expm1)      UNARY(INLINE, log, log)
UNARY(INLINE, log1p, log1p)      UNARY(INLINE, log2, log2)        UNARY(INLINE, log10, log10)
UNARY(OUT_OF_LINE, sin, sin)     UNARY(OUT_OF_LINE, cos, cos)     UNARY(OUT_OF_LINE, tan, tan)
UNARY(OUT_OF_LINE, asin, asin)   UNARY(OUT_OF_LINE, acos, acos)   UNARY(OUT_OF_LINE, atan, atan)
UNARY(OUT_OF_LINE, sinh, sinh)   UNARY(OUT_OF_LINE, cosh, cosh)   UNARY(INLINE, tanh, tanh)
UNARY(OUT_OF_LINE, asinh, asinh) UNARY(OUT_OF_LINE, acosh, acosh) UNARY(OUT_OF_LINE, atanh, atanh)
BINARY(INLINE, copysign, copysign)       BINARY(INLINE, hypot, hypot)
BINARY(INLINE, nextafter, nextafter)     BINARY(OUT_OF_LINE, atan2, atan2)
BINARY(OUT_OF_LINE, pow, pow)            BINARY(OUT_OF_LINE, fmod, fmod)
UNARY(INLINE, exp2, exp2)        UNARY(OUT_OF_LINE, erf, erf)     UNARY(OUT_OF_LINE, erfc, erfc)
// clang-format on

#undef UNARY
#undef BINARY

    // Integers are whole already.
    template <class T>
    INLINE T ceil(T x) {
  return x;
}
template <class T>
INLINE T floor(T x) {
  return x;
}
template <class T>
INLINE T trunc(T x) {
  return x;
}
template <class T>
INLINE T round(T x) {
  return x;
}

template <class To, class From>
INLINE To astype(From x) {
  if constexpr (is_complex<From>) {
    return {RealOf<To>(x.re), RealOf<To>(x.im)};
  } else {
    return from_real<To>(RealOf<To>(x));
  }
}

template <class T>
INLINE T where(bool condition, T x, T y) {
  return choose(condition, x, y);
}

template <class T>
INLINE bool equal(T x, T y) {
  return x == y;
}
template <class T>
INLINE bool less(T x, T y) {
  return x < y;
}
template <class T>
INLINE bool less_equal(T x, T y) {
  return x <= y;
}
template <class T>
INLINE bool greater(T x, T y) {
  return x > y;
}
template <class T>
INLINE bool greater_equal(T x, T y) {
  return x >= y;
}

// Keeps the order of signed integers. The optimiser cannot turn a choice by these keys into a
// signed maximum, which ptxas may miscompile: see cuda/miscompilation.py.
template <class T>
INLINE Unsigned order_key(T x) {
  return opaque(Unsigned(Index(x)) ^ (Unsigned(1) << 63));
}

template <class T>
INLINE bool not_equal(T x, T y) {
  return x != y;
}

INLINE bool logical_not(bool x) { return !x; }
INLINE bool logical_and(bool x, bool y) { return x & y; }
INLINE bool logical_or(bool x, bool y) { return x | y; }
INLINE bool logical_xor(bool x, bool y) { return x != y; }

INLINE bool bitwise_invert(bool x) { return !x; }
template <class T>
INLINE T bitwise_invert(T x) {
  return T(~x);
}
template <class T>
INLINE T bitwise_and(T x, T y) {
  return T(x & y);
}
template <class T>
INLINE T bitwise_or(T x, T y) {
  return T(x | y);
}
template <class T>
INLINE T bitwise_xor(T x, T y) {
  return T(x ^ y);
}

template <class T>
INLINE T bitwise_left_shift(T x, T y) {
  return Unsigned(y) < 8 * sizeof(T) ? T(Unsigned(x) << y) : T(0);
}

template <class T>
INLINE T bitwise_right_shift(T x, T y) {
  return Unsigned(y) < 8 * sizeof(T) ? T(x >> y) : less(x, T(0)) ? T(-1) : T(0);
}

template <class T>
INLINE bool isnan(T x) {
  return not_equal(x, x);
}

template <class T>
INLINE bool isinf(T x) {
  if constexpr (is_real<T>) return abs(x) == infinity<T>();
  return false;
}

template <class T>
INLINE bool isfinite(T x) {
  if constexpr (is_real<T>) return abs(x) < infinity<T>();
  return true;
}

template <class T>
INLINE bool signbit(T x) {
  if constexpr (is_real<T>) return high_bits(x) < 0;
  return less(x, T(0));
}

// These five serve complex numbers too.
template <class T>
INLINE T negative(T x) {
  if constexpr (is_integer<T>) {
    return T(0 - Unsigned(x));
  } else {
    return negate(x);
  }
}

template <class T>
INLINE T add(T x, T y) {
  if constexpr (is_integer<T>) {
    return T(Unsigned(x) + Unsigned(y));
  } else {
    return xla_linalg::add(x, y);
  }
}

template <class T>
INLINE T subtract(T x, T y) {
  return xp::add(x, negative(y));
}

template <class T>
INLINE T multiply(T x, T y) {
  if constexpr (is_integer<T>) {
    return T(Unsigned(x) * Unsigned(y));
  } else {
    return xla_linalg::multiply(x, y);
  }
}

template <class T>
INLINE T square(T x) {
  return xp::multiply(x, x);
}

// sum + x y, for products of matrices.
template <class T>
INLINE T add_product(T sum, T x, T y) {
  if constexpr (is_integer<T>) {
    return add(sum, multiply(x, y));
  } else {
    return xla_linalg::add_product(sum, x, y);
  }
}

template <class T>
INLINE T abs(T x) {
  return signbit(x) ? negative(x) : x;
}

template <class T>
INLINE T sign(T x) {
  return isnan(x) ? x : T(int(greater(x, T(0))) - int(less(x, T(0))));
}

template <class T>
INLINE T maximum(T x, T y) {
  return x > y || isnan(x) ? x : y;
}
template <class T>
INLINE T minimum(T x, T y) {
  return x < y || isnan(x) ? x : y;
}

template <class T>
INLINE T divide(T x, T y) {
  return x / y;
}
template <class T>
INLINE T reciprocal(T x) {
  return 1 / x;
}

template <class T>
INLINE T remainder(T x, T y) {
  if constexpr (is_real<T>) {
    const T rest = fmod(x, y);
    return rest == 0 ? copysign(T(0), y) : (rest < 0) != (y < 0) ? rest + y : rest;
  } else {
    const T rest = y == 0 || (is_signed<T> && y == T(-1)) ? T(0) : T(x % y);
    return rest != 0 && signbit(rest) != signbit(y) ? T(rest + y) : rest;
  }
}

template <class T>
INLINE T floor_divide(T x, T y) {
  if constexpr (is_real<T>) {
    const T rest = fmod(x, y), quotient = (x - rest) / y - T(rest != 0 && (rest < 0) != (y < 0));
    const T whole = floor(quotient);
    if (y == 0) return x / y;
    return quotient == 0 ? copysign(T(0), x / y) : whole + T(quotient - whole > T(0.5));
  } else {
    if (y == 0) return 0;
    if (is_signed<T> && y == T(-1)) return negative(x);
    return T(x / y - (x % y != 0 && signbit(x) != signbit(y)));
  }
}

// x^count, by repeated squaring.
template <class T>
INLINE T whole_power(T x, Unsigned count) {
  T power = from_real<T>(1);
  for (bool first = true; count != 0; count /= 2, x = square(x)) {
    if (count % 2 == 0) continue;
    power = choose(first, x, xp::multiply(power, x));
    first = false;
  }
  return power;
}

// An integer's negative power is rounded to zero.
template <class T>
INLINE T pow(T x, T y) {
  return signbit(y) && abs(x) != 1 ? T(0) : whole_power(x, Unsigned(y));
}

// For a real exponent that is a constant, which leaves only its own case.
template <class T>
INLINE T constant_power(T x, T y) {
  if (y == 1 || y == 2 || y == 3 || y == 4) return whole_power(x, Unsigned(y));
  if (y == -1 || y == -2) return 1 / whole_power(x, Unsigned(-y));
  return y == T(0.5) ? sqrt(x) : y == T(-0.5) ? 1 / sqrt(x) : pow(x, y);
}

template <class T>
INLINE T logaddexp(T x, T y) {
  return x == y ? x + T(0.6931471805599453094) : maximum(x, y) + log1p(exp(-abs(x - y)));
}

// Whether x comes strictly before y in a sort, where NaN is the greatest.
template <class T>
INLINE bool precedes(T x, T y) {
  return x < y || (isnan(y) && !isnan(x));
}

}  // namespace xla_linalg::xp
