// Cholesky factorisation in the registers of a group.
#pragma once

#include "division.hpp"
#include "group.hpp"

namespace xla_linalg {

// A = L L^H, with the rows dealt to the lanes. Nothing above the diagonal of A affects the result.
template <class T, int N, class Team>
struct Cholesky {
  using Real = RealOf<T>;
  static constexpr int held = ceil_div(N, Team::size);

  T rows[held][N];
  int info;  // 0, the first pivot that is not positive from 1, or N + 1 for non-finite input

  // Collective. Leaves L in the rows, with zeros above the diagonal, or NaN if it failed.
  INLINE void factor() {
    const bool finite = lower_triangle_is_finite();
    eliminate();
    if (!finite) info = N + 1;
    clean_up();
  }

  // Collective. The two steps of `factor`, for a block in which NaN or inf is just a bad pivot.
  INLINE void eliminate() {
    info = 0;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const Real pivot = Team::broadcast(real_part(rows[k / Team::size][k]), k);
      if (info == 0 && !(pivot > 0)) info = k + 1;
      scale_column(k, sqrt(pivot));
      update_trailing(k);
    }
  }

  INLINE void clean_up() {
#pragma unroll
    for (int r = 0; r < held; ++r) {
#pragma unroll
      for (int j = 0; j < N; ++j) {
        rows[r][j] =
            choose(info == 0, choose(in_triangle(r, j), rows[r][j], T{}), not_a_number<T>());
      }
    }
  }

 private:
  // Whether any lane's row in slot r reaches column j. Known at compile time, so the entries
  // beyond cost neither work nor registers.
  static constexpr bool reaches(int r, int j) { return j < (r + 1) * Team::size; }
  static INLINE bool in_triangle(int r, int j) { return reaches(r, j) && j <= Team::dealt(r); }

  INLINE bool lower_triangle_is_finite() const {
    FiniteCheck<T> finite;
#pragma unroll
    for (int r = 0; r < held; ++r) {
#pragma unroll
      for (int j = 0; j < N; ++j) {
        if (in_triangle(r, j) && Team::template holds<N>(r)) finite.add(rows[r][j]);
      }
    }
    return Team::maximum(!finite.passed()) == 0;
  }

  INLINE void scale_column(int k, Real root) {
    const Real inverse = reciprocal(root);
#pragma unroll
    for (int r = 0; r < held; ++r) {
      if (!reaches(r, k)) continue;
      const T below =
          map_parts(rows[r][k], [=](Real part) { return corrected_quotient(part, root, inverse); });
      rows[r][k] = choose(r == k / Team::size && Team::dealt(r) == k, T{root}, below);
    }
  }

  INLINE void update_trailing(int k) {
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (j <= k) continue;
      const T l_jk = conjugate(Team::broadcast(rows[j / Team::size][k], j));
#pragma unroll
      for (int r = 0; r < held; ++r) {
        if (reaches(r, j)) rows[r][j] = subtract_product(rows[r][j], rows[r][k], l_jk);
      }
    }
  }
};

}  // namespace xla_linalg
