// sqrtm, logm and the matrix equations, by the steps of core/ops/schur/.
#pragma once

#include "schur_form.hpp"
#include "triangular.hpp"

namespace xla_linalg::lapack {

// Near a singularity or the cut, rounding decides what a matrix gets. Up to the `largest_lone` of
// tuning.py, one that is within this `margin` of its noise is left to the kernels, as in any batch.
constexpr Index largest_in_kernels = 48;
constexpr double margin = 16;

template <class Real>
__attribute__((noinline)) bool is_nearly_singular(Operands& on, const ComplexForm<Real>& form) {
  const Index n = form.t.rows;
  if (n > largest_in_kernels) return false;
  const auto x = on.scratch<std::complex<Real>>(n + 1);
  std::copy_n(form.noise, n, x.data), x(n, 0) = 0;
  Triangular<Real>(on).solve(form.t, x.from(n, 0), x.corner(n, 1));
  return !(sum_of_squares(x.data, n) * (margin * margin) < 1);
}

// `_without_noise` of functions.py. Returns whether an eigenvalue is negative or mere noise.
template <class Real>
__attribute__((noinline)) bool remove_noise(const ComplexForm<Real>& form, bool is_root) {
  const auto& [t, rotations, noise] = form;
  constexpr double coupled = 8;
  bool is_on_cut = false;
  for (Index j = 0; j < t.rows; ++j) {
    const Real re = t(j, j).real(), im = t(j, j).imag();
    const bool is_zero = taxicab(t(j, j)) <= coupled * noise[j];
    if (std::abs(im) <= std::min<double>(noise[j], -re * std::sqrt(form.eps))) t(j, j) = re;
    if (is_root && taxicab(t(j, j)) < noise[j] * form.eps) t(j, j) = 0;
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
  const Index n = form.t.rows;
  const bool is_doubtful = is_nearly_singular(on, form);
  const bool has_two_parts = remove_noise(form, is_root) && !is_complex<T>;
  for (Index k = 0; k < n && n <= largest_in_kernels; ++k) {
    const Value value = form.t(k, k);
    if (value.imag() < 0 && value.imag() > value.real() * form.rounding()) return false;
  }
  const double norm = std::sqrt(sum_of_squares(form.t.data, n * n));
  const Triangular<Real> triangular(on, is_root ? norm * form.eps : 0);
  if (is_root) {  // A zero eigenvalue does harm only if it is defective, which inflates the root.
    triangular.take_root(form.t);
    if (is_doubtful && sum_of_squares(form.t.data, n * n) > 2 * std::sqrt(n) * norm) return false;
  } else if (is_doubtful || !triangular.take_logarithm(form.t)) {
    return false;
  }
  form.rotate(form.t, false, -1), form.rotate(form.t, true, -1);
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

template <class T>
bool is_upper_triangular(Matrix<T> a) {
  for (Index i = a.rows - 1; i > 0; --i) {
    for (Index j = 0; j < i; ++j) {
      if (a(i, j) != T(0)) return false;
    }
  }
  return true;
}

// An upper triangular matrix is its own Schur form, and the root of A^T is the transposed root.
template <class T>
bool sqrtm(Operands& on) {
  const bool is_upper = is_upper_triangular(on.input<T>(0));
  const Matrix<T> a = is_upper ? on.input<T>(0) : on.input<T>(0).transposed();
  if (!is_upper && !is_upper_triangular(a)) return root_or_logarithm<T>(on, true);
  const auto root = on.output<std::complex<RealOf<T>>>(0, a.rows, a.rows);
  std::copy_n(on.copied(a).data, a.size(), root.data);
  Triangular<RealOf<T>>(on).take_root(root.transposed());
  if (is_upper) transpose_in_place(root.data, a.rows);
  return is_finite(root);
}

template <class T>
bool logm(Operands& on) {
  return root_or_logarithm<T>(on, false);
}

// The test of sylvester.py, and that of the kernels' pivots. Far from normal, an eigenvalue moves
// by more than its noise, but the solution y then outgrows the entries of the right-hand side.
template <class Real>
__attribute__((noinline)) bool is_singular(const ComplexForm<Real>& left,
                                           const ComplexForm<Real>& right,
                                           Matrix<std::complex<Real>> y, double given) {
  const bool has_margin = std::max(y.rows, y.columns) <= largest_in_kernels;
  for (Index j = 0; j < right.t.rows; ++j) {
    for (Index i = 0; i < left.t.rows; ++i) {
      const double cancelled = taxicab(left.t(i, i)) * (8 * left.eps);
      const double gap = taxicab(left.t(i, i) + std::conj(right.t(j, j)));
      const double noise = (left.noise[i] + right.noise[j]) * (has_margin ? margin : 1);
      if (!(gap > std::max(noise, cancelled))) return true;
      if (has_margin && taxicab(y(i, j)) * noise > given) return true;
    }
  }
  return false;
}

// Solves R Y + Y S^H = C in place, for R and S as they were before their rotations. S^H is upper
// triangular too, once its rows and columns are reversed. Returns false if the equation is
// singular.
template <class Real>
__attribute__((noinline)) bool solve_in_bases(Operands& on, const ComplexForm<Real>& left,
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
  const double given = std::sqrt(sum_of_squares(y.data, y.size()) / y.size());
  Triangular<Real>(on).solve(left.t, s, y), reverse_columns();
  if (is_singular(left, right, y, given)) return false;
  left.rotate(y, true, -1), right.rotate(y, false, -1);
  return true;
}

// Replaces x by the solution X of A X + X B^H = x.
template <class T>
__attribute__((noinline)) bool solve_by_forms(Operands& on, const SchurForm<T>& of_a,
                                              const SchurForm<T>& of_b, Matrix<T> x) {
  const Matrix<T> spare = on.scratch<T>(x.rows, x.columns);
  const auto y = on.scratch<std::complex<RealOf<T>>>(x.rows, x.columns);
  rescale(x, of_a.sizes.inverses, of_b.sizes.inverses);
  transform(on, of_a.z.adjoint(), x, of_b.z, spare);
  std::copy_n(x.data, x.size(), y.data);
  if (!solve_in_bases(on, of_a, of_b, y)) return false;
  take_part(y, 0, x);
  transform(on, of_a.z, x, of_b.z.adjoint(), spare);
  rescale(x, of_a.sizes.units, of_b.sizes.units);
  return true;
}

template <class T>
__attribute__((noinline)) bool solve_continuous(Operands& on, const SchurForm<T>& of_a,
                                                const SchurForm<T>& of_b) {
  const Matrix<T> x = on.copied(on.input<T>(on.job.input_count - 1));
  if (!solve_by_forms(on, of_a, of_b, x)) return false;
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
  rescale(q, given.sizes.inverses, given.sizes.inverses);
  const Matrix<T> residual = on.copied(q), spare = form.a;
  const double tolerated = std::sqrt(n) * form.eps * (1 + sum_of_squares(a.data, n * n) / n);
  std::fill_n(x.data, n * n, T(0));
  for (int step = 0; step < 2; ++step) {
    transform(on, w, residual, w.adjoint(), spare);
    if (!solve_by_forms(on, form, form, residual)) return false;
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
