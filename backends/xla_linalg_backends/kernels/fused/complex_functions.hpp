// The Array API's elementwise functions of complex numbers. Branch cuts and special values are
// those of C's annex G, as NumPy's are. The inverse functions follow W. Kahan, "Branch cuts for
// complex elementary functions" (1987).
#pragma once

#include "real_functions.hpp"

namespace xla_linalg::xp {

template <class R>
constexpr R ln2 = R(0.6931471805599453094);
template <class R>
constexpr R half_pi = R(1.5707963267948966192);
template <class R>
constexpr R huge = R(is_single<R> ? 0x1p26 : 0x1p56);  // 1 is below its rounding error

template <class R>
INLINE R real(Complex<R> z) {
  return z.re;
}
template <class R>
INLINE R imag(Complex<R> z) {
  return z.im;
}
template <class R>
INLINE Complex<R> conj(Complex<R> z) {
  return conjugate(z);
}
template <class R>
INLINE R abs(Complex<R> z) {
  return hypot(z.re, z.im);
}
template <class R>
INLINE Complex<R> round(Complex<R> z) {
  return {round(z.re), round(z.im)};
}
template <class R>
INLINE bool equal(Complex<R> z, Complex<R> w) {
  return (z.re == w.re) & (z.im == w.im);
}
template <class R>
INLINE bool not_equal(Complex<R> z, Complex<R> w) {
  return !equal(z, w);
}
template <class R>
INLINE bool isnan(Complex<R> z) {
  return isnan(z.re) || isnan(z.im);
}
template <class R>
INLINE bool isinf(Complex<R> z) {
  return isinf(z.re) || isinf(z.im);
}
template <class R>
INLINE BoolOf<R> isfinite(Complex<R> z) {
  return isfinite(z.re) && isfinite(z.im);
}

// i conj(z), which turns each hyperbolic function that is odd into its circular one.
template <class R>
INLINE Complex<R> swapped(Complex<R> z) {
  return {z.im, z.re};
}

// Smith's method. Quotients with one denominator share its two divisions.
template <class R>
INLINE Complex<R> divide(Complex<R> z, Complex<R> w) {
  const bool flat = abs(w.re) >= abs(w.im), by_zero = w.re == 0 && w.im == 0;
  const R large = flat ? w.re : w.im, small = flat ? w.im : w.re, ratio = small / large;
  const R factor = 1 / (by_zero ? R(0) : large + small * ratio);
  const Complex<R> turned{flat ? z.re + z.im * ratio : z.re * ratio + z.im,
                          flat ? z.im - z.re * ratio : z.im * ratio - z.re};
  return scale(choose(by_zero, z, turned), factor);
}

template <class R>
INLINE Complex<R> reciprocal(Complex<R> z) {
  const bool flat = abs(z.re) >= abs(z.im);
  const R large = flat ? z.re : z.im, small = flat ? z.im : z.re, ratio = small / large;
  const R denominator = large + small * ratio;
  return {(flat ? 1 : ratio) / denominator, -(flat ? ratio : 1) / denominator};
}

template <class R>
INLINE Complex<R> sign(Complex<R> z) {
  const R length = abs(z);
  if (length == 0) return {0, 0};
  if (isinf(z.re) && !isinf(z.im)) return {sign(z.re), 0};
  if (isinf(z.im) && !isinf(z.re)) return {0, sign(z.im)};
  return {z.re / length, z.im / length};
}

// An even power of two that keeps the modulus of the product in the normal range.
template <class R>
INLINE int safe_exponent(Complex<R> z) {
  const R size = taxicab_norm(z);
  return size > R(0x1p100) ? -2 : size < R(0x1p-100) ? 60 : 0;
}

template <class R>
OUT_OF_LINE Complex<R> sqrt(Complex<R> z) {
  if (isinf(z.im)) return {infinity<R>(), z.im};
  if (is_zero(z)) return {0, z.im};
  const int exponent = safe_exponent(z);
  const Complex<R> w = scale(z, ldexp(R(1), exponent));
  const R large = sqrt((abs(w.re) + abs(w)) / 2) * ldexp(R(1), -exponent / 2);
  const R small = abs(z.im) / (2 * large);
  return {z.re >= 0 ? large : small, copysign(z.re >= 0 ? small : large, z.im)};
}

// factor e^x (cos y + i sin y), where e^x alone may overflow.
template <class R>
INLINE Complex<R> from_polar(R factor, R x, R y) {
  const Complex<R> direction{cos(y), sin(y)};
  if (x < 80) return scale(direction, factor * exp(x));
  const R root = exp(x / 2);
  return scale(scale(direction, factor * root), root);
}

template <class R>
OUT_OF_LINE Complex<R> exp(Complex<R> z) {
  if (z.im == 0) return {exp(z.re), z.im};
  if (isinf(z.re) && !isfinite(z.im)) {
    return {z.re < 0 ? R(0) : z.re, z.re < 0 ? copysign(R(0), z.im) : not_a_number<R>()};
  }
  return from_polar(R(1), z.re, z.im);
}

template <class R>
OUT_OF_LINE Complex<R> expm1(Complex<R> z) {
  const R half_sine = sin(z.im / 2);
  return {expm1(z.re) * cos(z.im) - 2 * half_sine * half_sine, exp(z.re) * sin(z.im)};
}

template <class R>
OUT_OF_LINE R log_modulus(Complex<R> z) {
  const int exponent = safe_exponent(z);
  const R length = abs(scale(z, ldexp(R(1), exponent)));
  if (exponent != 0 || !(length > R(0.7) && length < R(1.7))) {
    return fma(R(-exponent), ln2<R>, log(length));
  }
  const R large = maximum(abs(z.re), abs(z.im)), small = minimum(abs(z.re), abs(z.im));
  return log1p(fma(small, small, fma(large, large, R(-1)))) / 2;
}

template <class R>
INLINE Complex<R> log(Complex<R> z) {
  return {log_modulus(z), atan2(z.im, z.re)};
}
template <class R>
INLINE Complex<R> log2(Complex<R> z) {
  return scale(log(z), R(1.4426950408889634074));
}
template <class R>
INLINE Complex<R> log10(Complex<R> z) {
  return scale(log(z), R(0.4342944819032518277));
}

template <class R>
OUT_OF_LINE Complex<R> log1p(Complex<R> z) {
  if (!(taxicab_norm(z) < R(0.5))) return log(Complex<R>{1 + z.re, z.im});
  return {log1p(fma(z.im, z.im, z.re * (2 + z.re))) / 2, atan2(z.im, 1 + z.re)};
}

template <class R>
OUT_OF_LINE Complex<R> pow_of_any(Complex<R> z, Complex<R> w) {
  if (is_zero(w)) return {1, 0};
  if (is_zero(z)) return choose(w.re > 0, Complex<R>{}, not_a_number<Complex<R>>());
  if (w.im != 0 || w.re != trunc(w.re) || abs(w.re) >= 100) return exp(xp::multiply(w, log(z)));
  const Complex<R> power = whole_power(z, Unsigned(abs(w.re)));
  return choose(w.re < 0, divide(Complex<R>{1, 0}, power), power);
}

template <class R>
INLINE Complex<R> pow(Complex<R> z, Complex<R> w) {
  if (w.re == 2 && w.im == 0) return square(z);
  return pow_of_any(z, w);
}

template <class R>
OUT_OF_LINE Complex<R> sinh(Complex<R> z) {
  if (z.im == 0) return {sinh(z.re), z.im};
  if (!isfinite(z.im) && z.re == 0) return {z.re, not_a_number<R>()};
  if (!isfinite(z.im) && isinf(z.re)) return {infinity<R>(), not_a_number<R>()};
  if (abs(z.re) < 40) return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)};
  const Complex<R> w = from_polar(R(0.5), abs(z.re), z.im);
  return {sign(z.re) * w.re, w.im};
}

template <class R>
OUT_OF_LINE Complex<R> cosh(Complex<R> z) {
  if (z.im == 0) return {cosh(z.re), copysign(R(0), z.re) * z.im};
  if (!isfinite(z.im) && z.re == 0) return {not_a_number<R>(), 0};
  if (!isfinite(z.im) && isinf(z.re)) return {infinity<R>(), not_a_number<R>()};
  if (abs(z.re) < 40) return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)};
  const Complex<R> w = from_polar(R(0.5), abs(z.re), z.im);
  return {w.re, sign(z.re) * w.im};
}

template <class R>
OUT_OF_LINE Complex<R> tanh(Complex<R> z) {
  if (z.im == 0) return {tanh(z.re), z.im};
  if (!isfinite(z.im) && isinf(z.re)) return {sign(z.re), copysign(R(0), z.im)};
  if (!isfinite(z.im) && z.re == 0) return {z.re, not_a_number<R>()};
  const R sine = sin(z.im), cosine = cos(z.im);
  if (abs(z.re) > 20 && isfinite(z.im)) {
    return {sign(z.re), 4 * sine * cosine * exp(-2 * abs(z.re))};
  }
  const R s = sinh(z.re), denominator = fma(s, s, cosine * cosine);
  return {s * cosh(z.re) / denominator, sine * cosine / denominator};
}

template <class R>
INLINE Complex<R> sin(Complex<R> z) {
  return swapped(sinh(swapped(z)));
}
template <class R>
INLINE Complex<R> cos(Complex<R> z) {
  return cosh(Complex<R>{-z.im, z.re});
}
template <class R>
INLINE Complex<R> tan(Complex<R> z) {
  return swapped(tanh(swapped(z)));
}

// The real part of asin or acos, and the imaginary part of asin.
template <class R>
OUT_OF_LINE Complex<R> inverse_sine(Complex<R> z, bool complement) {
  if (!(taxicab_norm(z) < huge<R>)) {
    const R height = z.re == 0 ? R(1) : abs(z.im);  // The angle is known even if that is NaN.
    return {complement ? atan2(height, z.re) : atan2(z.re, height),
            copysign(log_modulus(z) + ln2<R>, z.im)};
  }
  const Complex<R> a = sqrt(Complex<R>{1 - z.re, -z.im}), b = sqrt(Complex<R>{1 + z.re, z.im});
  return {complement ? 2 * atan2(a.re, b.re) : atan2(z.re, a.re * b.re - a.im * b.im),
          asinh(a.re * b.im - a.im * b.re)};
}

template <class R>
INLINE Complex<R> asin(Complex<R> z) {
  return inverse_sine(z, false);
}
template <class R>
INLINE Complex<R> acos(Complex<R> z) {
  return conjugate(inverse_sine(z, true));
}
template <class R>
INLINE Complex<R> asinh(Complex<R> z) {
  return swapped(asin(swapped(z)));
}

template <class R>
INLINE Complex<R> acosh(Complex<R> z) {
  const Complex<R> w = acos(z);
  return {abs(w.im), copysign(w.re, z.im)};
}

template <class R>
OUT_OF_LINE Complex<R> atanh(Complex<R> z) {
  const R x = abs(z.re), y = abs(z.im);
  Complex<R> w;
  if (isinf(z) || x + y > huge<R>) {
    w = {isinf(z) ? R(0) : reciprocal(Complex<R>{x, y}).re, isnan(y) ? y : half_pi<R>};
  } else if (x == 1 && y < 1 / huge<R>) {
    w = {(ln2<R> - log(y)) / 2, y == 0 ? y : half_pi<R> / 2};
  } else {
    w = {x == 0 ? x : log1p(4 * x / fma(1 - x, 1 - x, y * y)) / 4,
         atan2(2 * y, fma(1 - x, 1 + x, -y * y)) / 2};
  }
  return {copysign(w.re, z.re), copysign(w.im, z.im)};
}

template <class R>
INLINE Complex<R> atan(Complex<R> z) {
  return swapped(atanh(swapped(z)));
}

}  // namespace xla_linalg::xp
