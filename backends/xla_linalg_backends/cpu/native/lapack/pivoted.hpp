// QR with column pivoting, and Bunch and Kaufman's factors with their solve.
#pragma once

#include "direct.hpp"
#include "qr.hpp"

namespace xla_linalg::lapack {

template <class T>
bool qr_pivoted(Operands& on) {
  const Index m = on.job.inputs[0].rows, n = on.job.inputs[0].columns, count = std::min(m, n);
  const Matrix<T> q = on.output<T>(0, m, count), r = on.output<T>(1, count, n);
  const Matrix<T> both = n == count ? on.staged(q) : on.scratch<T>(m, n);
  copy(on.input<T>(0), both);
  T* tau = on.scratch<T>(count).data;
  RealOf<T>* rwork = on.scratch<RealOf<T>>(2 * n).data;
  Index* order = on.scratch<Index>(n).data;
  std::fill_n(order, n, 0);  // Every column is free to move.
  const auto geqp3 = [&](T* work, Index length, Index* info) {
    if constexpr (is_complex<T>) {
      call(on.job.library.geqp3, m, n, both.data, m, order, tau, work, length, rwork, info);
    } else {
      call(on.job.library.geqp3, m, n, both.data, m, order, tau, work, length, info);
    }
  };
  if (!is_ordinary(both) || !on.with_workspace<T>(geqp3) || !is_finite(both)) return false;
  copy(both.corner(count, n), r);
  keep_triangle(r.transposed(), false);
  if (!form_q(on, both.corner(m, count), tau, count)) return false;
  deliver(both.corner(m, count), q);
  std::transform(order, order + n, on.output<int>(2).data, [](Index j) { return j - 1; });
  return true;
}

template <class T>
bool ldl_factor(Operands& on) {
  const Index n = on.job.inputs[0].rows;
  const Matrix<T> ld = on.output<T>(0, n, n).transposed();
  Index* pivots = on.scratch<Index>(n).data;
  const auto load = [&] { copy(on.input<T>(0), ld), keep_triangle(ld, false); };
  const auto sytrf = [&](T* work, Index length, Index* info) {
    call(on.job.library.sytrf, 'L', n, ld.data, n, pivots, work, length, info);
  };
  load();
  if (!is_ordinary(ld)) return false;
  if (!on.with_workspace<T>(sytrf)) {
    // At a zero pivot the blocked form leaves a stale column. With no workspace it is not used.
    T work;
    Index info;
    load(), sytrf(&work, 1, &info);
  }
  if (!is_finite(ld)) return false;
  transpose_in_place(ld.data, n);
  std::copy_n(pivots, n, on.output<int>(1).data);
  return true;
}

// Returns the last input, or null unless it is LAPACK's pivots and each 1x1 block can be inverted.
template <class T>
Index* given_block_pivots(Operands& on, Matrix<T> ld) {
  const Matrix<int> given = on.input<int>(2);
  const Index n = given.columns;
  Index* pivots = on.scratch<Index>(n).data;
  for (Index k = 0; k < n; ++k) {
    const Index pivot = pivots[k] = given(0, k);
    if (pivot < 0) {
      if (++k == n || given(0, k) != pivot) return nullptr;
      pivots[k] = pivot;
    } else if (!(std::abs(std::real(ld(k, k))) >= least_pivot<T>)) {
      return nullptr;
    }
    if (std::abs(pivot) <= k || std::abs(pivot) > n) return nullptr;
  }
  return pivots;
}

// A 2x2 block that is singular shows in the solution.
template <class T>
bool ldl_solve(Operands& on) {
  Matrix<T> ld = on.input<T>(0);
  if (!ld.is_by_columns() || ld.conjugated) ld = on.copied(ld);
  const Index n = ld.rows;
  double squares = 0;
  for (Index j = 0; j < n; ++j) squares += sum_of_squares(&ld(j, j), n - j);
  Index info, *pivots = given_block_pivots(on, ld);
  if (!pivots || !std::isfinite(squares)) return false;
  const Matrix<T> b = on.input<T>(1), result = on.output<T>(0, n, b.columns), x = on.staged(result);
  copy(b, x);
  call(on.job.library.sytrs, 'L', n, x.columns, ld.data, ld.leading(), pivots, x.data, n, &info);
  if (!is_finite(x)) return false;
  deliver(x, result);
  return true;
}

}  // namespace xla_linalg::lapack
