// The reduction of a Hermitian matrix to a real tridiagonal one.
#pragma once

#include "reflections.hpp"

namespace xla_linalg::lapack {

// As `sytrd` does for the lower triangle, but with one pass over the matrix in each step: it makes
// the last update, B -= v w^H + w v^H, and multiplies by the next reflector's vector u.
//
// The matrix is square, in whole vectors. Its squares on the diagonal, which are as wide as a
// vector, hold both of their triangles.
template <class T>
class Tridiagonalization : Reflections<T> {
  using Base = Reflections<T>;
  using Base::annihilate, Base::conjugate, Base::first_row, Base::lanes, Base::of_parts, Base::part;
  using Base::parts, Base::turn, Base::vectors_;
  using Real = RealOf<T>;
  using Lanes = typename LanesOf<Real>::Type;

 public:
  Tridiagonalization(Operands& on, Matrix<T> a) : Base(on, a.rows, sums + 1), a_(a) {}

  // An entry below the diagonal may stay complex.
  WITH_LANES void reduce(Index n, T* tau) {
    std::fill_n(vectors_.data, vectors_.size(), T(0));
    T *v = &vectors_(0, old), *w = &vectors_(0, update), *u = &vectors_(0, next);
    for (Index j = 0; j < n; ++j) {
      a_(j, j) = std::real(a_(j, j));
      for (Index i = first_row(j); i < j; ++i) a_(i, j) = conjugate(a_(j, i));
    }
    for (Index k = 0; k < n; ++k) {
      T* column = &a_(0, k);
      const T v_k = conjugate(v[k]), w_k = conjugate(w[k]);
      for (Index i = k; i < n; ++i) column[i] -= times(v[i], w_k) + times(w[i], v_k);
      if (k + 1 == n) return;
      tau[k] = annihilate(column + k + 1, n - k - 1);
      std::copy(column + k + 2, column + n, u + k + 2);
      v[k] = w[k] = u[k] = 0, u[k + 1] = 1;
      const Index top = first_row(k + 1);
      for (const int vector : {old, update}) turn(vector, top, n);
      std::fill_n(&vectors_(top, sums), a_.rows - top, T(0));
      update_and_multiply((k + 1) / together * together, n);
      find_update(k + 1, n, tau[k]);
    }
  }

 private:
  // The columns of `vectors_` for v, w, u and B u. The first two have `turn`ed copies.
  static constexpr int old = 0, update = parts, next = 2 * parts, sums = next + 1;
  static constexpr int together = 2 / parts;  // columns, as the registers allow

  const Matrix<T> a_;

  // Exchanges the real and imaginary parts.
  WITH_LANES static INLINE Lanes swapped(Lanes x) {
    Lanes y;
#pragma GCC unroll 8
    for (int lane = 0; lane < entries_of_lanes<Real>; ++lane) y[lane] = x[lane ^ 1];
    return y;
  }

  // A store of lanes may alias anything, so the loop reads no member.
  WITH_LANES __attribute__((noinline)) void update_and_multiply(Index begin, Index n) {
    const Index end = a_.rows / entries_of_lanes<T>;
    Lanes *columns = lanes(a_, begin), *own = lanes(vectors_, 0);
    T* const of_rows = this->row_;
    for (Index j = begin; j < n; j += together, columns += together * end) {
      take_columns(columns, own, end, j, of_rows);
    }
  }

  WITH_LANES static INLINE void take_columns(Lanes* columns, Lanes* own, Index end, std::size_t j,
                                             T* of_rows) {
    const Index first = j / entries_of_lanes<T>;
    const auto entry = [=](int vector, int c) {
      return reinterpret_cast<T*>(own + vector * end)[j + c];
    };
    Lanes along[together][parts] = {}, of_u[together][parts], signs;
#pragma GCC unroll 8
    for (int lane = 0; lane < entries_of_lanes<Real>; ++lane) signs[lane] = lane % 2 ? 1 : -1;
    Real of_v[together][parts], of_w[together][parts];
#pragma GCC unroll 4
    for (int k = 0; k < together * parts; ++k) {
      const int c = k / parts, p = k % parts;
      of_v[c][p] = part(conjugate(entry(update, c)), p);
      of_w[c][p] = part(conjugate(entry(old, c)), p);
      of_u[c][p] = (p ? signs : signs * signs) * part(entry(next, c), p);
    }
#pragma GCC unroll 2
    for (int is_below = 0; is_below < 2; ++is_below) {  // the square on the diagonal
      for (Index i = first + is_below; i < (is_below ? end : first + 1); ++i) {
        Lanes x[together];
#pragma GCC unroll 2
        for (int c = 0; c < together; ++c) x[c] = columns[c * end + i];
#pragma GCC unroll 2
        for (int p = 0; p < parts; ++p) {
          const Lanes v = own[(old + p) * end + i], w = own[(update + p) * end + i];
#pragma GCC unroll 2
          for (int c = 0; c < together; ++c) x[c] = x[c] - v * of_v[c][p] - w * of_w[c][p];
        }
        const Lanes u = own[next * end + i];
        Lanes sum = own[sums * end + i];
#pragma GCC unroll 4
        for (int k = 0; k < together * parts; ++k) {
          const int c = k / parts, p = k % parts;
          const Lanes y = p ? swapped(x[c]) : x[c];
          along[c][p] += u * y, sum += y * of_u[c][p];
        }
        if (is_below) own[sums * end + i] = sum;
#pragma GCC unroll 2
        for (int c = 0; c < together; ++c) columns[c * end + i] = x[c];
      }
    }
#pragma GCC unroll 2
    for (int c = 0; c < together; ++c) {
      const Real both[] = {total<Real>(along[c][0]), -total<Real>(along[c][parts - 1] * signs)};
      of_rows[j + c] = conjugate(of_parts(both));
    }
  }

  // w = p - (conj(tau) u^H p / 2) u, for p = tau B u. Then u takes the place of v.
  WITH_LANES __attribute__((noinline)) void find_update(Index first, Index n, T tau) {
    T *v = &vectors_(0, old), *w = &vectors_(0, update);
    const T *u = &vectors_(0, next), *sum = &vectors_(0, sums), *of_rows = this->row_;
    for (Index i = first; i < n; ++i) w[i] = sum[i] + of_rows[i];
    Lanes form = {};
    for (Index i = first / entries_of_lanes<T>; i < a_.rows / entries_of_lanes<T>; ++i) {
      form += lanes(vectors_, next)[i] * lanes(vectors_, update)[i];
    }
    const Real excess = std::real(times(tau, conjugate(tau))) * total<Real>(form) / 2;
    for (Index i = first; i < n; ++i) w[i] = times(tau, w[i]) - excess * u[i];
    std::copy(u + first, u + n, v + first);
  }
};

// A = Q T Q^H, in the form that `sytrd` gives.
template <class T>
class Reduced {
  using Real = RealOf<T>;

 public:
  // Our own reduction is the quicker while the matrix stays in the cache.
  static bool suits_lanes(Index n) { return has_lanes && n * n * sizeof(T) <= (2 << 20); }

  // It has the lower triangle of the first input, and zeros elsewhere.
  explicit Reduced(Operands& on)
      : n(on.job.inputs[0].rows),
        packed(on.scratch<T>(in_whole_lanes<T>(n), in_whole_lanes<T>(n))),
        d(on.scratch<Real>(n, 2).data),
        e(d + n),
        on_(on),
        tau_(on.scratch<T>(n).data) {
    std::fill_n(packed.data, packed.size(), T(0));
    copy_lower(on.input<T>(0), packed.corner(n, n));
  }

  void reduce(double squares) {
    if (suits_lanes(n) && is_moderate<T>(squares)) {
      Tridiagonalization<T>(on_, packed).reduce(n, tau_);
    } else {
      on_.with_workspace<T>([&](T* work, Index length, Index* info) {
        call(on_.job.library.sytrd, 'L', n, packed.data, packed.rows, d, e, tau_, work, length,
             info);
      });
    }
    for (Index k = 0; k < n; ++k) {
      d[k] = std::real(packed(k, k)), e[k] = k + 1 < n ? std::abs(packed(k + 1, k)) : 0;
    }
  }

  // Turns eigenvectors of T, which lie by columns, into those of A.
  bool transform_back(Matrix<T> z) const {
    T phase = 1;  // which made the entries beside the diagonal positive
    for (Index i = 1; i < n; ++i) {
      if (const T x = packed(i, i - 1); x != T(0))
        phase *= x / std::abs(x), phase /= std::abs(phase);
      for (Index j = 0; j < z.columns; ++j) z(i, j) = phase * std::real(z(i, j));
    }
    return on_.with_workspace<T>([&](T* work, Index length, Index* info) {
      // For a few vectors, blocks of reflectors cost more than they save.
      if (length > 0 && z.columns < 16) length = z.columns;
      call(on_.job.library.ormqr, 'L', 'N', n - 1, z.columns, n - 1, packed.data + 1, packed.rows,
           tau_, z.data + 1, n, work, length, info);
    });
  }

  const Index n;
  const Matrix<T> packed;
  Real *const d, *const e;  // on T's diagonal, and beside it. The last e is zero.

 private:
  Operands& on_;
  T* const tau_;
};

}  // namespace xla_linalg::lapack
