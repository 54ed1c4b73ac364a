// LU with partial pivoting.
#pragma once

#include "factors.hpp"

namespace xla_linalg {

// P A = L U. The `Extra` columns are right-hand sides, which are eliminated along with A.
//
// A single thread swaps its rows. Lanes leave theirs where they are and note each row's position in
// P A, since moving a row between lanes would double the shuffles.
//
// A singular matrix is to meet a zero pivot as often as in LAPACK, which takes rounded products.
// Where those would cost time, only a matrix with a doubtful pivot gets them, in a second pass.
//
// Packs are factored by cpu/native/crout.hpp, which fills the same members.
template <class T, int N, class Group, int Extra = 0>
struct Lu : Factors<T, N, Group, Extra> {
  using Base = Factors<T, N, Group, Extra>;
  using Base::matrix, Base::pivots, Base::origins, Base::positions, Base::info, Base::slots;
  using Int = IntOf<T>;

  Int exchanges;  // its parity is that of P

  // Collective. Factors what `matrix` holds. Above order 10, a GPU must start from shared memory.
  INLINE void factor_in_place() {
    static_assert(always_rounds);
    T last_column[slots];
    each_from(0, [&](int r) { last_column[r] = matrix.at[r][n() - 1]; });
    const auto last_entry = [&](int slot, Int origin) {
      T entry = last_column[slot];
      if (alone) each_from(0, [&](int i) { entry = choose(origin == i, last_column[i], entry); });
      return entry;
    };
    const BoolOf<T> finite = is_finite();
    factor_rounded(last_entry, [&] { return finite; });
  }

  // Collective. It may overwrite `a`. `extend()` fills the extra columns.
  template <class Extend>
  INLINE void factor(SharedFragment<T, N, N, Group> a, Extend extend) {
    each_from(0, [&](int r) { a.read_row(matrix.line(r), matrix.at[r]); });
    extend();
    const auto last_entry = [&](int, int origin) { return a(origin, N - 1); };
    const bool finite = alone || is_finite();
    if constexpr (always_rounds) {
      factor_rounded(last_entry, [&] { return alone ? was_finite(a) : finite; });
    } else {
      eliminate_all();
      find_info(finite);
      repeat_if_doubtful(a, extend);
    }
  }

  // Call it before a solve. A single thread made all but the last divisor as it eliminated.
  INLINE void prepare_divisors() { Base::prepare_divisors(alone ? n() - 1 : 0); }

  // Collective. Calls `record(k, row)` for the exchanges, made one after another, that give P.
  template <class Record>
  INLINE void list_exchanges(Record record) const {
    Int places[slots];
    each_from(0, [&](int r) { places[r] = origins[r]; });
    n().each_from(0, [&](int k) {
      Int place = 0;
      each_from(0, [&](int r) { place = positions[r] == k ? places[r] : place; });
      place = Group::maximum(place);
      each_from(0, [&](int r) { places[r] = choose(places[r] == k, place, places[r]); });
      record(k, place);
    });
  }

 private:
  static constexpr bool alone = Group::size == 1;
  // The position of a slot past the last row, and of a row that has not yet been a pivot row.
  static constexpr int unused = -1, waiting = capacity(N);
  static constexpr int last_row = capacity(N) <= 32 ? 31 : 127;
  static_assert(capacity(N) <= 128);
  // Up to order 10 a kernel is bound by memory, so rounded products cost nothing. That covers every
  // order that a GPU gives to one thread, so the rounding does not depend on the number of lanes.
  static constexpr bool always_rounds = alone || N <= 10;
  static_assert(!alone || N <= 10);

  // A single thread's exchanges, in four bits each. To keep `origins` takes far more registers.
  Index swaps_ = 0;

  INLINE auto n() const { return matrix.rows; }
  INLINE int position(int r) const { return alone ? r : positions[r]; }

  // Visits the slots that may hold a row whose position is `first` or later.
  template <class Visit>
  INLINE void each_from(int first, Visit visit) const {
    matrix.slots_from(alone ? first : 0, visit);
  }

  INLINE BoolOf<T> is_finite() const {
    return matrix.is_finite([](int, int j) { return Extra == 0 || j < N; });
  }

  // NaN or inf anywhere in A reaches a pivot. So does an overflow, so only then is A itself read.
  INLINE bool was_finite(SharedFragment<T, N, N, Group> a) const {
    FiniteCheck<T> of_pivots, of_entries;
    each_from(0, [&](int r) { of_pivots.add(pivots[r]); });
    if (of_pivots.passed()) return true;
#pragma unroll 1
    for (int k = 0; k < N * N; ++k) of_entries.add(a(k / N, k % N));
    return of_entries.passed();
  }

  // `last_entry(slot, origin)` is the entry in A's last column of the row that a slot ends with.
  template <class Entry, class Finite>
  INLINE void factor_rounded(Entry last_entry, Finite finite) {
    RealOf<T> bound = 0;
    if (alone) each_from(0, [&](int r) { bound += taxicab_norm(matrix.at[r][n() - 1]); });
    eliminate_all();
    const BoolOf<T> is_finite = finite();
    if constexpr (!alone) {
      drop_last_residue([&](int r) { return last_entry(r, matrix.line(r)); });
    } else if (any(is_residue(taxicab_norm(pivots[n() - 1]) * RealOf<T>(0.25), bound))) {
      drop_last_residue([&](int r) { return last_entry(r, last_origin()); });
    }
    find_info(is_finite);
  }

  INLINE Int last_origin() const {
    return origin_of(N - 1, N - 1, [&](int k) { return int(swaps_ >> (4 * k)) & 15; });
  }

  // The last pivot has no rival that should take its place.
  template <class Column>
  INLINE void drop_last_residue(Column last_column) {
    each_from(n() - 1, [&](int r) {
      if (position(r) != n() - 1) return;
      pivots[r] = choose(is_residue(pivots[r], last_column(r)), T{}, pivots[r]);
      matrix.at[r][n() - 1] = pivots[r];
    });
  }

  INLINE void reset() {
    exchanges = 0;
    each_from(0, [&](int r) {
      origins[r] = Group::global_index(r);
      positions[r] = alone ? r : matrix.holds(r) ? waiting : unused;
      pivots[r] = T{1};
    });
  }

  // A zero pivot leaves its column as it is, as in LAPACK.
  INLINE void eliminate_all() {
    reset();
    n().each_from(0, [&](int k) {
      const Int chosen = largest_in_column(k, k);
      if constexpr (alone) {
        swap_into_place(k, chosen);
        eliminate(k, k);
      } else {
        note_position(k, chosen);
        eliminate(k, chosen);
      }
    });
    if constexpr (!alone) exchanges = Group::sum(exchanges);
  }

  template <class Extend>
  INLINE void repeat_if_doubtful(SharedFragment<T, N, N, Group> a, Extend extend) {
    Group::sync();  // This keeps the compiler from reserving registers for the next loads sooner.
    bool doubtful = false;
    each_from(0, [&](int r) {
      const auto row = [&](int j) { return a(matrix.line(r), j); };
      doubtful |= is_doubtful(pivots[r], max(positions[r], 0), row) & (positions[r] != unused);
    });
    if (!Group::any_in_lockstep(doubtful)) return;
    forget_memory();  // It stops the compiler from keeping A in registers for the second pass.
    doubtful = Group::any(doubtful);
    T last_column[slots];
    each_from(0, [&](int r) { last_column[r] = choose(doubtful, a(matrix.line(r), N - 1), T{}); });
    extend();
    eliminate_in_shared(a, doubtful);
    drop_last_residue([&](int r) { return last_column[r]; });
    find_info(info <= N);
  }

  // The second pass, in rolled loops that need few registers. Column k passes through column 0 of
  // `matrix`. Unless `rounded`, it repeats the first pass bit for bit.
  INLINE void eliminate_in_shared(SharedFragment<T, N, N, Group> a, bool rounded) {
    reset();
#pragma unroll 1
    for (int k = 0; k < N; ++k) {
      each_from(0, [&](int r) { matrix.at[r][0] = a(matrix.line(r), k); });
      Group::sync();
      const int chosen = largest_in_column(k, 0);
      note_position(k, chosen);
      T multipliers[slots];
      find_multipliers(k, 0, chosen, multipliers);
      each_from(0, [&](int r) {
        if (positions[r] > k) a(origins[r], k) = matrix.at[r][0];
      });
#pragma unroll 1
      for (int j = k + 1; j < N; ++j) {
        const T u = a(chosen, j);
        each_from(0, [&](int r) {
          T& entry = a(matrix.line(r), j);
          if (positions[r] > k) entry = reduced(rounded, entry, multipliers[r], u);
        });
      }
      if (k < N - 1) update_extra(k, chosen, multipliers);
      Group::sync();
    }
    exchanges = Group::sum(exchanges);
    each_from(0, [&](int r) { a.read_row(matrix.line(r), matrix.at[r]); });
  }

  static INLINE T reduced(bool rounded, T entry, T multiplier, T u) {
    return choose(rounded, subtract_rounded_product(entry, multiplier, u),
                  subtract_product(entry, multiplier, u));
  }

  // The row's number rides in the lowest bits of its magnitude, so one integer maximum finds the
  // pivot. Magnitudes that agree to about four digits tie, and the first row wins.
  INLINE Int largest_in_column(int k, int column) const {
    Int best = -1;
    each_from(k, [&](int r) {
      const Int bits = pivot_rank(matrix.at[r][column]) & ~last_row;
      if (position(r) >= k) best = max(best, bits | (last_row - Group::global_index(r)));
    });
    return last_row - (Group::maximum(best) & last_row);
  }

  INLINE void swap_into_place(int k, Int chosen) {
    exchanges += choose(chosen != k, Int(1), Int(0));
    swaps_ |= Index(chosen) << (4 * k);
    each_from(k + 1, [&](int r) {
      const BoolOf<T> picked = chosen == r;
      swap_if(picked, origins[k], origins[r]);
      matrix.columns.each_from(0,
                               [&](int j) { swap_if(picked, matrix.at[k][j], matrix.at[r][j]); });
    });
  }

  INLINE void note_position(int k, int chosen) {
    each_from(0, [&](int r) {
      exchanges += positions[r] == waiting && origins[r] < chosen;  // The pivot row passes it.
      positions[r] = origins[r] == chosen ? k : positions[r];
    });
  }

  // Entry j of a row whose number is known only at run time, for every lane.
  INLINE T fetch(unsigned row, int j) const {
    if constexpr (alone) return matrix.at[row][j];
    T value = matrix.at[0][j];
    matrix.slots_from(Group::size, [&](int r) {
      value = choose(row / Group::size == r, matrix.at[r][j], value);
    });
    return Group::broadcast(value, row);
  }

  INLINE void find_multipliers(int k, int column, int pivot_row, T* multipliers) {
    const T pivot = fetch(pivot_row, column);
    const BoolOf<T> regular = !is_zero(pivot);
    // Below a zero pivot all is zero, so a single thread divides by 1 rather than mask each row.
    constexpr bool masks = !alone;
    const T denominator = masks ? pivot : choose(regular, pivot, T{1});
    Divisor<T> divisor = Divisor<T>::of(denominator);  // GCC would keep a const one in memory.
    if (alone && k < n() - 1) this->divisors[k] = divisor;
    each_from(k, [&](int r) {
      T& entry = matrix.at[r][column];
      pivots[r] = choose(position(r) == k, pivot, pivots[r]);
      const BoolOf<T> below = position(r) > k && (regular || !masks);
      multipliers[r] = choose(below, divisor.multiplier(entry, denominator), T{});
      entry = choose(below, multipliers[r], entry);
    });
  }

  INLINE void eliminate(int k, int pivot_row) {
    T multipliers[slots];
    find_multipliers(k, k, pivot_row, multipliers);
    if (k == n() - 1) return;
    n().each_from(k + 1, [&](int j) { update(k, j, pivot_row, multipliers); });
    update_extra(k, pivot_row, multipliers);
  }

  INLINE void update(int k, int j, int pivot_row, const T* multipliers) {
    const T u = fetch(pivot_row, j);
    each_from(k + 1, [&](int r) {
      matrix.at[r][j] = reduced(always_rounds, matrix.at[r][j], multipliers[r], u);
    });
  }

  INLINE void update_extra(int k, int pivot_row, const T* multipliers) {
#pragma unroll
    for (int j = N; j < N + Extra; ++j) {
      const T u = fetch(pivot_row, j);
      each_from(k + 1, [&](int r) {
        matrix.at[r][j] = subtract_product(matrix.at[r][j], multipliers[r], u);
      });
    }
  }

  INLINE void find_info(BoolOf<T> finite) {
    FailureCheck<Int> check(n());
    check.require_finite(finite);
    each_from(0, [&](int r) { check.require_nonzero(pivots[r], position(r)); });
    info = check.code(Group::maximum(check.severity));
  }
};

// Collective, as is the next. Each may overwrite a shared `a`.
template <class T, int N, class Group, Layout Kind, class... RightHandSides>
INLINE auto lu_factor(const Fragment<T, N, N, Group, Kind>& a, const RightHandSides&... b) {
  Lu<T, N, Group, (0 + ... + decltype(to_rows(b))::length)> lu;
  const auto place = [&](const auto& x, int first) {
    x.each_index([&](int r, int j) { lu.matrix.at[r][first + j] = x.at[r][j]; });
  };
  const auto extend = [&] { (place(to_rows(b), N), ...); };
  if constexpr (Kind == Layout::shared) {
    lu.factor(a, extend);
  } else {
    place(to_rows(a), 0);
    extend();
    lu.factor_in_place();
  }
  lu.prepare_divisors();
  return lu;
}

// For a few right-hand sides. For many, see `solve_by_columns`.
template <class Matrix, class T, int N, int Columns, class Group, Layout Kind>
INLINE Checked<Fragment<T, N, Columns, Group>> solve(
    const Matrix& a, const Fragment<T, N, Columns, Group, Kind>& b) {
  const auto lu = lu_factor(a, b);
  Fragment<T, N, Columns, Group> x;
  x.each_index([&](int r, int j) { x.at[r][j] = lu.matrix.at[r][N + j]; });
  x = lu.template sweep<Sweep::general, false, Group::size == 1>(x);
  x.set_nan_if(lu.info != 0);
  return {x, lu.info};
}

}  // namespace xla_linalg
