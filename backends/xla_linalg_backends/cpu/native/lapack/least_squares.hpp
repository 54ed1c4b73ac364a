// The pseudo-inverse, and least squares where no column needs the care of equilibration.py.
#pragma once

#include "bisection.hpp"
#include "blas.hpp"
#include "qr.hpp"
#include "reflections.hpp"
#include "spectra.hpp"

namespace xla_linalg::lapack {

template <class T>
bool pinv(Operands& on) {
  using Real = RealOf<T>;
  const Matrix<T> a = on.copied(on.input<T>(0));
  const Index m = a.rows, n = a.columns, r = std::min(m, n);
  const Matrix<T> u = on.scratch<T>(m, r), vh = on.scratch<T>(r, n);
  const Matrix<Real> values = on.scratch<Real>(r);
  if (!decompose(on, 'S', a, values, u, vh)) return false;
  const Real cutoff = values.data[0] * Real(on.job.tolerance);
  for (Index k = 0; k < r; ++k) {
    const Real reciprocal = values.data[k] > cutoff ? 1 / values.data[k] : 0;
    for (Index i = 0; i < m; ++i) u.data[i + k * m] *= reciprocal;
  }
  const Matrix<T> transposed = on.output<T>(0, n, m).transposed();
  multiply(on, u, vh, transposed);
  conjugate(transposed);
  return true;
}

// Beyond it, a large residual costs more than the rounding of b does.
constexpr double most_condition = 32;

// Beyond these, LAPACK's threads are likely to finish sooner than our reflections.
constexpr Index most_bytes_reflected = 1 << 22, most_columns_reflected = 8, largest_bisected = 1024;

// Those of the triangle of a QR factorisation. It may also fail if that is ill conditioned.
template <class T>
bool find_values(Operands& on, Matrix<T> packed, Reflections<T>* own, Matrix<RealOf<T>> values) {
  const Index n = packed.columns;
  const Matrix<T> r = own ? padded(on, packed.corner(n, n)) : on.copied(packed.corner(n, n));
  keep_triangle(r, true);
  if (!own) return decompose(on, 'N', r, values, r, r);
  RealOf<T>*diagonal = on.scratch<RealOf<T>>(n, 2).data, *above = diagonal + n;
  own->bidiagonalize(r, diagonal, above);
  return bisect(on, diagonal, above, n, values.data);
}

// By QR, with one step of refinement. A wide matrix is R^H Q^H, and its shortest solution is
// A^H R^-1 R^-H b. That is as accurate as with Q (Paige, 1973), and keeps a small column's digits.
template <class T>
bool lstsq(Operands& on) {
  using Real = RealOf<T>;
  const Matrix<T> a = on.input<T>(0), b = on.input<T>(1);
  const Index m = a.rows, n = a.columns, rank = std::min(m, n), nrhs = b.columns;
  const Matrix<T> packed = padded(on, m < n ? a.adjoint() : a), residual = padded(on, b);
  const bool suits = has_lanes && is_moderate<T>(sum_of_squares(packed.data, packed.size()));
  for (Index j = 0; m < n && j < nrhs; ++j) {  // It is divided by the squares of the values.
    if (!suits || !is_moderate<T>(sum_of_squares(&residual(0, j), m))) return false;
  }
  const bool is_small = (packed.size() + residual.size()) * sizeof(T) <= most_bytes_reflected;
  Reflections<T> own(on, packed.rows);
  T* tau = on.scratch<T>(rank).data;
  if (suits && is_small) {
    own.factor(packed, tau);
  } else if (!reflect(on, packed, tau)) {
    return false;
  }

  const Matrix<Real> values = on.output<Real>(3, rank);
  if (!find_values(on, packed, suits && rank <= largest_bisected ? &own : nullptr, values)) {
    return false;
  }
  const double least = values.data[0] * std::max(1 / most_condition, on.job.tolerance);
  if (!(values.data[rank - 1] > least)) return false;

  const Matrix<T> x = on.output<T>(0, n, nrhs), step = on.scratch<T>(n, nrhs);
  const Matrix<T> r = packed.corner(rank, rank), y = m < n ? on.scratch<T>(m, nrhs) : step;
  std::fill_n(x.data, x.size(), T(0));
  for (int pass = 0; pass < 2; ++pass) {
    if (m < n) {
      copy(residual.corner(m, nrhs), y);
      substitute(on.job, r.adjoint(), false, false, y);
    } else if (suits && (is_small || nrhs <= most_columns_reflected)) {
      own.apply_adjoint(packed, tau, residual);
    } else if (!apply_q(on, packed, tau, residual, false, true)) {
      return false;
    }
    if (m >= n) copy(residual.corner(n, nrhs), y);
    substitute(on.job, r, true, false, y);
    if (m < n) multiply(on, a.adjoint(), y, step);
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < nrhs; ++j) x(i, j) += step(i, j);
    }
    copy(b, residual.corner(m, nrhs));
    multiply<T>(on, a, x, residual.corner(m, nrhs), -1, 1);
  }
  for (Index j = 0; j < nrhs; ++j) on.output<Real>(1).data[j] = sum_of_squares(&residual(0, j), m);
  *on.output<Index>(2).data = rank;
  return true;
}

}  // namespace xla_linalg::lapack
