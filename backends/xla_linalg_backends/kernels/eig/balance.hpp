// Balancing: exact similarities that make eigenvalues easier to find. They act on z's columns too.
#pragma once

#include "numbers.hpp"
#include "indexing.hpp"

namespace xla_linalg::eig {

// Each step is collective, and needs a barrier between it and earlier writes.
template <class T, class Threads>
struct Balance {
  using Real = RealOf<T>;
  using Int = IntOf<T>;
  using Bool = BoolOf<T>;

  View<T> a, z;

  struct Range {
    Int begin, end;
  };

  // Moves to the bottom each row that is zero but for its diagonal entry, which is an eigenvalue,
  // and then to the top each such column. A matrix that can be made triangular so needs no
  // rounding. Returns the rows that remain.
  INLINE Range isolate_eigenvalues() const {
    const int n = a.rows;
    Int first = 0;  // the number of eigenvalues that the pass by rows isolated
    Int isolated = 0;
#pragma unroll 1
    for (int by_columns = 0; by_columns < 2; ++by_columns) {
      // Mirrored in its antidiagonal, the first columns of a matrix are its last rows.
      const View<T> lines = by_columns ? View<T>{&a(n - 1, n - 1), n, n, -a.across, -a.down} : a;
      first = isolated;
      isolated = 0;
      Bool searching = true;
      for (int last = n - 1; last > 0; --last) {
        const Int found = maximum_over<Threads>(Int(-1), 0, last + 1, [&](int i) {
          return choose(is_isolated(lines, i, last), Int(i), Int(-1));
        });
        searching = searching && found >= first;
        if (!Threads::any_in_lockstep(searching)) break;
        isolated = choose(searching, Int(n - last), isolated);
        for (int i = 0; i < last; ++i) {
          const Bool here = searching && found == i;
          if (!Threads::any_in_lockstep(here)) continue;
          exchange(by_columns ? n - 1 - i : i, by_columns ? n - 1 - last : last, here);
        }
      }
    }
    return {isolated, n - first};
  }

  // Osborne's iteration, on the exponents of the largest entries, so that nothing can overflow. The
  // diagonal counts, as James, Langou and Lowery advise, which keeps it from going further than
  // helps. Returns whether anything changed. `scales` is scratch for n numbers.
  INLINE Bool equalize_norms(Bool wanted, Real* scales) const {
    const int n = a.rows;
    Threads::each(0, n, [&](int i) { scales[i] = Real(1); });
    Threads::sync();
    Bool changed = false;
    for (int pass = 0; pass < least_passes + passes_per_row * n; ++pass) {
      Bool moved = false;
      for (int i = 0; i < n; ++i) {
        const Int step = choose(wanted, scaling_step(i, scales[i]), Int(0));
        if (Threads::any_in_lockstep(step != 0)) rescale(i, step, scales[i]);
        moved = moved || step != 0;
      }
      if (!Threads::any_in_lockstep(moved)) break;
      changed = changed || moved;
    }
    return changed;
  }

  // Puts larger rows first. The reflections then keep the digits of a graded matrix's small
  // eigenvalues, which in another order they would mix with the errors of the large ones.
  INLINE void sort(const Range& range, Bool wanted) const {
    const int n = a.rows;
#pragma unroll 1
    for (int top = 0; top + 1 < n; ++top) {
      const Int best = maximum_over<Threads>(Int(0), top, n, [&](int i) {
        Int row = 0, column = 0;
#pragma unroll 1
        for (int k = 0; k < n; ++k) {
          const Bool inside = range.begin <= k && range.end > k;
          row = choose(inside, max(row, exponent_bits(a(i, k))), row);
          column = choose(inside, max(column, exponent_bits(a(k, i))), column);
        }
        // The low bits hold the index, and make the first of equals win.
        return choose(range.end > i, (row >> 1) + (column >> 1) + (index_mask - i), Int(0));
      });
      const Bool moves = wanted && range.begin <= top && range.end > top;
#pragma unroll 1
      for (int i = top + 1; i < n; ++i) {
        const Bool here = moves && (best & index_mask) == index_mask - i;
        if (Threads::any_in_lockstep(here)) exchange(i, top, here);
      }
    }
  }

 private:
  static constexpr int least_passes = 16, passes_per_row = 4;
  // It limits each scale, so that z times an eigenvector of the Schur form stays in range.
  static constexpr int widest_exponent = is_single<T> ? 80 : 800;

  static INLINE Bool is_isolated(View<T> lines, int i, int last) {
    Bool empty = true;
    for (int j = 0; j <= last && any(empty); ++j) {
      if (j != i) empty = empty && is_zero(lines(i, j));
    }
    return empty;
  }

  INLINE void exchange(int i, int j, Bool where) const {
    Threads::sync();
    Threads::each(0, a.rows, [&](int k) { swap_if(where, a(i, k), a(j, k)); });
    Threads::sync();
    Threads::each(0, a.rows, [&](int k) { swap_if(where, a(k, i), a(k, j)); });
    Threads::each(0, z.rows, [&](int k) { swap_if(where, z(k, i), z(k, j)); });
    Threads::sync();
  }

  // The exponent that column i should gain, and row i lose.
  INLINE Int scaling_step(int i, Real scale) const {
    const Int row =
        maximum_over<Threads>(Int(0), 0, a.rows, [&](int k) { return exponent_bits(a(i, k)); });
    const Int column =
        maximum_over<Threads>(Int(0), 0, a.rows, [&](int k) { return exponent_bits(a(k, i)); });
    const Int size =
        min(max(row - column, column - row) >> (Format<Real>::shift + 1), Int(widest_exponent));
    const Int step = choose(row == 0 || column == 0, Int(0), choose(row > column, size, -size));
    const Int taken = Split<Real>(scale).exponent;
    return max(-widest_exponent - taken, min(step, widest_exponent - taken));
  }

  INLINE void rescale(int i, Int step, Real& total) const {
    const Real up = power_of_two<Real>(step), down = power_of_two<Real>(-step);
    Threads::sync();
    Threads::each(0, a.rows, [&](int k) {
      if (k == i) return;
      a(k, i) = scale(a(k, i), up);
      a(i, k) = scale(a(i, k), down);
    });
    Threads::each(0, z.rows, [&](int k) { z(k, i) = scale(z(k, i), up); });
    if (Threads::rank() == 0) total = total * up;
    Threads::sync();
  }
};

}  // namespace xla_linalg::eig
