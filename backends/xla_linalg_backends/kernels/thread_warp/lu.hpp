// LU with partial pivoting, by a group, which on a GPU holds the matrix in registers.
#pragma once

#include "../scalar/division.hpp"
#include "pivots.hpp"
#include "../scalar/size.hpp"
#include "substitution.hpp"

namespace xla_linalg {

// P A = L U, with the rows distributed over the lanes. `Extra` further columns are eliminated with
// them.
//
// A single thread swaps its rows. Lanes leave theirs where they are and note each row's position in
// P A, since moving a row between lanes would double the shuffles.
//
// A singular matrix is to meet a zero pivot as often as in LAPACK, which takes rounded products.
// Where those would cost time, only a matrix with a doubtful pivot gets them, in a second pass.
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
      tile.read_row(slot, source(r), rows[r]);
    }
  }

  // Forgets the last factorisation's order of rows.
  INLINE void reset(int r) {
    origins[r] = Team::global_index(r);
    positions[r] = alone ? r : Team::template holds<N>(r) ? waiting : unused;
    pivots[r] = T{1};
  }

  // Collective. Loads a tile's matrix and factors it, which may overwrite it there. `extend(r)`
  // fills the extra columns of slot r.
  template <class Tile, class Extend>
  INLINE void factor(Tile& tile, int slot, Extend extend) {
    load(tile, slot);
    each_from(0, extend);
    if constexpr (always_rounds) {
      factor_rows([&](int i) { return tile(slot, i, N - 1); });
    } else {
      find_info(eliminate_all());
      Team::sync();  // This keeps the compiler from making room for the next loads any earlier.
      bool doubtful = false;
      each_from(0, [&](int r) {
        const auto row = [&](int j) { return tile(slot, source(r), j); };
        doubtful |= is_doubtful(pivots[r], max(positions[r], 0), row) & (positions[r] != unused);
      });
      if (warp::ballot(doubtful)) {
        forget_memory();  // Or entries of A would stay in registers for this.
        doubtful = !Team::all(!doubtful);
        T last_column[held];
        each_from(0, [&](int r) {
          reset(r);
          extend(r);
          last_column[r] = choose(doubtful, tile(slot, source(r), N - 1), T{});
        });
        eliminate_in_tile(tile, slot, doubtful);
        drop_last_residue([&](int r) { return last_column[r]; });
        find_info(info <= N);
      }
    }
  }

  template <class Tile>
  INLINE void factor(Tile& tile, int slot) {
    factor(tile, slot, [](int) {});
  }

  // Collective. Factors what `rows` holds. `last_column(i)` reads entry i of A's last column.
  template <class Column>
  INLINE void factor_rows(Column last_column) {
    static_assert(always_rounds);
    RealOf<T> bound = 0;
    if constexpr (alone) each_from(0, [&](int r) { bound += taxicab_norm(rows[r][n - 1]); });
    const BoolOf<T> finite = eliminate_all();
    if constexpr (!alone) {
      drop_last_residue([&](int r) { return last_column(source(r)); });
    } else if (any(is_residue(taxicab_norm(pivots[n - 1]) * RealOf<T>(0.25), bound))) {
      drop_last_residue([&](int) { return in_last_row(last_column); });
    }
    find_info(finite);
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
  // These wait for memory. The orders that a GPU may give to a single thread are all among them, so
  // the rounding does not depend on the number of lanes.
  static constexpr bool always_rounds = alone || N <= 10;
  static_assert(!alone || is_pack<T> || N <= 10);

  // A single thread's exchanges, in four bits each. To keep `origins` takes far more registers.
  Index swaps_ = 0;

  // Visits the slots that may hold a row whose position is `first` or later.
  template <class Visit>
  INLINE void each_from(int first, Visit visit) const {
    Team::slots(n).each_from(alone ? first : 0, visit);
  }

  INLINE int position(int r) const { return alone ? r : positions[r]; }

  // An unused slot repeats a row, which spares the loops a branch.
  INLINE int source(int r) const { return Team::template holds<N>(r) ? origins[r] : 0; }

  // A zero pivot leaves its column as it is, as in LAPACK. Returns whether A is finite.
  INLINE BoolOf<T> eliminate_all() {
    FiniteCheck<T> finite;
#pragma unroll
    for (int r = 0; r < Team::slots(n); ++r) {
#pragma unroll
      for (int j = 0; j < n; ++j) finite.add(rows[r][j]);
    }
    exchanges = 0;
#pragma unroll
    for (int k = 0; k < n; ++k) {
      const Int chosen = largest_in_column(k, k);
      if constexpr (alone) {
        swap_into_place(k, chosen);
        eliminate(k, k);
      } else {
        note_position(k, chosen);
        eliminate(k, chosen);
      }
    }
    if constexpr (!alone) exchanges = Team::sum(exchanges);
    return finite.passed();
  }

  // The same in the tile, by loops that are short and need few registers. Column k passes through
  // column 0 of `rows`. Unless `rounded`, it repeats the first pass bit for bit.
  template <class Tile>
  INLINE void eliminate_in_tile(Tile& tile, int slot, bool rounded) {
    exchanges = 0;
#pragma unroll 1
    for (int k = 0; k < N; ++k) {
      each_from(0, [&](int r) { rows[r][0] = tile(slot, source(r), k); });
      Team::sync();
      const int chosen = largest_in_column(k, 0);
      note_position(k, chosen);
      T multipliers[held];
      find_multipliers(k, 0, chosen, multipliers);
      each_from(0, [&](int r) {
        if (positions[r] > k) tile(slot, origins[r], k) = rows[r][0];
      });
#pragma unroll 1
      for (int j = k + 1; j < N; ++j) {
        const T u = tile(slot, chosen, j);
        each_from(0, [&](int r) {
          T& entry = tile(slot, source(r), j);
          if (positions[r] > k) entry = reduced(rounded, entry, multipliers[r], u);
        });
      }
      if (k < N - 1) update_extra(k, chosen, multipliers);
      Team::sync();
    }
    exchanges = Team::sum(exchanges);
    each_from(0, [&](int r) { tile.read_row(slot, source(r), rows[r]); });
  }

  static INLINE T reduced(bool rounded, T entry, T multiplier, T u) {
    return choose(rounded, subtract_rounded_product(entry, multiplier, u),
                  subtract_product(entry, multiplier, u));
  }

  // The entry of a column of A in the row that came last.
  template <class Column>
  INLINE T in_last_row(Column column) const {
    if constexpr (is_pack<T>) {
      T entry{};
      each_from(0, [&](int i) { entry = choose(origins[n - 1] == i, column(i), entry); });
      return entry;
    } else {
      return column(origin_of(N - 1, N - 1, [&](int k) { return int(swaps_ >> (4 * k)) & 15; }));
    }
  }

  // The last pivot has no rival that should take its place.
  template <class Column>
  INLINE void drop_last_residue(Column last_column) {
    each_from(n - 1, [&](int r) {
      if (position(r) != n - 1) return;
      pivots[r] = choose(is_residue(pivots[r], last_column(r)), T{}, pivots[r]);
      rows[r][n - 1] = pivots[r];
    });
  }

  // The row's number rides in the lowest bits of its magnitude, so one integer maximum finds the
  // pivot. Magnitudes that agree to about four digits tie, and the first row wins.
  INLINE Int largest_in_column(int k, int column) const {
    Int best = -1;
    each_from(k, [&](int r) {
      const Int bits = pivot_rank(rows[r][column]) & ~last_row;
      if (position(r) >= k) best = max(best, bits | (last_row - Team::global_index(r)));
    });
    return last_row - (Team::maximum(best) & last_row);
  }

  INLINE void swap_into_place(int k, Int chosen) {
    exchanges += choose(chosen != k, Int(1), Int(0));
    if constexpr (!is_pack<T>) swaps_ |= Index(chosen) << (4 * k);
    each_from(k + 1, [&](int r) {
      const BoolOf<T> picked = chosen == r;
      if (!Size::unrolls && !any(picked)) return;
      swap_if(picked, origins[k], origins[r]);
#pragma unroll
      for (int j = 0; j < n + Extra; ++j) swap_if(picked, rows[k][j], rows[r][j]);
    });
  }

  INLINE void note_position(int k, int chosen) {
#pragma unroll
    for (int r = 0; r < Team::slots(n); ++r) {
      exchanges += positions[r] == waiting && origins[r] < chosen;  // It is overtaken.
      positions[r] = origins[r] == chosen ? k : positions[r];
    }
  }

  // Entry j of the row that was distributed as number `row`, for every lane.
  INLINE T fetch(unsigned row, int j) const {
    if constexpr (alone) return rows[row][j];
    T value = rows[0][j];
#pragma unroll
    for (int r = 1; r < held; ++r) value = choose(row / Team::size == r, rows[r][j], value);
    return Team::broadcast(value, row);
  }

  INLINE void find_multipliers(int k, int column, int pivot_row, T (&multipliers)[held]) {
    const T pivot = fetch(pivot_row, column);
    const Divisor<T> divisor = Divisor<T>::of(pivot);
    const BoolOf<T> regular = !is_zero(pivot);
    each_from(k, [&](int r) {
      const BoolOf<T> below = position(r) > k && regular;
      pivots[r] = choose(position(r) == k, pivot, pivots[r]);
      multipliers[r] = choose(below, divisor.multiplier(rows[r][column], pivot), T{});
      rows[r][column] = choose(below, multipliers[r], rows[r][column]);
    });
  }

  INLINE void eliminate(int k, int pivot_row) {
    T multipliers[held];
    find_multipliers(k, k, pivot_row, multipliers);
    if (k == n - 1) return;
    int first = k + 1;
    if constexpr (!Size::unrolls) {
      // Several columns at a time share the loads of the multipliers, and whole cache lines.
      constexpr int together = is_complex<T> ? 2 : 4;
      for (; first + together <= n; first += together) {
        update<together>(k, first, pivot_row, multipliers);
      }
    }
    n.each_from(first, [&](int j) { update<1>(k, j, pivot_row, multipliers); });
    update_extra(k, pivot_row, multipliers);
  }

  template <int Count>
  INLINE void update(int k, int first, int pivot_row, const T (&multipliers)[held]) {
    T u[Count];
#pragma unroll
    for (int c = 0; c < Count; ++c) u[c] = fetch(pivot_row, first + c);
    each_from(k + 1, [&](int r) {
      const T multiplier = multipliers[r];
#pragma unroll
      for (int c = 0; c < Count; ++c) {
        rows[r][first + c] = reduced(always_rounds, rows[r][first + c], multiplier, u[c]);
      }
    });
  }

  INLINE void update_extra(int k, int pivot_row, const T (&multipliers)[held]) {
#pragma unroll
    for (int j = N; j < N + Extra; ++j) {
      const T u = fetch(pivot_row, j);
      each_from(k + 1,
                [&](int r) { rows[r][j] = subtract_product(rows[r][j], multipliers[r], u); });
    }
  }

  INLINE void find_info(BoolOf<T> finite) {
    Verdict<Int> verdict(n);
    verdict.require_finite(finite);
    each_from(0, [&](int r) { verdict.require_nonzero(pivots[r], position(r)); });
    info = verdict.code(Team::maximum(verdict.severity));
  }
};

}  // namespace xla_linalg
