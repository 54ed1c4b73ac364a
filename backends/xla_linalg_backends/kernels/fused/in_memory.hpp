// The routines of in_memory/, for generated programs. Each is collective in the warp, and returns
// a failure code. The program makes a failed matrix NaN.
#pragma once

#include "../in_memory/cholesky_update.hpp"
#include "../in_memory/cyclic_reduction.hpp"
#include "../in_memory/ldl.hpp"
#include "../in_memory/pivoted_qr.hpp"
#include "program.hpp"

namespace xla_linalg {

// A matrix of each of a warp's problems. Odd pitches spread its rows and columns over the banks.
template <class T, int Rows, int Columns, class Lanes>
struct ColumnMajor {
  static constexpr int pitch = Rows | 1;
  T entries[Lanes::per_warp][pitch * Columns | 1];

  INLINE View<T> operator[](int group) { return {entries[group], Rows, Columns, 1, pitch}; }
};

template <class Lanes, class T>
INLINE int ldl_factor(View<T> a, View<int> pivots, View<T> work) {
  return Ldl<T, Lanes>{a, pivots.entries}.factor(work.entries);
}

template <class Lanes, class T>
INLINE int ldl_solve(View<T> a, View<T> x, View<int> pivots) {
  return Ldl<T, Lanes>{a, pivots.entries}.solve(x);
}

// Q replaces the first columns of `a`. Only the upper triangle of `r` has a meaning.
template <class Lanes, class T>
INLINE int qr_pivoted(View<T> a, View<T> r, View<int> order, View<T> work,
                      View<RealOf<T>> squares) {
  const PivotedQr<T, Lanes> qr{a, work.entries, work.entries + a.rows, squares.entries,
                               order.entries};
  const int code = qr.factor();
  Lanes::each_entry(r.rows, r.columns, [&](int i, int j) { r(i, j) = a(i, j); });
  Lanes::sync();
  qr.replace_r_by_q();
  return code;
}

// The solution replaces `x`. `work` holds the equations of the reduction.
template <class Lanes, class T>
INLINE int solve_tridiagonal(View<T> diagonal, View<T> below, View<T> above, View<T> x,
                             View<T> work) {
  const Bands<T, View<T>> bands{x.rows, diagonal.transposed(), below.transposed(),
                                above.transposed()};
  int code = 0;
#pragma unroll 1
  for (int j = 0; j < x.columns; ++j) {
    CyclicReduction<T, Lanes> solver((x.rows + 1) / 2, work.entries);
    solver.load(bands, [&](int i) { return x(i, j); }, 0);
    solver.solve();
    code = solver.check.template code<Lanes>(bands);
    Lanes::each(0, x.rows, [&](int i) { x(i, j) = solver.solution(i); });
    Lanes::sync();
  }
  return code;
}

}  // namespace xla_linalg
