// Whether the rows of a Hermitian matrix differ in scale, as those of a covariance in mixed units
// do. Reflections mix such rows, and so lose the small eigenvalues. core/fallback/grading.py has
// much the same rules for whole arrays.
#pragma once

#include "../group.hpp"
#include "../scalar/division.hpp"

namespace xla_linalg {

// Scales that differ by under 2 max(n, 16) cost at most a digit. Returns that factor's log2.
INLINE int tolerated_binades(int n) {
  return 5 + (n > 16) + (n > 32) + (n > 64) + (n > 128) + (n > 256);
}

// The ratio of scales, as a log2, from which Jacobi's method is used. Below it our reflections keep
// as many digits as LAPACK's. It is higher for a large matrix, where Jacobi is slow, and for one
// with `both_signs` on its diagonal, since 1 % of random indefinite matrices have a smallish row.
template <class T>
INLINE IntOf<T> binades_for_jacobi(int n, BoolOf<T> both_signs) {
  if (n > 64) return is_single<T> ? 12 : 26;
  return choose(both_signs, IntOf<T>(12), IntOf<T>(tolerated_binades(n)));
}

template <class T>
INLINE BoolOf<T> differ_in_sign(T x, T y) {
  const BoolOf<T> first = real_part(x) < 0, second = real_part(y) < 0;
  return (first && !second) || (second && !first);
}

// Row i of D A D has d[i]^2 on its diagonal, and at most d[i] max(d) elsewhere. A row is small if
// both show that d[i]^2 is `binades` powers of two below the largest entry. The diagonal alone
// would mark many an indefinite matrix. Entries are given by their `exponent_bits`.
template <class T>
class Grading {
  using Int = IntOf<T>;
  using Real = RealOf<T>;

 public:
  INLINE Grading(Int largest, Int binades) {
    const BoolOf<T> finite = largest != exponent_bits(infinity<Real>());
    diagonal_bound_ = choose(finite, largest - (binades << Format<Real>::shift), Int(-1));
    row_bound_ = largest - ((binades + 1) >> 1 << Format<Real>::shift);
  }

  INLINE BoolOf<T> is_small_diagonal(Int entry) const { return entry <= diagonal_bound_; }
  INLINE BoolOf<T> is_small_entry(Int entry) const { return entry <= row_bound_; }

  // A row of zeros has no digits to lose.
  INLINE BoolOf<T> is_small_row(Int diagonal, Int row) const {
    return is_small_diagonal(diagonal) && is_small_entry(row) && row > 0;
  }

  // Collective. For a matrix in memory, of which it reads no more than it must.
  template <class Threads, class Entry>
  INLINE BoolOf<T> has_small_row(const Entry& entry, int n) const {
    BoolOf<T> found = false;
    Threads::each(0, n, [&](int i) {
      const Int diagonal = exponent_bits(real_part(entry(i, i)));
      if (!any(!found && is_small_diagonal(diagonal))) return;
      Int row = 0;
#pragma unroll 1
      for (int j = 0; j < n && any(is_small_entry(row)); ++j) {
        row = max(row, exponent_bits(entry(i, j)));
      }
      found = found || is_small_row(diagonal, row);
    });
    return Threads::any(found);
  }

 private:
  Int diagonal_bound_, row_bound_;
};

// Unlike the modulus, it cannot overflow.
template <class T>
INLINE RealOf<T> largest_part(T x) {
  if constexpr (is_complex<T>) {
    return max(fabs(x.re), fabs(x.im));
  } else {
    return fabs(x);
  }
}

// Collective, and ends with a barrier. Estimates each d[i]^2, which for a definite matrix is its
// diagonal entry, from the row's largest entry. Returns the largest entry of all.
template <class Threads, int Unroll = 1, class Real, class Entry>
INLINE Real find_row_scales(const Entry& entry, Real* scales, int n) {
  Threads::each(0, n, [&](int i) {
    Real row = 0;
#pragma unroll Unroll
    for (int j = 0; j < n; ++j) row = max(row, largest_part(entry(i, j)));
    scales[i] = row;
  });
  Threads::sync();
  Real largest = 0;
#pragma unroll 1
  for (int i = 0; i < n; ++i) largest = max(largest, scales[i]);
  Threads::sync();
  Threads::each(0, n, [&](int i) {
    const Real ratio = scales[i] * Scaling<Real>(exponent_bits(largest)).factor;
    scales[i] = max(fabs(real_part(entry(i, i))), scales[i] * (ratio * Real(0.25)));
  });
  Threads::sync();
  return largest;
}

// Collective. Finds the scales of the rows of a pencil's A, in units that give B a diagonal of
// ones, and says whether they are graded. If not, they are set to zero. `units` is scratch for n
// numbers.
template <class Threads, class Real, class A, class B>
INLINE BoolOf<Real> find_pencil_scales(const A& a, const B& b, Real* units, Real* scales, int n) {
  Threads::each(0, n, [&](int i) { units[i] = 1 / sqrt(real_part(b(i, i))); });
  Threads::sync();
  const auto entry = [&](int i, int j) {  // NaN counts as inf, so that such a pencil is not graded.
    const Real size = largest_part(a(i, j)) * units[i] * units[j];
    return choose(size < infinity<Real>(), size, infinity<Real>());
  };
  const Real largest = find_row_scales<Threads>(entry, scales, n);
  const Grading<Real> grading(exponent_bits(largest), tolerated_binades(n));
  BoolOf<Real> graded = false;
  Threads::each(
      0, n, [&](int i) { graded = graded || grading.is_small_diagonal(exponent_bits(scales[i])); });
  graded = Threads::any(graded);
  Threads::each(0, n, [&](int i) { scales[i] = choose(graded, scales[i], Real(0)); });
  return graded;
}

// An entry of the Hermitian matrix whose lower triangle is given.
template <class Lower>
INLINE auto hermitian_entry(const Lower& lower, int i, int j) {
  const auto x = lower(max(i, j), min(i, j));
  return i == j ? as_diagonal_entry(x) : conjugate_if(i < j, x);
}

}  // namespace xla_linalg
