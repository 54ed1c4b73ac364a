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
  const auto load = [&] { copy_lower(on.input<T>(0), ld), keep_triangle(ld, false); };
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

// Returns the last input, or null unless it is LAPACK's pivots, the blocks are finite, and those of
// one entry can be inverted.
template <class T>
Index* given_block_pivots(Operands& on, Matrix<T> ld) {
  const Matrix<int> given = on.input<int>(2);
  const Index n = given.columns;
  Index* pivots = on.scratch<Index>(n).data;
  T blocks = 0;
  for (Index k = 0; k < n; ++k) {
    const Index pivot = pivots[k] = given(0, k);
    blocks += ld(k, k);
    if (pivot < 0) {
      if (++k == n || given(0, k) != pivot) return nullptr;
      pivots[k] = pivot, blocks += ld(k, k) + ld(k, k - 1);
    } else if (!is_within(std::abs(std::real(ld(k, k))), least_pivot<T>)) {
      return nullptr;
    }
    if (std::abs(pivot) <= k || std::abs(pivot) > n) return nullptr;
  }
  return std::isfinite(std::real(blocks) + std::imag(blocks)) ? pivots : nullptr;
}

// A 2x2 block that is singular shows in the solution.
template <class T>
bool ldl_solve(Operands& on) {
  Matrix<T> ld = on.input<T>(0);
  const Index n = ld.rows;
  if (!ld.is_by_columns() || ld.conjugated) copy_lower(on.input<T>(0), ld = on.scratch<T>(n, n));
  Index info, *pivots = given_block_pivots(on, ld);
  if (!pivots) return false;
  const Matrix<T> b = on.input<T>(1), result = on.output<T>(0, n, b.columns), x = on.staged(result);
  copy(b, x);
  call(on.job.library.sytrs, 'L', n, x.columns, ld.data, ld.leading(), pivots, x.data, n, &info);
  if (!is_finite(x) || !was_sound(ld, false, true, x)) return false;
  deliver(x, result);
  return true;
}

}  // namespace xla_linalg::lapack
