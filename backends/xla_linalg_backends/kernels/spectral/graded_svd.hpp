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

// In a normalized matrix, a row or column is small if it has no entry of this size.
template <class T>
INLINE BoolOf<T> is_large(T x) {
  return taxicab_norm(x) >= RealOf<T>(1.0f / 32);
}

// For a normalized matrix that is not wide. Each function is collective, between barriers.
template <class T, class Threads>
class GradedSvd {
  using Int = IntOf<T>;
  using Bool = BoolOf<T>;

 public:
  // Small rows do no harm below n large ones. A zero in the corner suggests a reordered band.
  static INLINE Bool needs_sorting(View<T> a) {
    const int n = a.columns;
    Bool small = false;
    Threads::each(0, 2 * n, [&](int k) {
      const View<T> line = k < n ? a.from(0, k) : a.transposed().from(0, k - n);
      Bool large = false;
#pragma unroll 1
      for (int i = 0; i < line.rows && any(!large); ++i) large = large || is_large(line(i, 0));
      small = small || !large;
    });
    return Threads::any(small || is_zero(a(0, 0)));
  }

  // `keys` is scratch for m numbers. `pivots` gets n for the rows, and then n for the columns.
  template <class Pivot>
  static INLINE void sort(View<T> a, Bool wanted, Int* keys, Pivot* pivots) {
    const int m = a.rows, n = a.columns;
    // A bidiagonal matrix is put in upper bidiagonal form: its rows are ordered by where their
    // entries lie, and if it is then lower bidiagonal, its rows and columns are reversed. Any other
    // matrix is ordered by size.
    const Bool lower = Pattern(a[0], m).nonzeros > 1;
    Bool bidiagonal = Bool(n > 2) && (!lower || Bool(m == n));
    Threads::each(0, m, [&](int i) {
      const Pattern row(a.transposed()[i], n);
      bidiagonal = bidiagonal && row.last - row.first < 2;
    });
    Threads::each(0, n, [&](int j) {
      const Pattern column(a[j], m), before(a[max(j - 1, 0)], min(j, 1) * m);
      const Bool fills_block = column.first == before.first && column.last == before.last;
      bidiagonal = bidiagonal && column.nonzeros < choose(fills_block, Int(2), Int(3));
    });
    bidiagonal = Threads::all(bidiagonal);
#pragma unroll 1
    for (int by_columns = 0; by_columns < 2; ++by_columns) {
      const View<T> x = by_columns ? a.transposed() : a;
      Threads::each(0, x.rows, [&](int i) {
        const Pattern line(x.transposed()[i], x.columns);
        const Bool stays = Bool(by_columns) || line.nonzeros == 0;
        const Int position = choose(stays, Int(2 * i), line.first + line.last);
        const Int key = choose(bidiagonal, choose(lower, position, -position), line.largest);
        keys[i] = choose(wanted, key, Int(0));
      });
      find_pivots<Threads>(keys, x.rows, pivots + by_columns * n, n);
      swap_rows<Threads>(x, pivots + by_columns * n, n);
    }
  }

  // Gives the singular vectors the order of the matrix as it was.
  template <class Pivot>
  static INLINE void restore(View<T> left, View<T> right, const Pivot* pivots) {
    swap_rows<Threads>(left, pivots, right.rows, true);
    swap_rows<Threads>(right, pivots + right.rows, right.rows, true);
  }

 private:
  // Of a row or a column: its largest `exponent_bits`, and where its nonzero entries lie.
  struct Pattern {
    Int largest = 0, nonzeros = 0, first = 0, last = 0;

    INLINE Pattern(typename View<T>::Column line, int length) {
#pragma unroll 1
      for (int i = 0; i < length; ++i) {
        largest = max(largest, exponent_bits(line[i]));
        first = choose(nonzeros == 0, Int(i), first);
        last = choose(is_zero(line[i]), last, Int(i));
        nonzeros = choose(is_zero(line[i]), nonzeros, nonzeros + 1);
      }
    }
  };
};

}  // namespace xla_linalg
