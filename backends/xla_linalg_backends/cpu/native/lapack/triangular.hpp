// Sylvester equations, the root and the logarithm of complex upper triangular matrices, which lie
// by columns. Halving them leaves most of the work to products (Jonsson and Kågström, 2002).
#pragma once

#include "operands.hpp"

namespace xla_linalg::lapack {

template <class Real>
class Triangular {
  using T = std::complex<Real>;

 public:
  explicit Triangular(Operands& on, Real noise = 0) : on_(on), noise_(noise) {}

  // Replaces y by the solution X of r X + X s = y. It reads a corner of each triangle.
  __attribute__((noinline)) void solve(Matrix<T> r, Matrix<T> s, Matrix<T> y) const {
    const Index m = y.rows, n = y.columns, k = std::max(m, n) / 2;
    if (std::max(m, n) <= largest_whole) return substitute(r, s, y);
    if (m > n) {
      solve(r.from(k, k), s, y.from(k, 0));
      add_product(-1, r.from(0, k), y.from(k, 0), y.corner(k, n));
      solve(r, s, y.corner(k, n));
    } else {
      solve(r, s, y.corner(m, k));
      add_product(-1, y, s.from(0, k).corner(k, n - k), y.from(0, k));
      solve(r, s.from(k, k), y.from(0, k));
    }
  }

  // A negative zero would choose the other side of the cut. Without a root, some entry is not
  // finite.
  __attribute__((noinline)) void take_root(Matrix<T> t) const {
    const Index k = t.rows / 2;
    if (k == 0) {
      t(0, 0) = std::sqrt(t(0, 0) + T(0));
      return;
    }
    take_root(t.corner(k, k)), take_root(t.from(k, k));
    solve(t, t.from(k, k), t.from(0, k).corner(k, t.rows - k));
  }

  // Roots take t near the identity, as in kernels/eig/triangular.hpp. Then log(I + D) is
  // 2 artanh(Y) for Y = (2 I + D)^-1 D, whose norm is below 1/7. Returns false if there is none.
  __attribute__((noinline)) bool take_logarithm(Matrix<T> t) const {
    const Index n = t.rows;
    T* excess = on_.scratch<T>(n).data;  // Subtracting 1 from the last root would cancel.
    for (Index k = 0; k < n; ++k) {
      if (t(k, k) == T(0)) return false;
      excess[k] = t(k, k) - Real(1);
    }
    Real factor = 2;
    for (; !is_near_identity(t, excess); factor *= 2) {
      if (factor > most_factor) return false;
      take_root(t);
      for (Index k = 0; k < n; ++k) excess[k] /= t(k, k) + Real(1);
    }
    for (Index k = 0; k < n; ++k) t(k, k) = excess[k];
    const Matrix<T> y = on_.copied(t), twos = on_.scratch<T>(largest_whole, largest_whole);
    fill_diagonal(twos, 2);
    for (Index j = 0; j < n; j += largest_whole) {
      const Index width = std::min(largest_whole, n - j);
      solve(t, twos, y.from(0, j).corner(j + width, width));
    }
    const Matrix<T> square = on_.scratch<T>(n, n);
    Matrix<T> sum = on_.scratch<T>(n, n), next = t;
    multiply(y, y, 0, square), fill_diagonal(sum, factor / (2 * degree + 1));
    for (int k = degree - 1; k >= 0; --k, std::swap(sum, next)) {
      multiply(square, sum, factor / (2 * k + 1), next);
    }
    multiply(y, sum, 0, t);
    return true;
  }

 private:
  static constexpr Index largest_whole = 8, tile = 64;
  static constexpr int degree = sizeof(Real) == 4 ? 4 : 8;  // in Y^2. It must be even.
  static constexpr Real most_factor = 0x1p60;

  Operands& on_;
  const Real noise_;

  // C += sign A B. The shape of A follows from the others.
  void add_product(Real sign, Matrix<T> a, Matrix<T> b, Matrix<T> c) const {
    call(on_.job.library.complex_gemm, 'N', 'N', c.rows, c.columns, b.rows, T(sign), a.data,
         a.column_stride, b.data, b.column_stride, T(1), c.data, c.column_stride);
  }

  static __attribute__((noinline)) void fill_diagonal(Matrix<T> a, Real value) {
    std::fill_n(a.data, a.size(), T(0));
    for (Index k = 0; k < a.rows; ++k) a(k, k) = value;
  }

  // C = A B + shift I, for triangles.
  __attribute__((noinline)) void multiply(Matrix<T> a, Matrix<T> b, Real shift, Matrix<T> c) const {
    fill_diagonal(c, shift);
    for (Index j = 0; j < c.rows; j += tile) {
      const Index end = std::min(j + tile, c.rows);
      for (Index i = 0; i < end; i += tile) {
        add_product(1, a.from(i, i), b.corner(end, end).from(i, j),
                    c.corner(std::min(i + tile, end), end).from(i, j));
      }
    }
  }

  static bool is_near_identity(Matrix<T> t, const T* excess) {
    for (Index j = 0; j < t.columns; ++j) {
      Real sum = taxicab(excess[j]);
      for (Index i = 0; i < j; ++i) sum += taxicab(t(i, j));
      if (!(sum < Real(0.25))) return false;
    }
    return true;
  }

  // Noise over zero counts as zero, as between two zeros of a root.
  __attribute__((noinline)) void substitute(Matrix<T> r, Matrix<T> s, Matrix<T> y) const {
    for (Index j = 0; j < y.columns; ++j) {
      for (Index i = y.rows - 1; i >= 0; --i) {
        const T pivot = r(i, i) + s(j, j);
        T rest = y(i, j);
        for (Index k = 0; k < j; ++k) rest -= times(y(i, k), s(k, j));
        for (Index k = y.rows - 1; k > i; --k) rest -= times(r(i, k), y(k, j));
        const Real scale = 1 / taxicab(pivot);  // It keeps the square in range.
        const T unit = pivot * scale, inverse = std::conj(unit) * (scale / std::norm(unit));
        y(i, j) = pivot == T(0) && taxicab(rest) <= noise_ ? 0 : times(rest, inverse);
      }
    }
  }
};

}  // namespace xla_linalg::lapack
