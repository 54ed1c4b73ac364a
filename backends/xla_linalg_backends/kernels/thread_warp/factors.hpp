// Triangular factors that every lane of a group can read, and their use on many columns.
#pragma once

#include "../launch/batch.hpp"
#include "substitution.hpp"

namespace xla_linalg {

// What substitution needs beside L and U. The group's index comes last, to spread the banks.
template <class T, int N, class Team>
struct PivotTable {
  Divisor<T> divisors[N][Team::per_warp];
  int origins[N][Team::per_warp];
};

template <class T, int N>
struct PivotTable<T, N, Group<1>> {};

// A single thread reads its own registers. Lanes share a copy, which overwrites the matrix in its
// tile. `Held` has the fields of `Lu`.
template <class Held, class Tile, class T, int N, class Team>
class Factors {
 public:
  // Collective.
  INLINE Factors(const Held& held, Tile& tile, int slot, PivotTable<T, N, Team>& table)
      : held_(held), tile_(tile), slot_(slot), table_(table) {
    if constexpr (Team::size > 1) {
      Team::sync();
#pragma unroll
      for (int r = 0; r < Held::held; ++r) {
        if (!Team::template holds<N>(r)) continue;
        const int i = held.positions[r];
        tile.write_row(slot, i, held.rows[r]);
        table.divisors[i][Team::index()] = Divisor<T>::of(held.pivots[r]);
        table.origins[i][Team::index()] = held.origins[r];
      }
      Team::sync();
    }
  }

  // The row of A that is row i of P A.
  INLINE int origin(int i) const {
    if constexpr (Team::size == 1) {
      return held_.origins[i];
    } else {
      return table_.origins[i][Team::index()];
    }
  }

  INLINE void read_row(int i, T (&row)[N]) const {
    if constexpr (Team::size == 1) {
#pragma unroll
      for (int j = 0; j < N; ++j) row[j] = held_.rows[i][j];
    } else {
      forget_memory();
      tile_.read_row(slot_, i, row);
    }
  }

  INLINE Divisor<T> divisor(int i) const {
    if constexpr (Team::size == 1) {
      return Divisor<T>::of(held_.pivots[i]);
    } else {
      return table_.divisors[i][Team::index()];
    }
  }

  // Solves for a run of the columns of input 1, a lane to a column. P applies to the right-hand
  // side, or with `Adjoint` to the solution.
  template <class Sweeps, bool Adjoint, class Config>
  INLINE void solve_columns(const LaunchArguments<Config>& arguments, Index matrix,
                            const SideRun& run) const {
    const auto b = input_matrix<typename Config::B>(arguments, 1, matrix);
    T* solution = static_cast<T*>(arguments.outputs[0]) + matrix * N * arguments.nrhs;
#pragma unroll 1
    for (Index column = run.begin + Team::rank(); column < run.end; column += Team::size) {
      T x[1][N];
#pragma unroll
      for (int i = 0; i < N; ++i) x[0][i] = b(Adjoint ? i : origin(i), column);
      // Substitution spreads a NaN in its first row to every entry of the column.
      T& first = x[0][Sweeps::forward == Sweep::none ? N - 1 : 0];
      first = choose(held_.info == 0, first, not_a_number<T>());
      substitute<Sweeps, 1>(*this, x);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        solution[(Adjoint ? origin(i) : i) * arguments.nrhs + column] = x[0][i];
      }
    }
  }

 private:
  const Held& held_;
  Tile& tile_;
  int slot_;
  PivotTable<T, N, Team>& table_;
};

}  // namespace xla_linalg
