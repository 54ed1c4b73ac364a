// Cholesky factorisation by a group, which on a GPU holds the matrix in registers.
#pragma once

#include "../scalar/division.hpp"
#include "pivots.hpp"
#include "../scalar/size.hpp"

namespace xla_linalg {

// A = L L^H, with the rows distributed over the lanes. Nothing above the diagonal of A affects the
// result.
template <class T, int N, class Team, class Size = Exactly<N>>
struct Cholesky {
  using Real = RealOf<T>;
  static constexpr int held = ceil_div(N, Team::size);

  Size n;
  T rows[held][N];
  Real diagonal[held];  // each row's entry on the diagonal of A, before any elimination
  IntOf<T> info;  // 0, the first pivot that is not positive from 1, or n + 1 for non-finite input

  // Collective. Leaves L in the rows, with zeros above the diagonal, or NaN if it failed.
  INLINE void factor() {
    check_and_eliminate();
    clean_up();
  }

  INLINE void check_and_eliminate() { eliminate(lower_triangle_is_finite()); }

  // Collective. Unless a lane says otherwise, NaN or inf is just a bad pivot.
  INLINE void eliminate(BoolOf<T> finite = true) {
    Verdict<IntOf<T>> verdict(n);
    verdict.require_finite(finite);
    Real own = 0;  // the pivot of this lane's row in the current slot
#pragma unroll
    for (int k = 0; k < n; ++k) {
      const int r = k / Team::size;
      const Real pivot = Team::broadcast(real_part(rows[r][k]), k);
      own = k % Team::size == 0 ? pivot : choose(Team::global_index(r) == k, pivot, own);
      if (k % Team::size == Team::size - 1 || k == n - 1) {
        // A pivot under half an ulp of A's entry is the residue of a fused multiply-add.
        const BoolOf<T> positive = own + diagonal[r] > diagonal[r];
        if (Team::template holds<N>(r)) verdict.require(positive, Team::global_index(r));
      }
      scale_column(k, sqrt(pivot));
      update_trailing(k);
    }
    info = verdict.code(Team::maximum(verdict.severity));
  }

  INLINE void clean_up() {
#pragma unroll
    for (int r = 0; r < Team::slots(n); ++r) {
#pragma unroll
      for (int j = 0; j < n; ++j) {
        rows[r][j] =
            choose(info == 0, choose(in_triangle(r, j), rows[r][j], T{}), not_a_number<T>());
      }
    }
  }

 private:
  // Whether any lane's row in slot r reaches column j. Known at compile time, so the entries
  // beyond cost neither work nor registers.
  static constexpr bool reaches(int r, int j) { return j < (r + 1) * Team::size; }
  static INLINE bool in_triangle(int r, int j) {
    return reaches(r, j) && j <= Team::global_index(r);
  }

  INLINE BoolOf<T> lower_triangle_is_finite() const {
    FiniteCheck<T> finite;
#pragma unroll
    for (int r = 0; r < Team::slots(n); ++r) {
#pragma unroll
      for (int j = 0; j < n; ++j) {
        if (in_triangle(r, j) && Team::template holds<N>(r)) finite.add(rows[r][j]);
      }
    }
    return finite.passed();
  }

  INLINE void scale_column(int k, Real root) {
    const Real inverse = reciprocal(root);
    Team::slots(n).each_from(k / Team::size, [&](int r) {
      const T below =
          map_parts(rows[r][k], [=](Real part) { return corrected_quotient(part, root, inverse); });
      rows[r][k] = choose(r == k / Team::size && Team::global_index(r) == k, T{root}, below);
    });
  }

  INLINE void update_trailing(int k) {
    n.each_from(k + 1, [&](int j) {
      const T l_jk = conjugate(Team::broadcast(rows[j / Team::size][k], j));
      Team::slots(n).each_from(j / Team::size, [&](int r) {
        rows[r][j] = subtract_product(rows[r][j], rows[r][k], l_jk);
      });
    });
  }
};

}  // namespace xla_linalg
