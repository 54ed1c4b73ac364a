// Cholesky factorisation, A = L L^H. Nothing above the diagonal of A affects the result.
//
// The failure code is the first pivot that is not positive, from 1, or n + 1 for non-finite input.
#pragma once

#include "../fragment.hpp"
#include "../scalar/division.hpp"
#include "pivots.hpp"

namespace xla_linalg {

// A matrix whose order is known only at run time is in memory. So column k gets all its updates at
// once, just before it is needed, and their sums stay in registers.
template <class T, int N>
INLINE void subtract_earlier_columns(Fragment<T, N, N, Thread>& a, int k) {
  a.rows.template each_group_from<is_complex<T> ? 2 : 4>(k, [&](int first, auto rows) {
    const auto lines = a.at + first;
    T sums[rows.most];
    rows.each_from(0, [&](int r) { sums[r] = lines[r][k]; });
    for (int j = 0; j < k; ++j) {
      const T l_kj = conjugate(a.at[k][j]);
      rows.each_from(0, [&](int r) { sums[r] = subtract_product(sums[r], lines[r][j], l_kj); });
    }
    rows.each_from(0, [&](int r) { lines[r][k] = sums[r]; });
  });
}

// Collective. Replaces the lower triangle by L, and may spoil the rest. `diagonal` has each row's
// entry of A from before any elimination. Unless a lane denies `finite`, NaN is just a bad pivot.
template <class T, int N, class Group>
INLINE IntOf<T> cholesky_in_place(Fragment<T, N, N, Group>& a, const RealOf<T>* diagonal,
                                  BoolOf<T> finite = true) {
  using Real = RealOf<T>;
  const auto n = a.rows;
  FailureCheck<IntOf<T>> check(n);
  check.require_finite(finite);
  Real own = 0;  // the pivot of this lane's row in the current slot
#pragma unroll
  for (int k = 0; k < n; ++k) {
    if constexpr (N < 0) subtract_earlier_columns(a, k);
    const int slot = k / Group::size, row = Group::global_index(slot);
    const Real pivot = Group::broadcast(real_part(a.at[slot][k]), k);
    own = k % Group::size == 0 ? pivot : choose(row == k, pivot, own);
    if ((k % Group::size == Group::size - 1 || k == n - 1) && a.holds(slot)) {
      // A pivot under half an ulp of A's entry is the residue of a fused multiply-add.
      check.require(own + diagonal[slot] > diagonal[slot], row);
    }
    const Real root = sqrt(pivot), inverse = reciprocal(root);
    const auto divided = [=](Real part) { return corrected_quotient(part, root, inverse); };
    a.slots_from(k, [&](int r) {
      a.at[r][k] = choose(r == slot && row == k, T{root}, map_parts(a.at[r][k], divided));
    });
    if constexpr (N < 0) continue;
    n.each_from(k + 1, [&](int j) {
      const T l_jk = conjugate(a.entry(j, k));
      a.slots_from(j, [&](int r) { a.at[r][j] = subtract_product(a.at[r][j], a.at[r][k], l_jk); });
    });
  }
  return check.code(Group::maximum(check.severity));
}

// Collective. Zeros the upper triangle of a factor, or makes all of it NaN if it failed.
template <class T, int N, class Group>
INLINE void finish_cholesky(Fragment<T, N, N, Group>& l, int info) {
  l.each([](int i, int j, T& x) { x = choose(j <= i, x, T{}); });
  l.set_nan_if(info != 0);
}

// Collective. With `Upper` it reads the upper triangle and returns U, since U^T factors A^T.
template <bool Upper = false, class T, int N, class Group, Layout Kind>
INLINE auto cholesky(const Fragment<T, N, N, Group, Kind>& a) {
  Fragment<T, N, N, Group> l;
  if constexpr (Upper) l = transposed(to_columns(a));
  if constexpr (!Upper) l = to_rows(a);
  RealOf<T> diagonal[l.slots];
  l.slots_from(0, [&](int r) { diagonal[r] = real_part(a.diagonal(r)); });
  const bool finite = l.is_finite([](int i, int j) { return j <= i; });
  const int info = cholesky_in_place(l, diagonal, finite);
  finish_cholesky(l, info);
  if constexpr (Upper) return Checked<ColumnFragment<T, N, N, Group>>{transposed(l), info};
  if constexpr (!Upper) return Checked<Fragment<T, N, N, Group>>{l, info};
}

}  // namespace xla_linalg
