// Sorts the rows and columns of a matrix before its SVD, if they differ in scale.
//
// Householder's reduction keeps the digits of small singular values if the large rows and columns
// come first. It makes no error at all in an upper bidiagonal matrix, whatever its scales.
#pragma once

#include "../scalar/division.hpp"
#include "sorting.hpp"

namespace xla_linalg {

// The triangle of a QR factorisation keeps the small singular values of columns that fall in size.
// A direct reduction can lose two digits of them. For a matrix this tall it also takes less work.
constexpr bool starts_with_qr(int m, int n) { return n > 2 && m >= 8 * n / 5; }

// A row or column is small if it has no entry within so many powers of two of the largest.
constexpr int binades_for_sorting = 5;

// For a normalized matrix that is not wide. Each function is collective, between barriers.
template <class T, class Threads>
class GradedSvd {
  using Int = IntOf<T>;
  using Bool = BoolOf<T>;

 public:
  // Small rows do no harm below n large ones. A zero in the corner suggests a reordered band.
  static INLINE Bool needs_sorting(View<T> a) {
    Bool small = false;
    Threads::each(0, 2 * a.columns, [&](int k) {
      const View<T> x = line(a, k);
      Bool large = false;
#pragma unroll 1
      for (int i = 0; i < x.rows; ++i) {
        large = large || taxicab_norm(x(i, 0)) >= RealOf<T>(1.0f / (1 << binades_for_sorting));
        if (!is_pack<T> && any(large))
          break;  // For a pack the branch would cost more than it saves.
      }
      small = small || !large;
    });
    return Threads::any(small || is_zero(a(0, 0)));
  }

  // Chooses a column, then a row, and so on. Each is the largest of those that are linked by a
  // nonzero entry to one already chosen. That keeps the blocks of a reducible matrix apart, and
  // follows a bidiagonal in any order from its end, the column that has only one entry.
  //
  // `keys` is scratch for n + m numbers. `pivots` gets n for the columns, then n for the rows.
  template <class Pivot>
  static INLINE void sort(View<T> a, Bool wanted, Int* keys, Pivot* pivots) {
    const int n = a.columns;
    Bool bidiagonal = true;
    Threads::each(0, n + a.rows, [&](int k) {
      const View<T> x = line(a, k);
      Int bits = 0, nonzeros = 0;
#pragma unroll Threads::unroll
      for (int i = 0; i < x.rows; ++i) {
        bits = max(bits, exponent_bits(x(i, 0)));
        nonzeros = choose(is_zero(x(i, 0)), nonzeros, nonzeros + 1);
      }
      bidiagonal = bidiagonal && nonzeros < 3;
      keys[k] = (bits >> 3) | choose(Bool(k < n) && nonzeros < 2, Int(is_end), Int(0));
    });
    bidiagonal = Threads::all(bidiagonal);
#pragma unroll Threads::unroll
    for (int step = 0; step < 2 * n; ++step) {
      const int k = step / 2, is_row = step % 2, before = is_row ? k : k - 1;
      const View<T> x = is_row ? a : a.transposed();
      Int* const key = keys + is_row * n;
      Threads::each(k, step > 0 ? x.rows : 0, [&](int i) {
        key[i] = key[i] | choose(is_zero(x(i, before)), Int(0), Int(is_linked));
      });
      Threads::sync();
      const Int best = maximum_over<Threads>(Int(0), k, x.rows, [&](int i) {
        // A bidiagonal's ends and unlinked rows go by their order, so that an upper one stays.
        const Bool in_order = key[i] < is_linked && (Bool(is_row) || key[i] >= is_end);
        const Int score =
            choose(bidiagonal, choose(in_order, key[i] & is_end, key[i]), key[i] & ~is_end);
        return choose(wanted, score, Int(0)) + (index_mask - i);
      });
      Threads::sync();
      const Int pivot = index_mask - (best & index_mask);
      if (Threads::rank() == 0) pivots[is_row * n + k] = pivot;
      for_index(pivot, k + 1, x.rows, [&](int i, auto where) {
        if (Threads::rank() == 0) swap_if(where, key[k], key[i]);
        Threads::each(0, x.columns, [&](int j) { swap_if(where, x(k, j), x(i, j)); });
      });
      Threads::sync();
    }
  }

  // Gives the singular vectors the order of the matrix as it was.
  template <class Pivot>
  static INLINE void restore(View<T> left, View<T> right, const Pivot* pivots) {
    swap_rows<Threads>(left, pivots + right.rows, right.rows, true);
    swap_rows<Threads>(right, pivots, right.rows, true);
  }

 private:
  // A key has these two bits, then the exponent of the line's largest entry, then zeros for an
  // index.
  static constexpr int is_linked = 1 << 30, is_end = 1 << 29;

  // The columns, and then the rows, each as a column.
  static INLINE View<T> line(View<T> a, int k) {
    return k < a.columns ? a.from(0, k) : a.transposed().from(0, k - a.columns);
  }
};

}  // namespace xla_linalg
