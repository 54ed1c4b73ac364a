// A view of one matrix, and the passes over it that LAPACK needs before and after.
#pragma once

#include <algorithm>
#include <complex>
#include <cstring>
#include <type_traits>

#include "job.hpp"

namespace xla_linalg::lapack {

template <class T>
using RealOf = decltype(std::abs(T()));

template <class T>
constexpr bool is_complex = !std::is_same_v<T, RealOf<T>>;

// Unlike the modulus it is quick, and cannot overflow.
template <class T>
RealOf<T> largest_part(T x) {
  return std::max(std::abs(std::real(x)), std::abs(std::imag(x)));
}

template <class T>
RealOf<T> taxicab(T x) {
  return std::abs(std::real(x)) + std::abs(std::imag(x));
}

// Unlike the operator, it makes no test for NaN.
template <class T>
INLINE T times(T x, T y) {
  if constexpr (is_complex<T>) {
    return {x.real() * y.real() - x.imag() * y.imag(), x.real() * y.imag() + x.imag() * y.real()};
  } else {
    return x * y;
  }
}

template <class T>
struct Matrix {
  T* data;
  Index rows, columns, row_stride, column_stride;
  bool conjugated = false;  // Memory holds the conjugates of the values.

  T& operator()(Index i, Index j) const { return data[i * row_stride + j * column_stride]; }
  Index size() const { return rows * columns; }
  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride, conjugated}; }
  Matrix adjoint() const {
    return {data, columns, rows, column_stride, row_stride, is_complex<T> && !conjugated};
  }
  Matrix corner(Index m, Index n) const {
    return {data, m, n, row_stride, column_stride, conjugated};
  }
  Matrix from(Index i, Index j) const {
    return {&(*this)(i, j), rows - i, columns - j, row_stride, column_stride, conjugated};
  }

  // Says whether LAPACK can take it as it lies, with `leading()` as its leading dimension.
  bool is_by_columns() const {
    return (row_stride == 1 || rows == 1) && (column_stride >= rows || columns == 1);
  }
  Index leading() const { return columns == 1 ? rows : column_stride; }
};

typedef float FourFloats __attribute__((vector_size(16)));
typedef double TwoDoubles __attribute__((vector_size(16)));

// A square of entries that is transposed as it loads. Each of its lines is a register of 16 bytes.
template <class T>
struct Square {
  static constexpr int side = 16 / sizeof(T);
  using Line = std::conditional_t<side == 4, FourFloats, TwoDoubles>;
  Line lines[side];

  INLINE Square(const T* from, Index stride) {
#pragma GCC unroll 4
    for (int i = 0; i < side; ++i) std::memcpy(&lines[i], from + i * stride, sizeof(Line));
    if constexpr (side == 4) interleave();
    if constexpr (side > 1) interleave();
  }

  INLINE void store(T* to, Index stride) const {
#pragma GCC unroll 4
    for (int i = 0; i < side; ++i) {
      std::memcpy(static_cast<void*>(to + i * stride), &lines[i], sizeof(Line));
    }
  }

 private:
  INLINE void interleave() {
    if constexpr (side == 4) {
      const Line a = lines[0], b = lines[1], c = lines[2], d = lines[3];
      lines[0] = Line{a[0], c[0], a[1], c[1]}, lines[1] = Line{a[2], c[2], a[3], c[3]};
      lines[2] = Line{b[0], d[0], b[1], d[1]}, lines[3] = Line{b[2], d[2], b[3], d[3]};
    } else {
      const Line a = lines[0], b = lines[1];
      lines[0] = Line{a[0], b[0]}, lines[1] = Line{a[1], b[1]};
    }
  }
};

constexpr Index tile = 32;  // The lines of two such squares stay in the first-level cache.

// The matrix lies by rows or by columns.
template <class T>
__attribute__((noinline)) void conjugate(Matrix<T> a) {
  if constexpr (is_complex<T>) {
    if (!a.is_by_columns()) a = a.transposed();
    for (Index j = 0; j < a.columns; ++j) {
      T* column = &a(0, j);
      for (Index i = 0; i < a.rows; ++i) column[i] = std::conj(column[i]);
    }
  }
}

// `to` lies by rows or by columns.
template <class T>
__attribute__((noinline)) void copy(Matrix<T> from, Matrix<T> to) {
  const bool is_row = to.rows == 1 && to.column_stride == 1;
  if (!to.is_by_columns() || is_row) from = from.transposed(), to = to.transposed();
  constexpr int side = Square<T>::side;
  Index m = 0, n = 0;  // of the corner that has been copied
  if (from.row_stride == 1) {
    for (m = to.rows; n < to.columns; ++n) std::copy_n(&from(0, n), m, &to(0, n));
  } else if (from.column_stride == 1) {
    m = to.rows / side * side, n = to.columns / side * side;
    for (Index left = 0; left < n; left += tile) {
      for (Index top = 0; top < m; top += tile) {
        for (Index j = left; j < std::min(left + tile, n); j += side) {
          for (Index i = top; i < std::min(top + tile, m); i += side) {
            Square<T>(&from(i, j), from.row_stride).store(&to(i, j), to.column_stride);
          }
        }
      }
    }
  }
  for (Index j = 0; j < to.columns; ++j) {
    for (Index i = j < n ? m : 0; i < to.rows; ++i) to(i, j) = from(i, j);
  }
  if (from.conjugated) conjugate(to);
}

template <class T>
__attribute__((noinline)) void transpose_in_place(T* a, Index order) {
  constexpr int side = Square<T>::side;
  const Index n = order / side * side;
  for (Index left = 0; left < n; left += tile) {
    for (Index top = left; top < n; top += tile) {
      for (Index j = left; j < std::min(left + tile, n); j += side) {
        for (Index i = std::max(top, j); i < std::min(top + tile, n); i += side) {
          T *below = a + i + j * order, *above = a + j + i * order;
          const Square<T> lower(below, order), upper(above, order);
          lower.store(above, order), upper.store(below, order);
        }
      }
    }
  }
  for (Index i = n; i < order; ++i) {
    for (Index j = 0; j < i; ++j) std::swap(a[i + j * order], a[j + i * order]);
  }
}

// Zeroes all but one triangle of a matrix that lies by columns.
template <class T>
__attribute__((noinline)) void keep_triangle(Matrix<T> a, bool upper) {
  for (Index j = 0; j < a.columns; ++j) {
    const Index first = upper ? j + 1 : 0, end = upper ? a.rows : std::min(j, a.rows);
    if (first < end) std::memset(static_cast<void*>(&a(first, j)), 0, (end - first) * sizeof(T));
  }
}

// Copies the lower triangle of a square to one that lies by columns. Of the other, it zeroes a band
// and leaves the rest.
template <class T>
void copy_lower(Matrix<T> from, Matrix<T> to) {
  for (Index j = 0; j < to.rows; j += tile) {
    const Matrix<T> source = from.from(j, j).corner(to.rows - j, std::min(tile, to.rows - j));
    const Matrix<T> target = to.from(j, j).corner(source.rows, source.columns);
    copy(source, target), keep_triangle(target, false);
  }
}

}  // namespace xla_linalg::lapack
