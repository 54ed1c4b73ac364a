// LU and Cholesky, and all that follows from their factors.
#pragma once

#include <numeric>

#include "blas.hpp"

namespace xla_linalg::lapack {

enum Sweep { no_sweep, unit_sweep, general_sweep };  // as in thread_warp/substitution.hpp

// A LAPACK may multiply by the reciprocal of a pivot, in place of dividing.
template <class T>
constexpr double least_pivot = 4 * std::numeric_limits<RealOf<T>>::min();

// It has no branch, so that adjacent numbers are tested a vector at a time.
template <class T>
INLINE bool are_within(const T* x, Index count, Index stride, double least, bool or_zero = false) {
  const RealOf<T> low = least, high = 1 / least;
  int passed = true;
  for (Index k = 0; k < count; ++k) {
    RealOf<T> size = std::abs(std::real(x[k * stride]));
    if constexpr (is_complex<T>) size += std::abs(x[k * stride].imag());
    passed &= ((size >= low) & (size <= high)) | (or_zero & (size == 0));
  }
  return passed;
}

template <class T>
bool has_pivots_within(Matrix<T> a, double least, bool or_zero = false) {
  const Index count = std::min(a.rows, a.columns);
  return are_within(a.data, count, a.row_stride + a.column_stride, least, or_zero);
}

template <class T>
bool cholesky(Operands& on) {
  // If U^H U = A, then U^T is the lower factor of A^T.
  const Matrix<T> a = on.input<T>(0), lower = on.output<T>(0, a.rows, a.rows).transposed();
  copy_lower(on.job.upper ? a.transposed() : a, lower);
  keep_triangle(lower, false);
  if (!is_ordinary(lower)) return false;
  Index info;
  call(on.job.library.potrf, 'L', a.rows, lower.data, a.rows, &info);
  // Some let through a pivot that is zero or has become NaN.
  if (info != 0 || !has_pivots_within(lower, least_pivot<T>)) return false;
  if (!on.job.upper) transpose_in_place(lower.data, a.rows);
  return true;
}

// It takes under a quarter of the products that a solve and a product would.
template <class T>
bool cholesky_inverse(Operands& on) {
  const Matrix<T> a = on.input<T>(0), x = on.output<T>(0, a.rows, a.rows).transposed();
  const Index n = a.rows;
  copy_lower(on.job.upper ? a.transposed() : a, x);
  keep_triangle(x, false);
  if (!is_ordinary(x) || !has_pivots_within(x, least_pivot<T>)) return false;
  for (Index k = 0; k < n; ++k) {
    if (std::imag(x(k, k)) != 0) return false;  // LAPACK would drop it.
  }
  Index info;
  call(on.job.library.potri, 'L', n, x.data, n, &info);
  if (info != 0 || !is_finite(x)) return false;
  for (Index j = 0; j < n; ++j) {
    for (Index i = j + 1; i < n; ++i) {
      T& below = x(i, j);
      T mirrored = below;
      if constexpr (is_complex<T>) mirrored = std::conj(below);
      if (!on.job.upper) std::swap(below, mirrored);  // The result lies by rows.
      x(j, i) = mirrored;
    }
  }
  return true;
}

// Factors the first input into `lu`, and returns the pivots or null.
template <class T>
Index* factor(Operands& on, Matrix<T> lu) {
  copy(on.input<T>(0), lu);
  if (!is_ordinary(lu)) return nullptr;
  Index info, *pivots = on.scratch<Index>(std::min(lu.rows, lu.columns)).data;
  call(on.job.library.getrf, lu.rows, lu.columns, lu.data, lu.rows, pivots, &info);
  return is_finite(lu) ? pivots : nullptr;  // MKL's can overflow at low rank.
}

// Returns the pivots that came as the last input, or null if they are not LAPACK's.
inline Index* given_pivots(Operands& on) {
  const Matrix<int> given = on.input<int>(on.job.input_count - 1);
  Index* pivots = on.scratch<Index>(given.columns).data;
  for (Index k = 0; k < given.columns; ++k) {
    pivots[k] = given(0, k);
    if (pivots[k] <= k || pivots[k] > given.columns) return nullptr;
  }
  return pivots;
}

template <class T>
bool lu_factor(Operands& on) {
  const Matrix<T> a = on.input<T>(0), result = on.output<T>(0, a.rows, a.columns);
  const Matrix<T> lu = on.staged(result);
  const Index* pivots = factor(on, lu);
  if (!pivots || !has_pivots_within(lu, least_pivot<T>, true)) return false;
  deliver(lu, result);
  std::copy_n(pivots, std::min(a.rows, a.columns), on.output<int>(1).data);
  return true;
}

// The outputs are P, L and U.
template <class T>
bool lu(Operands& on) {
  const Index m = on.job.inputs[0].rows, n = on.job.inputs[0].columns, r = std::min(m, n);
  const Matrix<T> p = on.output<T>(0, m, m), l = on.output<T>(1, m, r), u = on.output<T>(2, r, n);
  const Matrix<T> both = m >= n ? l : u, staged = on.staged(both);
  const Index* pivots = factor(on, staged);
  if (!pivots || !has_pivots_within(staged, least_pivot<T>, true)) return false;
  deliver(staged, both);
  copy(both.corner(r, r), m >= n ? u : l);
  keep_triangle(l.transposed(), true), keep_triangle(u.transposed(), false);
  Index* origins = on.scratch<Index>(m).data;
  std::iota(origins, origins + m, 0);
  for (Index k = 0; k < r; ++k) l(k, k) = 1, std::swap(origins[k], origins[pivots[k] - 1]);
  std::fill_n(p.data, p.size(), T(0));
  for (Index k = 0; k < m; ++k) p(origins[k], k) = 1;
  return true;
}

// Writes the determinant, or its sign and logarithm, from this output on.
template <class T>
bool determinant(Operands& on, Matrix<T> lu, const Index* pivots, int output, bool logarithmic) {
  if (!has_pivots_within(lu, least_ordinary<T>)) return false;
  using Wide = std::conditional_t<is_complex<T>, std::complex<double>, double>;
  Wide mantissa = 1;
  Index exponent = 0;
  const auto normalize = [&] {
    const int shift = std::ilogb(largest_part(mantissa));
    mantissa *= std::ldexp(1.0, -shift), exponent += shift;
  };
  for (Index k = 0; k < lu.rows; ++k) {
    mantissa *= Wide(pivots[k] == k + 1 ? lu(k, k) : -lu(k, k));
    if (!is_within(largest_part(mantissa), least_ordinary<double>)) normalize();
  }
  if (exponent != 0) normalize();
  if constexpr (is_complex<T>) mantissa = lu.conjugated ? std::conj(mantissa) : mantissa;
  T& result = *on.output<T>(output).data;
  if (logarithmic) {
    const double modulus = std::abs(mantissa);
    result = T(mantissa / modulus);
    *on.output<RealOf<T>>(output + 1).data = std::log(modulus) + exponent * std::log(2.0);
  } else if constexpr (is_complex<T>) {
    result = T(std::scalbln(mantissa.real(), exponent), std::scalbln(mantissa.imag(), exponent));
  } else {
    result = std::scalbln(mantissa, exponent);
  }
  return true;
}

template <class T>
bool det(Operands& on) {
  const Matrix<T> lu = on.scratch<T>(on.job.inputs[0].rows, on.job.inputs[0].rows);
  const Index* pivots = factor(on, lu);
  return pivots && determinant(on, lu, pivots, 0, on.job.logarithmic);
}

template <class T>
bool lu_det(Operands& on) {
  const Index* pivots = given_pivots(on);
  return pivots && determinant(on, on.input<T>(0), pivots, 0, on.job.logarithmic);
}

// MKL solves for fewer right-hand sides far more quickly if they lie by columns.
constexpr Index fewest_by_rows = 32;

// The first output, which starts as the second input or as the identity.
template <class T>
struct Solution {
  Solution(Operands& on, Index n, bool of_identity)
      : result(on.output<T>(0, n, of_identity ? n : on.job.inputs[1].columns)),
        is_staged(result.columns > 1 && result.columns < fewest_by_rows),
        x(is_staged ? on.staged(result) : result) {
    if (of_identity) {
      std::fill_n(x.data, x.size(), T(0));
      for (Index k = 0; k < n; ++k) x(k, k) = 1;
    } else {
      copy(on.input<T>(1), x);
    }
  }

  void exchange_rows(const Index* pivots, bool backwards) const {
    for (Index step = 0; step < x.rows; ++step) {
      const Index k = backwards ? x.rows - 1 - step : step, other = pivots[k] - 1;
      if (other == k) continue;
      if (is_staged) {
        for (Index j = 0; j < x.columns; ++j) std::swap(x(k, j), x(other, j));
      } else {
        std::swap_ranges(&x(k, 0), &x(k, 0) + x.columns, &x(other, 0));
      }
    }
  }

  void finish() const {
    if (is_staged) deliver(x, result);
  }

  const Matrix<T> result;
  const bool is_staged;
  const Matrix<T> x;
};

constexpr Index least_panel = 64, most_panels = 4;

// The identity, which lies by rows, becomes L^-1. Each panel of its columns starts with zeros, and
// skipping those saves up to a quarter of the work of an inverse.
template <class T>
void invert_unit_lower(const Job& job, Matrix<T> lu, Matrix<T> x) {
  const Index n = lu.rows, panels = std::min(n / least_panel, most_panels);
  for (Index k = 0; k < panels; ++k) {
    const Index j = n * k / panels, end = n * (k + 1) / panels;
    Matrix<T> triangle = lu.corner(n - j, n - j), panel = x.corner(n - j, end - j);
    triangle.data = &lu(j, j), panel.data = &x(j, j);
    substitute(job, triangle, false, true, panel);
  }
}

// X becomes X P^T, where A = P L U.
template <class T>
void exchange_columns(Matrix<T> x, const Index* pivots) {
  for (Index i = 0; i < x.rows; ++i) {
    T* row = &x(i, 0);
    for (Index k = x.columns - 1; k >= 0; --k) std::swap(row[k], row[pivots[k] - 1]);
  }
}

// Without a second input, it inverts.
template <class T>
bool solve(Operands& on) {
  const Job& job = on.job;
  const Matrix<T> lu = on.scratch<T>(job.inputs[0].rows, job.inputs[0].rows);
  const Index* pivots = factor(on, lu);
  if (!pivots || !has_pivots_within(lu, least_pivot<T>)) return false;
  if (job.with_slogdet && !determinant(on, lu, pivots, 1, true)) return false;
  const Solution<T> solution(on, lu.rows, job.input_count == 1);
  const bool by_panels = job.input_count == 1 && lu.rows >= 2 * least_panel;
  if (by_panels) {
    invert_unit_lower(job, lu, solution.x);
  } else {
    solution.exchange_rows(pivots, false);
    substitute(job, lu, false, true, solution.x);
  }
  substitute(job, lu, true, false, solution.x);
  if (by_panels) exchange_columns(solution.x, pivots);
  solution.finish();
  return true;
}

// Screening a triangle takes as long as solving with it. But a column of the solution that has no
// zero has met all of its entries, so if that is finite then so are they, and no pivot is zero.
template <class T>
bool was_sound(Matrix<T> a, bool upper, bool unit, Matrix<T> x) {
  const bool is_nonzero = x.row_stride == 1
                              ? are_within(x.data, x.rows, 1, least_pivot<T>)
                              : are_within(x.data, x.rows, x.row_stride, least_pivot<T>);
  if (is_nonzero) return true;
  if (!unit && !has_pivots_within(a, least_pivot<T>)) return false;
  if (!a.is_by_columns()) a = a.transposed(), upper = !upper;
  double total = 0;
  for (Index j = 1; j < a.rows; ++j) {
    total += upper ? sum_of_squares(&a(0, j), j) : sum_of_squares(&a(j, j - 1), a.rows - j);
  }
  return std::isfinite(total);
}

// Solves with one triangle or two. If the pivots follow the factors at once, it inverts.
template <class T>
bool sweeps(Operands& on) {
  const Job& job = on.job;
  const Matrix<T> a = readable(on, on.input<T>(0));
  const Index* pivots = job.pivoted ? given_pivots(on) : nullptr;
  if (job.pivoted && !pivots) return false;
  const Solution<T> solution(on, a.rows, !job.inputs[1].is_floating);
  if (pivots && !job.forward_adjoint) solution.exchange_rows(pivots, false);
  for (const bool upper : {false, true}) {
    const Index sweep = upper ? job.backward : job.forward;
    if (sweep == no_sweep) continue;
    const Matrix<T> system = (upper ? job.backward_adjoint : job.forward_adjoint) ? a.adjoint() : a;
    substitute(job, system, upper, sweep == unit_sweep, solution.x);
    if (!was_sound(system, upper, sweep == unit_sweep, solution.x)) return false;
  }
  if (pivots && job.forward_adjoint) solution.exchange_rows(pivots, true);
  solution.finish();
  return true;
}

}  // namespace xla_linalg::lapack
