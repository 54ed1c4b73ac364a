// QR, packed or as two factors, and the products with its Q.
#pragma once

#include "operands.hpp"

namespace xla_linalg::lapack {

// Factors a dense matrix in place.
template <class T>
bool reflect(Operands& on, Matrix<T> packed, T* tau) {
  const Index m = packed.rows, n = packed.columns;
  const auto routine = [&](T* work, Index length, Index* info) {
    call(on.job.library.geqrf, m, n, packed.data, m, tau, work, length, info);
  };
  // MKL's can overflow at low rank.
  return is_ordinary(packed) && on.with_workspace<T>(routine) && is_finite(packed) &&
         std::isfinite(sum_of_squares(tau, std::min(m, n)));
}

// Turns the reflectors in its first `count` columns into Q.
template <class T>
bool form_q(Operands& on, Matrix<T> q, T* tau, Index count) {
  return on.with_workspace<T>([&](T* work, Index length, Index* info) {
    call(on.job.library.orgqr, q.rows, q.columns, count, q.data, q.rows, tau, work, length, info);
  });
}

// C becomes Q C or C Q, or the same with the adjoint. LAPACK writes to the reflectors as it goes.
template <class T>
bool apply_q(Operands& on, Matrix<T> reflectors, T* tau, Matrix<T> c, bool right, bool adjoint) {
  const char side = right ? 'R' : 'L', form = !adjoint ? 'N' : is_complex<T> ? 'C' : 'T';
  return on.with_workspace<T>([&](T* work, Index length, Index* info) {
    call(on.job.library.ormqr, side, form, c.rows, c.columns, reflectors.columns, reflectors.data,
         reflectors.rows, tau, c.data, c.rows, work, length, info);
  });
}

template <class T>
bool geqrf(Operands& on) {
  const Matrix<T> a = on.input<T>(0), result = on.output<T>(0, a.rows, a.columns);
  const Matrix<T> packed = on.staged(result);
  copy(a, packed);
  if (!reflect(on, packed, on.output<T>(1).data)) return false;
  deliver(packed, result);
  return true;
}

template <class T>
bool qr(Operands& on) {
  const Index m = on.job.inputs[0].rows, n = on.job.inputs[0].columns, count = std::min(m, n);
  const Index inner = on.job.complete ? m : count;
  const Matrix<T> q = on.output<T>(0, m, inner), r = on.output<T>(1, inner, n);
  const Matrix<T> both = n <= inner ? on.staged(q) : on.scratch<T>(m, n);
  T* tau = on.scratch<T>(count).data;
  copy(on.input<T>(0), both.corner(m, n));
  if (!reflect(on, both.corner(m, n), tau)) return false;
  copy(both.corner(inner, n), r);
  keep_triangle(r.transposed(), false);
  if (!form_q(on, both.corner(m, inner), tau, count)) return false;
  deliver(both.corner(m, inner), q);
  return true;
}

// Copies the reflectors of the first two inputs, and returns tau, or null unless they are finite.
template <class T>
T* given_reflectors(Operands& on, Matrix<T> reflectors) {
  const Matrix<T> tau = on.copied(on.input<T>(1));
  copy(on.input<T>(0).corner(reflectors.rows, reflectors.columns), reflectors);
  keep_triangle(reflectors, false);
  for (Index k = 0; k < reflectors.columns; ++k) reflectors(k, k) = 1;
  return is_finite(reflectors) && is_finite(tau) ? tau.data : nullptr;
}

template <class T>
bool orgqr(Operands& on) {
  const Index m = on.job.inputs[0].rows, count = on.job.inputs[1].columns;
  const Index inner = on.job.complete ? m : std::min(m, on.job.inputs[0].columns);
  const Matrix<T> result = on.output<T>(0, m, inner), q = on.staged(result);
  T* tau = given_reflectors(on, q.corner(m, count));
  if (!tau || !form_q(on, q, tau, count)) return false;
  deliver(q, result);
  return true;
}

template <class T>
bool ormqr(Operands& on) {
  const Matrix<T> reflectors = on.scratch<T>(on.job.inputs[0].rows, on.job.inputs[1].columns);
  const Matrix<T> c = on.input<T>(2), result = on.output<T>(0, c.rows, c.columns);
  const Matrix<T> product = on.staged(result);
  T* tau = given_reflectors(on, reflectors);
  copy(c, product);
  if (!tau || !apply_q(on, reflectors, tau, product, on.job.right, on.job.adjoint)) return false;
  deliver(product, result);
  return true;
}

}  // namespace xla_linalg::lapack
