// Solves with LU factors where each lane has whole right-hand sides of its own.
#pragma once

#include "lu.hpp"

namespace xla_linalg {

// What substitution needs beside L and U. The group's index comes last, to spread the banks.
template <class T, int N, class Team>
struct PivotTable {
  Divisor<T> divisors[N][Team::per_warp];
  int origins[N][Team::per_warp];
};

template <class T, int N>
struct PivotTable<T, N, Group<1>> {};

// A finished factorisation that every lane of the group can read: a lone thread's own registers,
// or else a copy that overwrites the matrix in its tile.
template <class T, int N, class Team, class Tile>
class Factors {
 public:
  // Collective.
  INLINE Factors(const Lu<T, N, Team>& lu, Tile& tile, int slot, PivotTable<T, N, Team>& table)
      : lu_(lu), tile_(tile), slot_(slot), table_(table) {
    if constexpr (Team::size > 1) {
      Team::sync();
#pragma unroll
      for (int r = 0; r < lu.held; ++r) {
        if (!Team::template holds<N>(r)) continue;
        const int i = lu.positions[r];
        tile.write_row(slot, i, lu.rows[r]);
        table.divisors[i][Team::index()] = Divisor<T>::of(lu.pivots[r]);
        table.origins[i][Team::index()] = lu.origins[r];
      }
      Team::sync();
    }
  }

  // The row of A that is row i of P A.
  INLINE int origin(int i) const {
    if constexpr (Team::size == 1) {
      return lu_.origins[i];
    } else {
      return table_.origins[i][Team::index()];
    }
  }

  // Turns each column of P B into the same column of A^-1 B.
  template <int Columns>
  INLINE void solve(T (&x)[Columns][N]) const {
#pragma unroll
    for (int i = 1; i < N; ++i) {
      T l[N];
      read_row(i, l);
#pragma unroll
      for (int j = 0; j < i; ++j) {
#pragma unroll
        for (int c = 0; c < Columns; ++c) x[c][i] = subtract_product(x[c][i], l[j], x[c][j]);
      }
    }
#pragma unroll
    for (int i = N - 1; i >= 0; --i) {
      T u[N];
      read_row(i, u);
#pragma unroll
      for (int j = N - 1; j > i; --j) {
#pragma unroll
        for (int c = 0; c < Columns; ++c) x[c][i] = subtract_product(x[c][i], u[j], x[c][j]);
      }
      const Divisor<T> pivot = divisor(i);
#pragma unroll
      for (int c = 0; c < Columns; ++c) x[c][i] = pivot.divide(x[c][i]);
    }
  }

 private:
  INLINE void read_row(int i, T (&row)[N]) const {
    if constexpr (Team::size == 1) {
#pragma unroll
      for (int j = 0; j < N; ++j) row[j] = lu_.rows[i][j];
    } else {
      // Without this the compiler compares every load with every other, which takes seconds, and
      // hoists all of L and U out of a caller's loop into registers.
      asm volatile("" ::: "memory");
      tile_.read_row(slot_, i, row);
    }
  }

  INLINE Divisor<T> divisor(int i) const {
    if constexpr (Team::size == 1) {
      return Divisor<T>::of(lu_.pivots[i]);
    } else {
      return table_.divisors[i][Team::index()];
    }
  }

  const Lu<T, N, Team>& lu_;
  Tile& tile_;
  int slot_;
  PivotTable<T, N, Team>& table_;
};

}  // namespace xla_linalg
