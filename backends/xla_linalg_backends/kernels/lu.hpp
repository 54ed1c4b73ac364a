// LU with partial pivoting, in the registers of a group.
#pragma once

#include "division.hpp"
#include "group.hpp"
#include "pivots.hpp"

namespace xla_linalg {

// P A = L U, with the rows dealt to the lanes. `Extra` further columns are eliminated with them.
//
// A lone thread swaps its rows. Lanes leave theirs where they are and note each row's position in
// P A, since moving a row between lanes would double the shuffles.
template <class T, int N, class Team, int Extra = 0>
struct Lu {
  static constexpr int held = ceil_div(N, Team::size);
  static constexpr bool alone = Team::size == 1;
  static constexpr int unused = -1, waiting = N;  // positions of a row that has none

  T rows[held][N + Extra];
  T pivots[held];       // each row's entry on the diagonal of U
  int origins[held];    // each row's index in A
  int positions[held];  // each row's index in P A
  int exchanges;        // its parity is that of P
  int info;             // 0, the first zero pivot from 1, or N + 1 for non-finite input

  template <class Tile>
  INLINE void load(Tile& tile, int slot) {
#pragma unroll
    for (int r = 0; r < held; ++r) {
      const bool used = Team::template holds<N>(r);
      origins[r] = Team::dealt(r);
      positions[r] = alone ? r : used ? waiting : unused;
      pivots[r] = T{1};
      // An unused slot repeats a row, which spares the loops a branch.
      tile.read_row(slot, used ? origins[r] : 0, rows[r]);
    }
  }

  // Collective. A zero pivot leaves its column as it is, as in LAPACK.
  INLINE void factor() {
    FiniteCheck<T> finite;
#pragma unroll
    for (int r = 0; r < held; ++r) {
#pragma unroll
      for (int j = 0; j < N; ++j) finite.add(rows[r][j]);
    }
    exchanges = 0;
    unsigned remaining = ~0u;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const int chosen = largest_in_column(k);
      if constexpr (alone) {
        swap_into_place(k, chosen);
      } else {
        exchanges += count_ones(remaining & ((1u << chosen) - 1));
        remaining &= ~(1u << chosen);
#pragma unroll
        for (int r = 0; r < held; ++r) positions[r] = origins[r] == chosen ? k : positions[r];
      }
      eliminate(k, alone ? k : chosen);
    }
    find_info(finite.passed());
  }

  // Collective. Solves with U for the first extra column, and leaves x[positions[r]] in x[r].
  INLINE void back_substitute(T (&x)[held]) const {
    Divisor<T> divisors[held];
#pragma unroll
    for (int r = 0; r < held; ++r) {
      divisors[r] = Divisor<T>::of(pivots[r]);
      x[r] = rows[r][N];
    }
#pragma unroll
    for (int k = N - 1; k > 0; --k) {
      T solved{};
      bool mine = false;
#pragma unroll
      for (int r = 0; r < held; ++r) {
        solved = choose(positions[r] == k, divisors[r].divide(x[r]), solved);
        mine |= positions[r] == k;
      }
      solved = Team::broadcast(solved, Team::first(mine));
#pragma unroll
      for (int r = 0; r < held; ++r) {
        x[r] = choose(positions[r] < k, subtract_product(x[r], rows[r][k], solved), x[r]);
      }
    }
#pragma unroll
    for (int r = 0; r < held; ++r) x[r] = divisors[r].divide(x[r]);
  }

  // Collective. Calls `record(k, row)` for the exchanges, made one after another, that give P.
  template <class Record>
  INLINE void list_exchanges(Record record) const {
    int places[held];
#pragma unroll
    for (int r = 0; r < held; ++r) places[r] = origins[r];
#pragma unroll
    for (int k = 0; k < N; ++k) {
      int place = 0;
#pragma unroll
      for (int r = 0; r < held; ++r) place = positions[r] == k ? places[r] : place;
      place = Team::maximum(place);
#pragma unroll
      for (int r = 0; r < held; ++r) places[r] = places[r] == k ? place : places[r];
      record(k, place);
    }
  }

 private:
  // The row's number rides in the five lowest bits of its magnitude, so one integer maximum
  // finds the pivot. Magnitudes that agree to about five digits tie, and the first row wins.
  INLINE int largest_in_column(int k) const {
    int best = -1;
#pragma unroll
    for (int r = 0; r < held; ++r) {
      const int bits = pivot_rank(rows[r][k]) & ~31;
      if (positions[r] >= k) best = max(best, bits | (31 - Team::dealt(r)));
    }
    return 31 - (Team::maximum(best) & 31);
  }

  INLINE void swap_into_place(int k, int chosen) {
    exchanges += chosen != k;
#pragma unroll
    for (int r = 0; r < N; ++r) {
      if (r <= k) continue;
      swap_if(chosen == r, origins[k], origins[r]);
#pragma unroll
      for (int j = 0; j < N + Extra; ++j) swap_if(chosen == r, rows[k][j], rows[r][j]);
    }
  }

  template <class Value>
  static INLINE void swap_if(bool condition, Value& a, Value& b) {
    const Value old_a = a;
    a = choose(condition, b, a);
    b = choose(condition, old_a, b);
  }

  // Entry j of the row that was dealt as number `row`, for every lane.
  INLINE T fetch(unsigned row, int j) const {
    T value = rows[0][j];
#pragma unroll
    for (int r = 1; r < held; ++r) value = choose(row / Team::size == r, rows[r][j], value);
    return Team::broadcast(value, row);
  }

  INLINE void eliminate(int k, int pivot_row) {
    const T pivot = fetch(pivot_row, k);
    const Divisor<T> divisor = Divisor<T>::of(pivot);
    T multipliers[held];
#pragma unroll
    for (int r = 0; r < held; ++r) {
      const bool below = positions[r] > k && !is_zero(pivot);
      pivots[r] = choose(positions[r] == k, pivot, pivots[r]);
      multipliers[r] = choose(below, divisor.multiplier(rows[r][k], pivot), T{});
      rows[r][k] = choose(below, multipliers[r], rows[r][k]);
    }
    if (k == N - 1) return;
#pragma unroll
    for (int j = 0; j < N + Extra; ++j) {
      if (j <= k) continue;
      const T u = fetch(pivot_row, j);
#pragma unroll
      for (int r = 0; r < held; ++r) {
        if (!alone || r > k) rows[r][j] = subtract_product(rows[r][j], multipliers[r], u);
      }
    }
  }

  INLINE void find_info(bool finite) {
    Verdict verdict(N);
    verdict.require_finite(finite);
#pragma unroll
    for (int r = 0; r < held; ++r) verdict.require_nonzero(pivots[r], positions[r]);
    info = verdict.code(Team::maximum(verdict.severity));
  }
};

}  // namespace xla_linalg
