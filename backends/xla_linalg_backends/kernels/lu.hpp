// LU with partial pivoting, by a group, which on a GPU holds the matrix in registers.
#pragma once

#include "division.hpp"
#include "pivots.hpp"
#include "size.hpp"

namespace xla_linalg {

// P A = L U, with the rows dealt to the lanes. `Extra` further columns are eliminated with them.
//
// A lone thread swaps its rows. Lanes leave theirs where they are and note each row's position in
// P A, since moving a row between lanes would double the shuffles.
template <class T, int N, class Team, int Extra = 0, class Size = Exactly<N>>
struct Lu {
  using Int = IntOf<T>;
  static constexpr int held = ceil_div(N, Team::size);
  static constexpr bool alone = Team::size == 1;
  static constexpr int unused = -1, waiting = N;  // positions of a row that has none

  Size n;
  T rows[held][N + Extra];
  T pivots[held];       // each row's entry on the diagonal of U
  Int origins[held];    // each row's index in A
  int positions[held];  // each row's index in P A
  Int exchanges;        // its parity is that of P
  Int info;             // 0, the first zero pivot from 1, or n + 1 for non-finite input

  template <class Tile>
  INLINE void load(Tile& tile, int slot) {
#pragma unroll
    for (int r = 0; r < Team::slots(n); ++r) {
      reset(r);
      // An unused slot repeats a row, which spares the loops a branch.
      tile.read_row(slot, Team::template holds<N>(r) ? origins[r] : 0, rows[r]);
    }
  }

  // Forgets the last factorisation's order of rows.
  INLINE void reset(int r) {
    origins[r] = Team::dealt(r);
    positions[r] = alone ? r : Team::template holds<N>(r) ? waiting : unused;
    pivots[r] = T{1};
  }

  // Collective. A zero pivot leaves its column as it is, as in LAPACK.
  INLINE void factor() {
    FiniteCheck<T> finite;
#pragma unroll
    for (int r = 0; r < Team::slots(n); ++r) {
#pragma unroll
      for (int j = 0; j < n; ++j) finite.add(rows[r][j]);
    }
    exchanges = 0;
#pragma unroll
    for (int k = 0; k < n; ++k) {
      const Int chosen = largest_in_column(k);
      if constexpr (alone) {
        swap_into_place(k, chosen);
        eliminate(k, k);
      } else {
#pragma unroll
        for (int r = 0; r < Team::slots(n); ++r) {
          exchanges += positions[r] == waiting && origins[r] < chosen;  // It is overtaken.
          positions[r] = origins[r] == chosen ? k : positions[r];
        }
        eliminate(k, chosen);
      }
    }
    if constexpr (!alone) exchanges = Team::sum(exchanges);
    find_info(finite.passed());
  }

  // Collective. Solves with U for the first extra column, and leaves x[positions[r]] in x[r].
  INLINE void back_substitute(T (&x)[held]) const {
    Divisor<T> divisors[held];
#pragma unroll
    for (int r = 0; r < Team::slots(n); ++r) {
      divisors[r] = Divisor<T>::of(pivots[r]);
      x[r] = rows[r][N];
    }
#pragma unroll
    for (int k = N - 1; k > 0; --k) {
      T solved{};
      bool mine = false;
#pragma unroll
      for (int r = 0; r < Team::slots(n); ++r) {
        solved = choose(positions[r] == k, divisors[r].divide(x[r]), solved);
        mine |= positions[r] == k;
      }
      solved = Team::broadcast(solved, Team::first(mine));
#pragma unroll
      for (int r = 0; r < Team::slots(n); ++r) {
        x[r] = choose(positions[r] < k, subtract_product(x[r], rows[r][k], solved), x[r]);
      }
    }
#pragma unroll
    for (int r = 0; r < Team::slots(n); ++r) x[r] = divisors[r].divide(x[r]);
  }

  // Collective. Calls `record(k, row)` for the exchanges, made one after another, that give P.
  template <class Record>
  INLINE void list_exchanges(Record record) const {
    Int places[held];
#pragma unroll
    for (int r = 0; r < Team::slots(n); ++r) places[r] = origins[r];
#pragma unroll
    for (int k = 0; k < n; ++k) {
      Int place = 0;
#pragma unroll
      for (int r = 0; r < Team::slots(n); ++r) place = positions[r] == k ? places[r] : place;
      place = Team::maximum(place);
#pragma unroll
      for (int r = 0; r < Team::slots(n); ++r) places[r] = choose(places[r] == k, place, places[r]);
      record(k, place);
    }
  }

 private:
  static constexpr int last_row = N <= 32 ? 31 : 127;
  static_assert(N <= 128);

  // Visits the slots that may hold a row whose position is `first` or later.
  template <class Visit>
  INLINE void each_from(int first, Visit visit) const {
    Team::slots(n).each_from(alone ? first : 0, visit);
  }

  INLINE int position(int r) const { return alone ? r : positions[r]; }

  // The row's number rides in the lowest bits of its magnitude, so one integer maximum finds the
  // pivot. Magnitudes that agree to about four digits tie, and the first row wins.
  INLINE Int largest_in_column(int k) const {
    Int best = -1;
    each_from(k, [&](int r) {
      const Int bits = pivot_rank(rows[r][k]) & ~last_row;
      if (position(r) >= k) best = max(best, bits | (last_row - Team::dealt(r)));
    });
    return last_row - (Team::maximum(best) & last_row);
  }

  INLINE void swap_into_place(int k, Int chosen) {
    exchanges += choose(chosen != k, Int(1), Int(0));
    each_from(k + 1, [&](int r) {
      const BoolOf<T> picked = chosen == r;
      if (!Size::unrolls && !any(picked)) return;
      swap_if(picked, origins[k], origins[r]);
#pragma unroll
      for (int j = 0; j < n + Extra; ++j) swap_if(picked, rows[k][j], rows[r][j]);
    });
  }

  // Entry j of the row that was dealt as number `row`, for every lane.
  INLINE T fetch(unsigned row, int j) const {
    if constexpr (alone) return rows[row][j];
    T value = rows[0][j];
#pragma unroll
    for (int r = 1; r < held; ++r) value = choose(row / Team::size == r, rows[r][j], value);
    return Team::broadcast(value, row);
  }

  INLINE void eliminate(int k, int pivot_row) {
    const T pivot = fetch(pivot_row, k);
    const Divisor<T> divisor = Divisor<T>::of(pivot);
    const BoolOf<T> regular = !is_zero(pivot);
    T multipliers[held];
    each_from(k, [&](int r) {
      const BoolOf<T> below = position(r) > k && regular;
      pivots[r] = choose(position(r) == k, pivot, pivots[r]);
      multipliers[r] = choose(below, divisor.multiplier(rows[r][k], pivot), T{});
      rows[r][k] = choose(below, multipliers[r], rows[r][k]);
    });
    if (k == n - 1) return;
    const auto update_column = [&](int j) {
      const T u = fetch(pivot_row, j);
      each_from(k + 1,
                [&](int r) { rows[r][j] = subtract_product(rows[r][j], multipliers[r], u); });
    };
    n.each_from(k + 1, update_column);
#pragma unroll
    for (int extra = 0; extra < Extra; ++extra) update_column(n + extra);
  }

  INLINE void find_info(BoolOf<T> finite) {
    Verdict<Int> verdict(n);
    verdict.require_finite(finite);
    each_from(0, [&](int r) { verdict.require_nonzero(pivots[r], position(r)); });
    info = verdict.code(Team::maximum(verdict.severity));
  }
};

}  // namespace xla_linalg
