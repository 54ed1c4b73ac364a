// sqrtm, logm and the matrix equations, by the steps of core/ops/schur/.
#pragma once

#include "schur_form.hpp"
#include "triangular.hpp"

namespace xla_linalg::lapack {

// `_without_noise` of functions.py. Returns whether an eigenvalue is negative or mere noise.
template <class Real>
__attribute__((noinline)) bool remove_noise(const ComplexForm<Real>& form) {
  const auto& [t, rotations, noise] = form;
  constexpr double coupled = 8;
  bool is_on_cut = false;
  for (Index j = 0; j < t.rows; ++j) {
    const Real re = t(j, j).real(), im = t(j, j).imag();
    const bool is_zero = taxicab(t(j, j)) <= coupled * noise[j];
    if (std::abs(im) <= std::min<double>(noise[j], -re * std::sqrt(form.eps))) t(j, j) = re;
    is_on_cut |= is_zero || (re < 0 && t(j, j).imag() == 0);
    noise[j] = is_zero ? std::sqrt(coupled * noise[j]) : 0;
    for (Index i = 0; i < j && is_zero; ++i) {
      if (taxicab(t(i, j)) < noise[i] * noise[j]) t(i, j) = 0;
    }
  }
  return is_on_cut;
}

// x becomes left x right.
template <class T>
__attribute__((noinline)) void transform(Operands& on, Matrix<T> left, Matrix<T> x, Matrix<T> right,
                                         Matrix<T> spare) {
  multiply(on, left, x, spare), multiply(on, spare, right, x);
}

// Takes the real parts (0) or the imaginary ones (1), or all if T is complex.
template <class T>
void take_part(Matrix<std::complex<RealOf<T>>> from, int part, Matrix<T> to) {
  const T* entries = reinterpret_cast<T*>(from.data) + part;
  for (Index k = 0; k < to.size(); ++k) to.data[k] = entries[is_complex<T> ? k : 2 * k];
}

template <class T>
__attribute__((noinline)) bool root_or_logarithm(Operands& on, bool is_root) {
  using Real = RealOf<T>;
  using Value = std::complex<Real>;
  SchurForm<T> form(on, on.input<T>(0));
  if (!form.find(on)) return false;
  const bool has_two_parts = remove_noise(form) && !is_complex<T>;
  const Triangular<Real> triangular(on);
  if (is_root) triangular.take_root(form.t);
  if (!is_root && !triangular.take_logarithm(form.t)) return false;
  form.rotate(form.t, false, -1), form.rotate(form.t, true, -1);
  const Index n = form.t.rows;
  const Matrix<Value> result = on.output<Value>(0, n, n);
  const Matrix<T> x = on.scratch<T>(n, n);
  for (int part = 0; part <= has_two_parts; ++part) {
    take_part(form.t, part, x);
    transform(on, form.z, x, form.z.adjoint(), form.a);
    rescale(x, form.sizes.units, form.sizes.inverses);
    transpose_in_place(x.data, n);
    for (Index k = 0; k < n * n; ++k) {
      result.data[k] = part ? Value(result.data[k].real(), std::real(x.data[k])) : x.data[k];
    }
  }
  return is_finite(result);
}

template <class T, bool IsRoot>
bool matrix_function(Operands& on) {
  return root_or_logarithm<T>(on, IsRoot);
}

// The test of sylvester.py, and that of the kernels' pivots.
template <class Real>
__attribute__((noinline)) bool is_singular(const ComplexForm<Real>& left,
                                           const ComplexForm<Real>& right) {
  for (Index j = 0; j < right.t.rows; ++j) {
    for (Index i = 0; i < left.t.rows; ++i) {
      const double cancelled = taxicab(left.t(i, i)) * (8 * left.eps);
      const double gap = taxicab(left.t(i, i) + std::conj(right.t(j, j)));
      if (!(gap > std::max(left.noise[i] + right.noise[j], cancelled))) return true;
    }
  }
  return false;
}

// Solves R Y + Y S^H = C in place, for R and S as they were before their rotations. S^H is upper
// triangular too, once its rows and columns are reversed.
template <class Real>
__attribute__((noinline)) void solve_in_bases(Operands& on, const ComplexForm<Real>& left,
                                              const ComplexForm<Real>& right,
                                              Matrix<std::complex<Real>> y) {
  const auto s = on.copied(right.t.adjoint());
  std::reverse(s.data, s.data + s.size());
  const auto reverse_columns = [y] {
    for (Index j = 0; j < y.columns / 2; ++j) {
      std::swap_ranges(&y(0, j), &y(0, j + 1), &y(0, y.columns - 1 - j));
    }
  };
  left.rotate(y, true, 1), right.rotate(y, false, 1), reverse_columns();
  Triangular<Real>(on).solve(left.t, s, y);
  reverse_columns(), left.rotate(y, true, -1), right.rotate(y, false, -1);
}

// Replaces x by the solution X of A X + X B^H = x.
template <class T>
__attribute__((noinline)) void solve_by_forms(Operands& on, const SchurForm<T>& of_a,
                                              const SchurForm<T>& of_b, Matrix<T> x) {
  const Matrix<T> spare = on.scratch<T>(x.rows, x.columns);
  const auto y = on.scratch<std::complex<RealOf<T>>>(x.rows, x.columns);
  rescale(x, of_a.sizes.inverses, of_b.sizes.inverses);
  transform(on, of_a.z.adjoint(), x, of_b.z, spare);
  std::copy_n(x.data, x.size(), y.data);
  solve_in_bases(on, of_a, of_b, y);
  take_part(y, 0, x);
  transform(on, of_a.z, x, of_b.z.adjoint(), spare);
  rescale(x, of_a.sizes.units, of_b.sizes.units);
}

template <class T>
__attribute__((noinline)) bool solve_continuous(Operands& on, const SchurForm<T>& of_a,
                                                const SchurForm<T>& of_b) {
  if (is_singular(of_a, of_b)) return false;
  const Matrix<T> x = on.copied(on.input<T>(on.job.input_count - 1));
  solve_by_forms(on, of_a, of_b, x);
  copy(x, on.output<T>(0, x.rows, x.columns));
  return is_finite(x);
}

template <class T>
bool sylvester(Operands& on) {
  SchurForm<T> of_a(on, on.input<T>(0)), of_b(on, on.input<T>(1).adjoint());
  return of_a.find(on, of_b.least_norm) && of_b.find(on, of_a.least_norm) &&
         solve_continuous(on, of_a, of_b);
}

template <class T>
bool lyapunov(Operands& on) {
  SchurForm<T> form(on, on.input<T>(0));
  return form.find(on) && solve_continuous(on, form, form);
}

// Writes W = (A + d I)^-1, and returns W (A - d I). The sign d puts the pole far from most values.
template <class T>
Matrix<T> cayley_transform(Operands& on, Matrix<T> a, Matrix<T> w) {
  const Index n = a.rows;
  RealOf<T> trace = 0;
  for (Index k = 0; k < n; ++k) trace += std::real(a(k, k));
  const RealOf<T> d = trace < 0 ? -1 : 1;
  const Matrix<T> sum = on.copied(a), difference = on.copied(a);
  for (Index k = 0; k < n; ++k) sum(k, k) += d, difference(k, k) -= d;
  Index info, *pivots = on.scratch<Index>(n).data;
  call(on.job.library.getrf, n, n, sum.data, n, pivots, &info);
  std::fill_n(w.data, w.size(), T(0));
  for (Index k = n - 1; k >= 0; --k) {
    w(k, k) = 1, std::swap_ranges(&w(0, k), &w(0, k + 1), &w(0, pivots[k] - 1));
  }
  substitute(on.job, sum, false, true, w), substitute(on.job, sum, true, false, w);
  multiply(on, w, difference, sum);
  return sum;
}

// A X A^H - X + Q = 0 becomes B X + X B^H = -2 W Q W^H. That magnifies errors if an eigenvalue is
// near the pole, which the residual shows and a step of refinement usually mends.
template <class T>
bool stein(Operands& on) {
  using Real = RealOf<T>;
  constexpr int most_roundings = 8;
  Balanced<T> given(on, on.input<T>(0));
  if (!given.balance(1)) return false;
  const Matrix<T> a = given.a, q = on.copied(on.input<T>(1));
  const Index n = a.rows;
  const Matrix<T> w = on.scratch<T>(n, n), x = on.scratch<T>(n, n);
  SchurForm<T> form(on, cayley_transform(on, a, w));
  if (!form.find(on)) return false;
  const double size = std::max(1.0, given.sizes.largest_line);
  for (Index k = 0; k < n; ++k) {  // The rounding of A's eigenvalues passes to those of B.
    form.noise[k] += std::norm(Real(1) - form.t(k, k)) * (size * form.rounding());
  }
  if (is_singular(form, form)) return false;
  rescale(q, given.sizes.inverses, given.sizes.inverses);
  const Matrix<T> residual = on.copied(q), spare = form.a;
  const double tolerated = std::sqrt(n) * form.eps * (1 + sum_of_squares(a.data, n * n) / n);
  std::fill_n(x.data, n * n, T(0));
  for (int step = 0; step < 2; ++step) {
    transform(on, w, residual, w.adjoint(), spare);
    solve_by_forms(on, form, form, residual);
    for (Index k = 0; k < n * n; ++k) {
      x.data[k] -= residual.data[k] * Real(2), residual.data[k] = q.data[k] - x.data[k];
    }
    multiply(on, a, x, spare), multiply(on, spare, a.adjoint(), residual, T(1), T(1));
    const double error = sum_of_squares(residual.data, n * n) / sum_of_squares(x.data, n * n);
    if (is_ordinary(x) && std::sqrt(error) <= most_roundings * tolerated) {
      rescale(x, given.sizes.units, given.sizes.units);
      copy(x, on.output<T>(0, n, n));
      return is_finite(x);
    }
  }
  return false;
}

}  // namespace xla_linalg::lapack
