// Eigenvalues and singular values. A routine with one output finds no vectors.
#pragma once

#include "subset.hpp"
#include "tridiagonalization.hpp"

namespace xla_linalg::lapack {

// `is_graded` of core/fallback/grading.py, for a lower triangle.
template <class T>
bool is_graded(Operands& on, Matrix<T> a, double squares, double ratio) {
  using Real = RealOf<T>;
  const Index n = a.rows;
  Real least = largest_part(a(0, 0));
  for (Index k = 1; k < n; ++k) least = std::min(least, largest_part(a(k, k)));
  if (least * ratio >= std::sqrt(squares)) return false;
  Real* rows = on.scratch<Real>(n).data;
  std::fill_n(rows, n, 0);
  for (Index j = 0; j < n; ++j) {
    Real own = rows[j];
    for (Index i = j; i < n; ++i) {
      const Real size = largest_part(a(i, j));
      rows[i] = std::max(rows[i], size), own = std::max(own, size);
    }
    rows[j] = own;
  }
  const double largest = *std::max_element(rows, rows + n);
  for (Index k = 0; k < n; ++k) {
    const bool is_small = rows[k] > 0 && rows[k] < largest / std::sqrt(ratio);
    if (is_small && largest_part(a(k, k)) < largest / ratio) return true;
  }
  return false;
}

template <class T>
bool needs_care(Operands& on, Matrix<T> lower, double squares) {
  const bool is_in_range = is_within(squares, least_ordinary<T> * least_ordinary<T>);
  return !is_in_range || is_graded(on, lower, squares, on.job.tolerance);
}

template <class T>
bool reduce_unless_declined(Operands& on, Reduced<T>& reduced) {
  const double squares = sum_of_squares(reduced.packed.data, reduced.packed.size());
  if (needs_care(on, reduced.packed.corner(reduced.n, reduced.n), squares)) return false;
  reduced.reduce(squares);
  return true;
}

template <class T>
bool eigvalsh(Operands& on) {
  Reduced<T> reduced(on);
  if (!reduce_unless_declined(on, reduced)) return false;
  Index info;
  call(on.job.library.sterf, reduced.n, reduced.d, reduced.e, &info);
  std::copy_n(reduced.d, reduced.n, on.output<RealOf<T>>(0).data);
  return info == 0;
}

template <class T>
bool eigh(Operands& on) {
  using Real = RealOf<T>;
  const Index n = on.job.inputs[0].rows;
  const bool with_vectors = on.job.output_count > 1;
  if (!with_vectors && on.job.library.sterf && Reduced<T>::suits_lanes(n)) return eigvalsh<T>(on);
  const Matrix<Real> values = on.output<Real>(0, n);
  const Matrix<T> a = with_vectors ? on.output<T>(1, n, n).transposed() : on.scratch<T>(n, n);
  copy(on.input<T>(0), a);
  keep_triangle(a, false);
  if (needs_care(on, a, sum_of_squares(a.data, a.size()))) return false;

  const char task = with_vectors ? 'V' : 'N';
  const Index integers = 3 + 5 * n, reals = with_vectors ? 1 + 5 * n + 2 * n * n : n;
  Index* iwork = on.scratch<Index>(integers).data;
  Real* rwork = is_complex<T> ? on.scratch<Real>(reals).data : nullptr;
  const bool converged = on.with_workspace<T>([&](T* work, Index length, Index* info) {
    const Function routine = on.job.library.syevd;
    if constexpr (is_complex<T>) {
      call(routine, task, 'L', n, a.data, n, values.data, work, length, rwork, reals, iwork,
           integers, info);
    } else {
      call(routine, task, 'L', n, a.data, n, values.data, work, length, iwork, integers, info);
    }
  });
  if (!converged || !is_finite(values) || (with_vectors && !is_finite(a))) return false;
  if (with_vectors) transpose_in_place(a.data, n);
  return true;
}

template <class T>
bool eigh_subset(Operands& on) {
  Reduced<T> reduced(on);
  if (!reduce_unless_declined(on, reduced)) return false;
  const Index n = reduced.n, k = on.job.wanted;
  Subset<RealOf<T>> subset(on, reduced.d, reduced.e, n);
  subset.find_values(on.output<RealOf<T>>(0, k).data);
  if (on.job.output_count == 1) return true;
  const Matrix<T> v = on.scratch<T>(n, k);
  if (!subset.find_vectors(v) || !reduced.transform_back(v)) return false;
  copy(v, on.output<T>(1, n, k));
  return true;
}

// Overwrites `a`. The task is 'N' for no vectors, 'S' for the reduced factors and 'A' for all.
template <class T>
bool decompose(Operands& on, char task, Matrix<T> a, Matrix<RealOf<T>> values, Matrix<T> u,
               Matrix<T> vh) {
  const Index m = a.rows, n = a.columns, r = std::min(m, n);
  const Index reals = task == 'N' ? 7 * r : r * std::max(5 * r + 7, 2 * (m + n) + 1);
  Index* iwork = on.scratch<Index>(8 * r).data;
  RealOf<T>* rwork = is_complex<T> ? on.scratch<RealOf<T>>(reals).data : nullptr;
  const auto routine = [&](T* work, Index length, Index* info) {
    if constexpr (is_complex<T>) {
      call(on.job.library.gesdd, task, m, n, a.data, m, values.data, u.data, u.rows, vh.data,
           vh.rows, work, length, rwork, iwork, info);
    } else {
      call(on.job.library.gesdd, task, m, n, a.data, m, values.data, u.data, u.rows, vh.data,
           vh.rows, work, length, iwork, info);
    }
  };
  return is_ordinary(a) && on.with_workspace<T>(routine) && is_finite(values) &&
         (task == 'N' || (is_finite(u) && is_finite(vh)));
}

constexpr Index largest_by_qr_iteration = 25;

// `_determines_small_values` of core/fallback/graded_svd.py.
template <class T>
bool determines_small_values(Operands& on, Matrix<T> a) {
  using Real = RealOf<T>;
  Real* rows = on.scratch<Real>(a.rows + a.columns).data;
  Real *columns = rows + a.rows, *end = columns + a.columns;
  std::fill(rows, end, 0);
  bool is_bidiagonal = true;
  for (Index j = 0; j < a.columns; ++j) {
    Real own = 0;
    for (Index i = 0; i < a.rows; ++i) {
      const Real size = largest_part(a(i, j));
      rows[i] = std::max(rows[i], size), own = std::max(own, size);
      is_bidiagonal &= size == 0 || j == i || j == i + 1;
    }
    columns[j] = own;
  }
  const Real least = *std::max_element(rows, end) * std::sqrt(std::numeric_limits<Real>::epsilon());
  return is_bidiagonal || std::any_of(rows, end, [=](Real x) { return x > 0 && x < least; });
}

template <class T>
bool svd(Operands& on) {
  const Matrix<T> a = on.copied(on.input<T>(0));
  const Index m = a.rows, n = a.columns, r = std::min(m, n);
  if (on.job.output_count == 1) return decompose(on, 'N', a, on.output<RealOf<T>>(0, r), a, a);
  if (r > largest_by_qr_iteration && determines_small_values(on, a)) return false;
  const bool complete = on.job.complete;
  const Matrix<T> u = on.output<T>(0, m, complete ? m : r);
  const Matrix<T> vh = on.output<T>(2, complete ? n : r, n);
  const Matrix<T> left = on.staged(u), right = on.staged(vh);
  if (!decompose(on, complete ? 'A' : 'S', a, on.output<RealOf<T>>(1, r), left, right)) {
    return false;
  }
  deliver(left, u), deliver(right, vh);
  return true;
}

// MKL's real iteration can stall on entries that are tiny beside the largest.
template <class T>
bool has_tiny_entries(Matrix<T> a) {
  constexpr double eps = std::numeric_limits<T>::epsilon();
  const T least = std::sqrt(sum_of_squares(a.data, a.size())) * eps * eps;
  return std::any_of(a.data, a.data + a.size(), [=](T x) { return x != 0 && std::abs(x) < least; });
}

// Balancing, which can spoil vectors, leaves a matrix alone if each row is within a factor of two
// of its column.
template <class T>
bool is_balanced(Operands& on, Matrix<T> a) {
  const Matrix<double> sums = on.scratch<double>(a.rows, 2);
  std::fill_n(sums.data, sums.size(), 0);
  for (Index j = 0; j < a.rows; ++j) {
    double column = 0;
    for (Index i = 0; i < a.rows; ++i) {
      const double size = is_complex<T> ? std::sqrt(std::norm(a(i, j))) : largest_part(a(i, j));
      sums(i, 0) += size, column += size;
    }
    sums(j, 1) = column;
  }
  for (Index k = 0; k < a.rows; ++k) {
    if (sums(k, 0) > 2 * sums(k, 1) || sums(k, 1) > 2 * sums(k, 0)) return false;
  }
  return true;
}

template <class T>
bool eig(Operands& on) {
  using Real = RealOf<T>;
  using Complex = std::complex<Real>;
  const Matrix<T> a = on.copied(on.input<T>(0));
  const Index n = a.rows;
  const bool with_vectors = on.job.output_count > 1;
  if (!is_ordinary(a) || (with_vectors && !is_balanced(on, a))) return false;
  if constexpr (!is_complex<T>) {
    if (has_tiny_entries(a)) return false;
  }
  const Matrix<Complex> values = on.output<Complex>(0, n);
  const Matrix<T> v = with_vectors ? on.scratch<T>(n, n) : a;
  const Matrix<Real> parts = on.scratch<Real>(n, 2);  // of real input's values, or else workspace
  const char task = with_vectors ? 'V' : 'N';
  const bool converged = on.with_workspace<T>([&](T* work, Index length, Index* info) {
    if constexpr (is_complex<T>) {
      call(on.job.library.geev, 'N', task, n, a.data, n, values.data, v.data, n, v.data, n, work,
           length, parts.data, info);
    } else {
      call(on.job.library.geev, 'N', task, n, a.data, n, &parts(0, 0), &parts(0, 1), v.data, n,
           v.data, n, work, length, info);
    }
  });
  if (!converged || (with_vectors && !is_finite(v))) return false;
  if constexpr (!is_complex<T>) {
    for (Index k = 0; k < n; ++k) values.data[k] = {parts(k, 0), parts(k, 1)};
  }
  if (!is_finite(values)) return false;
  if (!with_vectors) return true;
  const Matrix<Complex> vectors = on.output<Complex>(1, n, n);
  if constexpr (is_complex<T>) {
    copy(v, vectors);
  } else {
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < n; ++j) {  // The two columns of a conjugate pair hold its parts.
        const bool is_pair = parts(j, 1) != 0 && j + 1 < n;
        vectors(i, j) = {v(i, j), is_pair ? v(i, j + 1) : 0};
        if (is_pair) vectors(i, j + 1) = std::conj(vectors(i, j)), ++j;
      }
    }
  }
  return true;
}

}  // namespace xla_linalg::lapack
