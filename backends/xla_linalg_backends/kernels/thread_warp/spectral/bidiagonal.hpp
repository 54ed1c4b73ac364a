// The SVD in registers: reflections to a real bidiagonal, then the QR iteration. Every lane of a
// group runs the same iteration, and rotates its own rows of the vectors.
#pragma once

#include "bidiagonal_qr.hpp"
#include "row_cyclic.hpp"

namespace xla_linalg::row_cyclic {

// For M >= N. The matrix is left diag(d) right^T, without a conjugate. Every function is
// collective.
template <class T, int M, int N, class Team, bool Vectors>
struct Bidiagonal {
  using Real = RealOf<T>;
  using Right = Matrix<T, N, N, Team>;

  Matrix<T, M, N, Team> a;
  Right right;
  Real d[N], e[N] = {};
  bool sparse;

  // `on_left(v, k, tau)` is told of each reflector that acts on the rows from k down.
  template <class OnLeft>
  INLINE void reduce(OnLeft on_left) {
    right.set_identity();
    sparse = is_zero(a.entry(M - 1, 0));
    from<N>(0, [&](int k) {
      d[k] = eliminate_column(a, k, on_left);
      if (k + 1 < N) e[k] = eliminate_row(k);
    });
  }

  // The same for a taller matrix, by way of the triangle of its QR factorisation. M must be N.
  template <int Rows, class OnLeft>
  INLINE void reduce(Matrix<T, Rows, N, Team>& tall, OnLeft on_left) {
    const bool has_empty_corner = is_zero(tall.entry(Rows - 1, 0));
    from<N>(0, [&](int k) {
      const T beta{eliminate_column(tall, k, on_left)};
      a.slots_from(0, [&](int r) {
        const int i = Team::global_index(r);
        a.at[r][k] = choose(i < k, tall.at[r][k], choose(i == k, beta, T{}));
      });
    });
    reduce(on_left);
    sparse = has_empty_corner;
  }

  // Rotates the first N columns of `left` too, and says whether it converged.
  template <class Left>
  INLINE bool iterate(Left& left) {
    RealRows<T, Left::held, N> left_rows;
    RealRows<T, Right::held, N> right_rows;
    const bool converged =
        BidiagonalQr<Real>{{d, e, N},
                           left_rows.take(left).first_rows(Vectors * left_rows.count),
                           right_rows.take(right).first_rows(Vectors * right_rows.count)}
            .run(sparse);
    left_rows.give_back(left);
    right_rows.give_back(right);
    return converged;
  }

 private:
  // Each of these two returns its reflector's beta.
  template <int Rows, class OnLeft>
  static INLINE Real eliminate_column(Matrix<T, Rows, N, Team>& x, int k, OnLeft on_left) {
    if (!is_complex<T> && k + 1 == Rows) return real_part(x.entry(k, k));
    Column<T, Rows, Team> v;
    const Reflector<T> reflector = v.make(x, k, k);
    v.apply(x, k, k + 1, conjugate(reflector.tau));
    on_left(v, k, reflector.tau);
    return reflector.beta;
  }

  INLINE Real eliminate_row(int k) {
    if (!is_complex<T> && k + 2 == N) return real_part(a.entry(k, k + 1));
    Whole<T, N> v, conjugated;
    from<N>(k + 1, [&](int j) { v.at[j] = a.entry(k, j); });
    const auto reflector = Reflector<T>::template of_column<Thread>(
        v.at[k + 1], [&](auto visit) { from<N>(k + 2, [&](int j) { visit(v.at[j]); }); });
    from<N>(k + 1, [&](int j) {
      v.at[j] = j == k + 1 ? T{1} : reflector.entry(v.at[j]);
      conjugated.at[j] = conjugate(v.at[j]);
    });
    a.reflect(k + 1, conjugated, k + 1, conjugate(reflector.tau));
    if constexpr (Vectors) right.reflect(0, v, k + 1, reflector.tau);
    return reflector.beta;
  }
};

}  // namespace xla_linalg::row_cyclic
