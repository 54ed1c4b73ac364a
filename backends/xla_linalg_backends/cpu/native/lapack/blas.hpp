// Products and triangular solves, with matrices that lie in any way.
#pragma once

#include "substitution.hpp"

namespace xla_linalg::lapack {

// Returns the matrix, or a copy if the BLAS can read neither it nor its transpose.
template <class T>
Matrix<T> readable(Operands& on, Matrix<T> a) {
  return a.is_by_columns() || a.transposed().is_by_columns() ? a : on.copied(a);
}

// How to pass a `readable` matrix. The BLAS can conjugate only one that it also transposes.
template <class T>
struct Passed {
  explicit Passed(Matrix<T> a)
      : transposed(a.transposed().is_by_columns() && (a.conjugated || !a.is_by_columns())),
        lacks_conjugation(a.conjugated && !transposed),
        form(!transposed ? 'N' : "TC"[a.conjugated]),
        leading((transposed ? a.transposed() : a).leading()) {}

  bool transposed, lacks_conjugation;
  char form;
  Index leading;
};

// C = alpha A B + beta C, where C lies by columns.
template <class T>
__attribute__((noinline)) void multiply(Operands& on, Matrix<T> a, Matrix<T> b, Matrix<T> c,
                                        T alpha = 1, T beta = 0) {
  for (Matrix<T>* x : {&a, &b}) {
    *x = readable(on, *x);
    if (Passed<T>(*x).lacks_conjugation) *x = on.copied(*x);
  }
  const Passed<T> left(a), right(b);
  call(on.job.library.gemm, left.form, right.form, c.rows, c.columns, a.columns, alpha, a.data,
       left.leading, b.data, right.leading, beta, c.data, c.leading());
}

// MKL's solve from the right is its quicker one, but takes several times as long on two threads.
constexpr Index largest_on_one_thread = 512;

// X becomes A^-1 X, for a triangle of a `readable` A. X is dense, by rows or by columns.
template <class T>
__attribute__((noinline)) void substitute(const Job& job, Matrix<T> a, bool upper, bool unit,
                                          Matrix<T> x) {
  if constexpr (!is_complex<T>) {
    if (x.columns == 1 && suits_substitution(a)) {
      return Substitution<T>(a, upper, unit, x.data).run();
    }
  }
  const Library& library = job.library;
  const bool by_rows = !x.is_by_columns();  // The system is then X^T A^T = B^T.
  if (by_rows) a = a.transposed(), x = x.transposed(), upper = !upper;
  const Passed<T> passed(a);
  const char triangle = upper != passed.transposed ? 'U' : 'L', diagonal = unit ? 'U' : 'N';
  if (passed.lacks_conjugation) conjugate(x);
  if (!by_rows && x.columns == 1 && library.trsv) {  // OpenBLAS's trsm would first pack A.
    call(library.trsv, triangle, passed.form, diagonal, a.rows, a.data, passed.leading, x.data,
         Index(1));
  } else {
    const bool is_alone = by_rows && a.rows <= largest_on_one_thread && job.pool.limit_lapack;
    const int before = is_alone ? job.pool.limit_lapack(1) : 0;
    call(library.trsm, by_rows ? 'R' : 'L', triangle, passed.form, diagonal, x.rows, x.columns,
         T(1), a.data, passed.leading, x.data, x.leading());
    if (is_alone) job.pool.limit_lapack(before);
  }
  if (passed.lacks_conjugation) conjugate(x);
}

constexpr Index longest_blas_sum = 8192;       // as in cpu/tuning.py
constexpr Index most_terms_by_dots = 1 << 18;  // For more, several rows are quicker in the BLAS.

// C = A B, from the two halves of the sum. C is dense, and `spare` has room for one at each
// halving.
template <class T>
__attribute__((noinline)) void multiply_by_halves(Operands& on, Matrix<T> a, Matrix<T> b,
                                                  Matrix<T> c, T* spare) {
  if (a.columns > longest_blas_sum) {
    const Index half = a.columns / 128 * 64;
    const Matrix<T> rest{spare, c.rows, c.columns, 1, c.rows};
    multiply_by_halves(on, a.corner(a.rows, half), b.corner(half, b.columns), c, spare);
    multiply_by_halves(on, a.from(0, half), b.from(half, 0), rest, spare + c.size());
    for (Index k = 0; k < c.size(); ++k) c.data[k] += spare[k];
    return;
  }
  if constexpr (!is_complex<T>) {
    const bool is_brief =
        c.size() == 1 || c.size() * on.job.inputs[0].columns <= most_terms_by_dots;
    if (has_lanes && is_brief && a.rows == 1 && a.column_stride == 1 && b.row_stride == 1) {
      for (Index j = 0; j < b.columns; ++j) c.data[j] = dot(a.data, &b(0, j), a.columns);
      return;
    }
  }
  multiply(on, a, b, c);
}

template <class T>
bool matmul(Operands& on) {
  const Matrix<T> a = on.input<T>(0), b = on.input<T>(1), c = on.output<T>(0, a.rows, b.columns);
  if (a.columns <= longest_blas_sum) {
    multiply(on, b.transposed(), a.transposed(), c.transposed());
  } else {  // One running sum would drift.
    T* spare = on.scratch<T>(c.size(), std::ilogb(a.columns / longest_blas_sum) + 2).data;
    multiply_by_halves(on, b.transposed(), a.transposed(), c.transposed(), spare);
  }
  return true;
}

}  // namespace xla_linalg::lapack
