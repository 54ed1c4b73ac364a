// Keeps the diagonal of exp(t A) accurate while t is doubled.
//
// If the rates in A differ widely, the fastest sets the first t. The slow ones then differ from 1
// on the diagonal by less than rounding, and every squaring would double what was lost. The other
// entries are small in themselves, and lose nothing. So more squarings than a part of the matrix
// needs do it no harm, whatever the order of the rows. core/fallback/scaling_and_squaring.py does
// the same.
#pragma once

#include "../../scalar/arithmetic.hpp"

namespace xla_linalg {

// So few squarings cost a few roundings at most, and go without this care.
constexpr int most_plain_squarings = 2;

template <class T>
INLINE T exponential(T x) {
  if constexpr (is_complex<T>) {
    return scale(T{cos(x.im), sin(x.im)}, exp(x.re));
  } else {
    return exp(x);
  }
}

// Entry (i, i) of y^2, less y(i, i)^2. Each row starts at its own column, so that banks do not
// conflict.
template <class Matrix>
INLINE auto cycles_through(int n, int i, const Matrix& y) {
  auto sum = decltype(negate(y(0, 0))){};
#pragma unroll 1
  for (int step = 1; step < n; ++step) {
    const int k = i + step < n ? i + step : i + step - n;
    sum = add_product(sum, y(i, k), y(k, i));
  }
  return sum;
}

// One place on the diagonal.
template <class T>
struct Diagonal {
  using Real = RealOf<T>;

  T exponent;  // of t A
  T excess;    // of exp(t A) - I

  // Doubles t, and returns the entry of exp(t A). `squared` is that of the plain product, which is
  // the better one far from 1, and above all once it has decayed.
  INLINE T advance(T squared, T cycles) {
    exponent = scale(exponent, Real(2));
    excess = add_scaled(add_product(cycles, excess, excess), excess, Real(2));
    const bool near_one = taxicab_norm(excess) < Real(0.5);
    T entry = choose(near_one, add(excess, T{1}), squared);
    bool keeps_excess = near_one;
    // Where no path leads back to a row, as in a triangle, the entry is a scalar's exponential.
    // The comparison rules out paths that cancel or underflow.
    if (is_zero(cycles) && taxicab_norm(exponent) >= Real(0.5)) {
      const T exact = exponential(exponent);
      if (taxicab_norm(add(entry, negate(exact))) < drift * taxicab_norm(entry)) {
        entry = exact;
        keeps_excess = false;
      }
    }
    excess = choose(keeps_excess, excess, add(entry, T{-1}));
    return entry;
  }

 private:
  static constexpr Real drift = 64 * (is_single<T> ? 0x1p-23 : 0x1p-52);
};

}  // namespace xla_linalg
