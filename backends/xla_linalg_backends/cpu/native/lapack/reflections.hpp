// Householder reflections of `padded` matrices.
//
// While a matrix stays in the cache, that is far quicker than LAPACK's calls of the BLAS. Nothing
// is scaled, so the matrix must be `is_moderate`. Complex numbers need no shuffles: v y is v re(y)
// + (i v) im(y), so a vector that multiplies many numbers is kept beside i times itself.
#pragma once

#include "lanes.hpp"

namespace xla_linalg::lapack {

template <class T>
bool is_moderate(double squared_norm) {
  return is_within(squared_norm, sizeof(RealOf<T>) == 4 ? 0x1p-48 : 0x1p-400);
}

template <class T>
class Reflections {
  using Real = RealOf<T>;
  using Lanes = typename LanesOf<Real>::Type;

 public:
  // The matrices have at most so many rows.
  Reflections(Operands& on, Index rows, Index vectors = std::max(width, product + parts))
      : vectors_(on.scratch<T>(rows, vectors)), row_(on.scratch<T>(rows).data) {}

  // As `geqrf` does.
  WITH_LANES void factor(Matrix<T> a, T* tau) {
    for (Index k = 0; k < a.columns; k += together) {
      const Index end = std::min(k + together, a.columns);
      for (Index r = k; r < end; ++r) {
        tau[r] = annihilate(&a(r, r), a.rows - r);
        take_reflector(a, r, r - k);
        for (Index j = r + 1; j < end; ++j) reflect_column(a, r, r - k, tau[r], j);
      }
      if (end < a.columns) reflect_by_panel(a, k, tau + k, end);
    }
  }

  // C becomes Q^H C.
  WITH_LANES void apply_adjoint(Matrix<T> packed, const T* tau, Matrix<T> c) {
    Index k = 0;
    for (; c.columns > 1 && k + together <= packed.columns; k += together) {
      for (int r = 0; r < together; ++r) take_reflector(packed, k + r, r);
      reflect_by_panel(c, k, tau + k, 0);
    }
    for (; k < packed.columns; ++k) {
      take_reflector(packed, k, 0);
      for (Index j = 0; j < c.columns; ++j) reflect_column(c, k, 0, tau[k], j);
    }
  }

  // Finds the moduli of a bidiagonal form's entries, and overwrites the matrix.
  //
  // Each step passes over the matrix once (Howell and others, 2008). It applies the last reflection
  // from the right and the next from the left, and multiplies by the row that this leaves.
  WITH_LANES void bidiagonalize(Matrix<T> a, Real* diagonal, Real* above) {
    const Index n = a.columns;
    std::fill_n(vectors_.data, vectors_.size(), T(0));
    std::fill_n(row_, n, T(0));
    for (Index k = 0; k < n; ++k) {
      const Index top = first_row(k);
      for (Index i = top; i < a.rows; ++i) a(i, k) -= vectors_(i, pending);
      const T tau = annihilate(&a(k, k), a.rows - k);
      diagonal[k] = std::abs(a(k, k)), above[k] = 0;
      if (k + 1 == n) return;
      take_reflector(a, k, 0);
      std::fill_n(&vectors_(0, product), parts * vectors_.rows, T(0));
      Index j = k + 1;
      for (; j + together <= n; j += together) reflect_both_sides<together>(a, k, j, tau);
      for (; j < n; ++j) reflect_both_sides<1>(a, k, j, tau);
      above[k] = reflect_row(a, k);
    }
  }

 protected:
  // A panel has so many columns of `vectors_`, for so many reflectors. It takes so many of a
  // matrix.
  static constexpr int parts = 1 + is_complex<T>, width = 4, together = width / parts, taken = 3;
  // Their other uses, after one reflector. A reflection from the right is A -= pending row^H. The
  // product has one column for the real parts of the row, and one for the imaginary.
  static constexpr int pending = parts, product = 2 * parts;
  // Such a sum of squares is far below the rounding of a moderate matrix.
  static constexpr Real negligible = sizeof(Real) == 4 ? 0x1p-104 : 0x1p-600;

  static INLINE Index first_row(Index k) { return k - k % entries_of_lanes<T>; }
  static INLINE Lanes* lanes(Matrix<T> a, Index j) { return reinterpret_cast<Lanes*>(&a(0, j)); }
  static INLINE Real part(T x, int p) { return p ? std::imag(x) : std::real(x); }
  static INLINE T of_parts(const Real* x) {
    if constexpr (is_complex<T>) return {x[0], x[1]};
    return x[0];
  }
  static INLINE T conjugate(T x) {
    const Real both[] = {std::real(x), -std::imag(x)};
    return of_parts(both);
  }

  // As `larfg` does, except that a first entry with nothing below it may stay complex.
  WITH_LANES static __attribute__((noinline)) T annihilate(T* x, Index count) {
    const double tail = sum_of_squares(x + 1, count - 1);
    if (tail < negligible) return 0;
    const T first = x[0];
    const double re = std::real(first), im = std::imag(first);
    const Real beta = -std::copysign(std::sqrt(re * re + im * im + tail), re);
    const T scale = Real(1) / (first - beta);
    for (Index i = 1; i < count; ++i) x[i] = times(x[i], scale);
    x[0] = beta;
    return (beta - first) / beta;
  }

  WITH_LANES INLINE void turn(int vector, Index top, Index rows) {
    if constexpr (is_complex<T>) {
      const T* x = &vectors_(0, vector);
      T* turned = &vectors_(0, vector + 1);
      for (Index i = top; i < rows; ++i) turned[i] = {-x[i].imag(), x[i].real()};
    }
  }

  // Gives reflector k a place in the panel.
  WITH_LANES __attribute__((noinline)) void take_reflector(Matrix<T> packed, Index k, int place) {
    T* v = &vectors_(0, place * parts);
    const Index top = first_row(k - place);
    std::fill(v + top, v + k, T(0));
    std::copy_n(&packed(k, k), packed.rows - k, v + k);
    v[k] = 1;
    turn(place * parts, top, packed.rows);
  }

  // Turns the parts of v^H x into those of the multiple of v that x loses.
  static INLINE void weigh(T tau, Real* along) {
    const T y = times(conjugate(tau), of_parts(along));
    for (int p = 0; p < parts; ++p) along[p] = part(y, p);
  }

  WITH_LANES __attribute__((noinline)) void reflect_column(Matrix<T> a, Index k, int place, T tau,
                                                           Index j) {
    const Index first = k / entries_of_lanes<T>, end = a.rows / entries_of_lanes<T>;
    Lanes* x = lanes(a, j);
    Real along[parts];
    for (int p = 0; p < parts; ++p) {
      const Lanes* v = lanes(vectors_, place * parts + p);
      Lanes even = {}, odd = {};
      Index i = first;
      for (; i + 1 < end; i += 2) even += v[i] * x[i], odd += v[i + 1] * x[i + 1];
      if (i < end) even += v[i] * x[i];
      along[p] = total<Real>(even + odd);
    }
    weigh(tau, along);
    for (int p = 0; p < parts; ++p) {
      const Lanes* v = lanes(vectors_, place * parts + p);
      const Real weight = along[p];
      for (Index i = first; i < end; ++i) x[i] -= v[i] * weight;
    }
  }

  // The inner products of some columns with the panel's.
  WITH_LANES __attribute__((noinline)) void project(Lanes* const* columns, Index first, Index end,
                                                    Real (*along)[width]) {
    const Index stride = vectors_.rows / entries_of_lanes<T>;
    const Lanes* v = lanes(vectors_, 0);
    Lanes sums[taken][width] = {};
    for (Index i = first; i < end; ++i) {
      const Lanes x[] = {columns[0][i], columns[1][i], columns[2][i]};
#pragma GCC unroll 12
      for (int e = 0; e < width * taken; ++e) {
        sums[e % taken][e / taken] += v[e / taken * stride + i] * x[e % taken];
      }
    }
#pragma GCC unroll 12
    for (int e = 0; e < width * taken; ++e) {
      along[e / width][e % width] = total<Real>(sums[e / width][e % width]);
    }
  }

  // Applies the panel, which starts with reflector k, to the columns from j on.
  WITH_LANES __attribute__((noinline)) void reflect_by_panel(Matrix<T> a, Index k, const T* tau,
                                                             Index j) {
    const Index first = k / entries_of_lanes<T>, end = a.rows / entries_of_lanes<T>;
    const Index stride = vectors_.rows / entries_of_lanes<T>, last = a.columns - 1;
    Lanes* const v[] = {lanes(vectors_, 0), lanes(vectors_, 1), lanes(vectors_, 2)};
    Real overlaps[taken][width], along[taken][width];
    project(v, first, end, overlaps);
    for (; j <= last; j += taken) {  // A column that comes twice gets the same result twice.
      Lanes* const columns[] = {lanes(a, j), lanes(a, std::min(j + 1, last)),
                                lanes(a, std::min(j + 2, last))};
      project(columns, first, end, along);
      Lanes weights[taken][width];
#pragma GCC unroll 3
      for (int c = 0; c < taken; ++c) {
#pragma GCC unroll 4
        for (int r = 0; r < width; ++r) {
          for (int q = 0; q < r - r % parts; ++q) along[c][r] -= overlaps[q][r] * along[c][q];
          if (r % parts == parts - 1) weigh(tau[r / parts], &along[c][r - r % parts]);
        }
#pragma GCC unroll 4
        for (int r = 0; r < width; ++r) weights[c][r] = along[c][r] - Lanes{};
      }
      for (Index i = first; i < end; ++i) {
        Lanes x[] = {columns[0][i], columns[1][i], columns[2][i]};
#pragma GCC unroll 12
        for (int e = 0; e < width * taken; ++e) {
          x[e % taken] -= v[0][e / taken * stride + i] * weights[e % taken][e / taken];
        }
        columns[0][i] = x[0], columns[1][i] = x[1], columns[2][i] = x[2];
      }
    }
  }

  // Step k of `bidiagonalize`, on so many columns from j on.
  template <int Count>
  WITH_LANES INLINE void reflect_both_sides(Matrix<T> a, Index k, Index j, T tau) {
    const Index first = k / entries_of_lanes<T>, end = a.rows / entries_of_lanes<T>;
    const Index stride = vectors_.rows / entries_of_lanes<T>;
    Lanes *columns = lanes(a, j), *own = lanes(vectors_, 0), sums[Count][parts] = {};
    Real weights[Count][parts], along[Count][parts];
#pragma GCC unroll 4
    for (int c = 0; c < Count; ++c) {
      for (int p = 0; p < parts; ++p) weights[c][p] = part(conjugate(row_[j + c]), p);
    }
    for (Index i = first; i < end; ++i) {
      const Lanes v[] = {own[i], own[(parts - 1) * stride + i]};
      const Lanes w[] = {own[pending * stride + i], own[(pending + parts - 1) * stride + i]};
#pragma GCC unroll 4
      for (int c = 0; c < Count; ++c) {
        Lanes x = columns[c * end + i];
        for (int p = 0; p < parts; ++p) x -= w[p] * weights[c][p];
        for (int p = 0; p < parts; ++p) sums[c][p] += v[p] * x;
        columns[c * end + i] = x;
      }
    }
#pragma GCC unroll 4
    for (int c = 0; c < Count; ++c) {
      for (int p = 0; p < parts; ++p) along[c][p] = total<Real>(sums[c][p]);
      weigh(tau, along[c]);
      const T entry = row_[j + c] = conjugate(a(k, j + c) - of_parts(along[c]));
      for (int p = 0; p < parts; ++p) weights[c][p] = part(entry, p);
    }
    for (Index i = first; i < end; ++i) {
      const Lanes v[] = {own[i], own[(parts - 1) * stride + i]};
      Lanes z[] = {own[product * stride + i], own[(product + parts - 1) * stride + i]};
#pragma GCC unroll 4
      for (int c = 0; c < Count; ++c) {
        Lanes x = columns[c * end + i];
        for (int p = 0; p < parts; ++p) x -= v[p] * along[c][p];
        for (int p = 0; p < parts; ++p) z[p] += x * weights[c][p];
        columns[c * end + i] = x;
      }
      for (int p = 0; p < parts; ++p) own[(product + p) * stride + i] = z[p];
    }
  }

  // The row r becomes the reflector u = (r - beta e) / (r[0] - beta). So A u follows from the
  // product A r and the next column. Returns the modulus of beta.
  WITH_LANES __attribute__((noinline)) Real reflect_row(Matrix<T> a, Index k) {
    const T first = row_[k + 1], tau = annihilate(row_ + k + 1, a.columns - k - 1);
    const T beta = row_[k + 1], scale = tau == T(0) ? T(0) : tau / (first - beta);
    const T *next = &a(0, k + 1), *z = &vectors_(0, product), *turned = z + vectors_.rows;
    T* w = &vectors_(0, pending);
    for (Index i = first_row(k + 1); i < a.rows; ++i) {
      T whole = z[i];
      if constexpr (is_complex<T>) whole += T(-turned[i].imag(), turned[i].real());
      w[i] = times(whole - times(beta, next[i]), scale);
    }
    turn(pending, first_row(k + 1), a.rows);
    return std::abs(beta);
  }

  const Matrix<T> vectors_;
  T* const row_;
};

}  // namespace xla_linalg::lapack
