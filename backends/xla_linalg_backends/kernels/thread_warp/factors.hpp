// The triangular factors of a matrix, from LU or from the caller, and the solves that use them.
//
// There are two ways to solve. A few right-hand sides lie by rows, as the factors do, and shuffles
// pass each unknown round. Many lie by columns, and then every lane reads all of the factors.
#pragma once

#include "../fragment.hpp"
#include "pivots.hpp"
#include "substitution.hpp"

namespace xla_linalg {

// Both triangles of P A in one fragment, with `Extra` further columns to their right.
template <class T, int N, class Group, int Extra = 0>
struct Factors {
  using Int = IntOf<T>;
  using Matrix = Fragment<T, N, N + Extra, Group>;
  static constexpr int slots = Matrix::slots;

  Matrix matrix;
  T pivots[slots];             // each row's entry on the diagonal
  Divisor<T> divisors[slots];  // the pivots, prepared for division
  Int origins[slots];          // each row's index in A
  int positions[slots];        // each row's index in P A
  Int info;                    // 0, the first zero pivot from 1, or a code of core/errors.py

  INLINE void prepare_divisors(int first = 0) {
    matrix.slots_from(first, [&](int r) { divisors[r] = Divisor<T>::of(pivots[r]); });
  }

  // Collective. Finds the divisors and the failure code of factors from the caller.
  INLINE void complete(BoolOf<T> finite, bool has_diagonal) {
    FailureCheck<Int> check(matrix.rows);
    check.require_finite(finite);
    if (has_diagonal) {
      matrix.slots_from(0, [&](int r) {
        if (matrix.holds(r)) check.require_nonzero(pivots[r], Group::global_index(r));
      });
      prepare_divisors();
    }
    info = check.code(Group::maximum(check.severity));
  }

  // Collective. Takes P from a row of LAPACK's pivots.
  INLINE void set_permutation(const SharedFragment<int, 1, N, Group>& exchanges) {
    FailureCheck check(N);
    const auto exchange = [&](int k) { return check.require_exchange(exchanges(0, k), k); };
    matrix.slots_from(0, [&](int r) { origins[r] = origin_of(positions[r], N, exchange); });
    info = max(info, Group::maximum(check.severity));
  }

  // Collective. Solves with one triangle, for right-hand sides whose rows lie as those of the
  // factors do. Unless `InOrder`, that may be any order. The solution's rows are in order.
  template <int Kind, bool Forward, bool InOrder, bool Conjugated = false, int Columns>
  INLINE auto sweep(Fragment<T, N, Columns, Group> b) const {
    auto x = b;
#pragma unroll
    for (int step = 0; step < N * (Kind != Sweep::none); ++step) {
      const int k = Forward ? step : N - 1 - step, slot = k / Group::size;
      const auto is_row_k = [&](int r) { return InOrder ? r == slot : positions[r] == k; };
      bool mine = false;
      b.slots_from(0, [&](int r) { mine |= is_row_k(r); });
      const int owner = InOrder ? k : Group::first(mine);
      b.columns.each_from(0, [&](int j) {
        T solved{};
        b.slots_from(0, [&](int r) {
          const T quotient = divisors[r].conjugated_if(Conjugated).divide(b.at[r][j]);
          solved =
              choose(r == 0 || is_row_k(r), Kind == Sweep::unit ? b.at[r][j] : quotient, solved);
        });
        if (!InOrder || step < N - 1) solved = Group::broadcast(solved, owner);
        x.at[slot][j] = choose(Group::rank() == k % Group::size, solved, x.at[slot][j]);
        b.slots_from(
            0, [&](int r) { b.at[r][j] = subtract_product(b.at[r][j], matrix.at[r][k], solved); });
      });
    }
    return x;
  }

  // These let `substitute` read the factors of a single thread.
  INLINE Int origin(int i) const { return origins[i]; }
  INLINE const Divisor<T>& divisor(int i) const { return divisors[i]; }
  INLINE void read_row(int i, const T*& row) const { row = matrix.at[i]; }
  INLINE void read_row(int i, T (&row)[Matrix::length]) const { matrix.read_row(i, row); }
};

// Collective. The factors of the system that `Sweeps` describes, with no permutation.
template <class Sweeps, class T, int N, class Group, Layout Kind>
INLINE Factors<T, N, Group> triangular_factors(const Fragment<T, N, N, Group, Kind>& a) {
  constexpr bool forward = Sweeps::forward != Sweep::none,
                 backward = Sweeps::backward != Sweep::none;
  constexpr bool lower_adjoint = forward ? Sweeps::forward_adjoint : Sweeps::backward_adjoint;
  constexpr bool upper_adjoint = backward ? Sweeps::backward_adjoint : lower_adjoint;
  Fragment<T, N, N, Group> plain{}, mirrored{};
  if constexpr (!lower_adjoint || !upper_adjoint) plain = to_rows(a);
  if constexpr (lower_adjoint || upper_adjoint) mirrored = adjoint(to_columns(a));
  Factors<T, N, Group> factors{};
  plain.each_index([&](int r, int j) {
    const bool mirrors = j < Group::global_index(r) ? lower_adjoint : upper_adjoint;
    factors.matrix.at[r][j] = choose(mirrors, mirrored.at[r][j], plain.at[r][j]);
  });
  plain.slots_from(0, [&](int r) {
    const bool conjugated = Sweeps::forward == Sweep::general ? lower_adjoint : upper_adjoint;
    factors.pivots[r] = conjugate_if(conjugated, a.diagonal(r));
    factors.origins[r] = factors.positions[r] = plain.line(r);
  });
  constexpr bool diagonal = Sweeps::forward == Sweep::general || Sweeps::backward == Sweep::general;
  const auto used = [=](int i, int j) { return j == i ? diagonal : j < i ? forward : backward; };
  factors.complete(factors.matrix.is_finite(used), diagonal);
  return factors;
}

// Collective. Solves with factors from the caller for a few right-hand sides.
template <class Sweeps, class T, int N, class Group, int Columns>
INLINE auto solve_by_rows(const Factors<T, N, Group>& factors, Fragment<T, N, Columns, Group> x) {
  x = factors.template sweep<Sweeps::forward, true, true>(x);
  x = factors.template sweep<Sweeps::backward, false, true, Sweeps::conjugate_backward>(x);
  x.set_nan_if(factors.info != 0);
  return x;
}

template <class Sweeps, class Matrix, class RightHandSides>
INLINE Checked<RightHandSides> solve_triangular(const Matrix& a, const RightHandSides& b) {
  const auto factors = triangular_factors<Sweeps>(a);
  return {solve_by_rows<Sweeps>(factors, b), factors.info};
}

// What shared factors need beside their matrix. The group's index comes last, to spread the banks.
template <class T, int N, class Group>
struct PivotTable {
  Divisor<T> divisors[N][Group::per_warp];
  int origins[N][Group::per_warp];
};

template <class T, int N>
struct PivotTable<T, N, Thread> {};

template <class T, int N, class Group>
struct SharedFactors {
  SharedFragment<T, N, N, Group> matrix;
  const PivotTable<T, N, Group>& table;
  int info;

  INLINE int origin(int i) const { return table.origins[i][Group::index()]; }
  INLINE Divisor<T> divisor(int i) const { return table.divisors[i][Group::index()]; }
  INLINE void read_row(int i, T* row) const {
    forget_memory();
    matrix.template read_row<true>(i, row);
  }
};

// Collective. Returns factors that every lane can read. A single thread keeps them in registers.
template <class T, int N, class Group>
INLINE auto readable_by_all(const Factors<T, N, Group>& factors,
                            SharedFragment<T, N, N, Group> matrix, PivotTable<T, N, Group>& table) {
  if constexpr (Group::size == 1) {
    return factors;
  } else {
    Group::sync();
    factors.matrix.slots_from(0, [&](int r) {
      if (!factors.matrix.holds(r)) return;
      matrix.write_row(factors.positions[r], factors.matrix.at[r]);
      table.divisors[factors.positions[r]][Group::index()] = factors.divisors[r];
      table.origins[factors.positions[r]][Group::index()] = factors.origins[r];
    });
    Group::sync();
    return SharedFactors<T, N, Group>{matrix, table, factors.info};
  }
}

// Solves in place, with factors that every lane can read. It applies no permutation.
template <class Sweeps, class Readable, class T, int N, int Columns, class Group>
INLINE void solve_by_columns(const Readable& factors, ColumnFragment<T, N, Columns, Group>& x) {
  if constexpr (is_pack<T>) {
    // Several columns at once hide the latency of the sums, unless unrolled loops already do.
    constexpr int together = N > 0 ? 1 : is_complex<T> ? 2 : 4;
    int j = 0;
    for (; together > 1 && j + together <= x.columns; j += together) {
      substitute<Sweeps, together>(factors, x.at + j, x.rows);
    }
    for (; j < x.columns; ++j) substitute<Sweeps, 1>(factors, x.at + j, x.rows);
  } else {
    // Substitution spreads a NaN in its first row to every entry of the column.
    x.slots_from(0, [&](int c) {
      T& first = x.at[c][Sweeps::forward == Sweep::none ? N - 1 : 0];
      first = choose(factors.info == 0, first, not_a_number<T>());
    });
    substitute<Sweeps, ceil_div(Columns, Group::size)>(factors, x.at);
  }
}

// Solves A X = I column by column. Gauss-Jordan would be shorter, but it bounds only I - X A.
template <class Readable, class T, int N, class Group>
INLINE void invert(const Readable& lu, ColumnFragment<T, N, N, Group>& x) {
  x.each([&](int i, int j, T& entry) { entry = choose(lu.origin(i) == j, T{1}, T{}); });
  Group::sync();  // It keeps the compiler from loading the factors early, into more registers.
  solve_by_columns<LuSweeps>(lu, x);
}

}  // namespace xla_linalg
