// LU with partial pivoting for packs. It makes the operations of lu.hpp, with rounded products.
//
// They come in Crout's order: step k finishes column k and row k by inner products. Their sums
// stay in registers, so an entry is stored once, not in every step.
#pragma once

#include "kernels/thread_warp/lu.hpp"
#include "pack.hpp"

namespace xla_linalg {

template <class T, int N>
class Crout {
  using Real = RealOf<T>;

 public:
  // A few divisions are done sooner than a reciprocal and its corrected products. Otherwise it
  // leaves all but the last of the `divisors`.
  static constexpr bool divides = N > 0 && !is_complex<T>;

  INLINE explicit Crout(Lu<T, N, Thread>& lu) : lu_(lu), a_(lu.matrix.at), n_(lu.matrix.rows) {}

  INLINE void factor() {
    lu_.exchanges = 0;
    n_.each_from(0, [&](int r) { lu_.origins[r] = r, lu_.positions[r] = r; });
    const int last = n_ - 1;
    if constexpr (unrolls) {
#pragma GCC unroll 4
      for (int k = 0; k < N - 1; ++k) step(k);
    } else {
      int k = 0;
      for (; !is_complex<T> && k + 1 < last; k += 2) two_steps(k);
      for (; k < last; ++k) step(k);
    }
    // The last pivot has no rival that should take the place of a residue.
    T& pivot = a_[last][last];
    const T entry = pivot;
    pivot = reduced_block<1, 1>(last, last, last).at[0][0];
    lu_.pivots[last] = pivot = choose(is_residue(pivot, entry), T{}, pivot);

    FailureCheck<Ints> check(n_);
    check.require_finite(zeros_ == 0);
    n_.each_from(0, [&](int k) { check.require_nonzero(lu_.pivots[k], k); });
    lu_.info = check.code(check.severity);
  }

 private:
  static constexpr bool unrolls = N > 0;
  static constexpr int together = is_complex<T> ? 2 : 4;  // enough to hide the latency of a sum

  // Finds the first row with the largest entry. The NaN of an overflow beats a zero.
  struct PivotSearch {
    Ints chosen, row;
    Real largest = 0;

    INLINE explicit PivotSearch(int first) : chosen(first), row(first) {}

    INLINE void add(T entry) {
      const Real size = taxicab_norm(entry);
      chosen = choose(size <= largest, chosen, row);
      largest = max(size, largest);
      row += 1;
    }
  };

  INLINE void step(int k) {
    eliminate(k, update_columns<1>(k));
    in_groups(k + 1, [&](int j, auto count) {
      auto block = reduced_block<1, count>(k, j, k);
      count.each_from(0, [&](int c) { a_[k][j + c] = block.at[0][c]; });
    });
  }

  // They share their loads, which bound the products of real numbers.
  INLINE void two_steps(int k) {
    eliminate(k, update_columns<2>(k));
    PivotSearch search(k + 1);
    const T u = a_[k][k + 1];
    for (int r = k + 1; r < n_; ++r) {
      search.add(a_[r][k + 1] = subtract_rounded_product(a_[r][k + 1], a_[r][k], u));
    }
    eliminate(k + 1, search.chosen);
    in_groups(k + 2, [&](int j, auto count) {
      auto block = reduced_block<2, count>(k, j, k);
      count.each_from(0, [&](int c) {
        a_[k][j + c] = block.at[0][c];
        a_[k + 1][j + c] = subtract_rounded_product(block.at[1][c], a_[k + 1][k], block.at[0][c]);
      });
    });
  }

  // Applies the earlier steps to the columns from k on, and returns the first one's pivot rows.
  template <int Columns>
  INLINE Ints update_columns(int k) {
    PivotSearch search(k);
    in_groups(k, [&](int i, auto count) {
      auto block = reduced_block<count, Columns>(i, k, k);
      block.each_index([&](int r, int c) { a_[i + r][k + c] = block.at[r][c]; });
      count.each_from(0, [&](int r) { search.add(block.at[r][0]); });
    });
    return search.chosen;
  }

  INLINE void eliminate(int k, Ints chosen) const {
    swap_into_place(k, chosen);
    divide_column(k);
  }

  // Calls `visit(first, count)` for groups that cover the indices from `first` on.
  template <class Visit>
  INLINE void in_groups(int first, Visit visit) const {
    if constexpr (unrolls) {
      n_.each_from(first, [&](int i) { visit(i, Exactly<1>{}); });
    } else {
      n_.template each_group_from<together>(first, visit);
    }
  }

  // The block of A from entry (i, j) on, as the first `steps` steps leave it.
  template <int Rows, int Columns>
  INLINE auto reduced_block(int i, int j, int steps) {
    const auto rows = a_ + i;
    Fragment<T, Rows, Columns, Thread> block;
    block.each([&](int r, int c, T& x) { note(x = rows[r][j + c]); });
    const T* u = a_[0] + j;
    for (int p = 0; p < steps; ++p, u += capacity(N)) {
      block.each([&](int r, int c, T& x) { x = subtract_rounded_product(x, rows[r][p], u[c]); });
    }
    return block;
  }

  // Each entry of A passes here once. Times zero it is a zero, or NaN, whose bits then stay set.
  INLINE void note(T entry) {
    Real zero = real_part(entry) * 0;
    if constexpr (is_complex<T>) zero = fma(entry.im, Real(0), zero);
    zeros_.lanes = decltype(zero.lanes)(Vector<int>(zeros_.lanes) | Vector<int>(zero.lanes));
  }

  INLINE void swap_into_place(int k, Ints chosen) const {
    if (!unrolls && !any(chosen != k)) return;
    lu_.exchanges += choose(chosen == k, Ints(0), Ints(1));
    if constexpr (unrolls) {
      n_.each_from(k + 1, [&](int r) {
        swap_if(chosen == r, lu_.origins[k], lu_.origins[r]);
        n_.each_from(0, [&](int j) { swap_if(chosen == r, a_[k][j], a_[r][j]); });
      });
    } else {
      swap_listed_rows(k, chosen);
    }
  }

  // Listing the rows that some lane has chosen takes no branch that could be mispredicted.
  INLINE void swap_listed_rows(int k, Ints chosen) const {
    int rows[capacity(N)], count = 0;
    Ints row = k, origin = lu_.origins[k];
    for (int r = k + 1; r < n_; ++r) {
      row += 1;
      swap_if(chosen == row, origin, lu_.origins[r]);
      rows[count] = r;
      count += any(chosen == row);
    }
    lu_.origins[k] = origin;
    const Exactly<8 / (1 + is_complex<T>)> columns;
    static_assert((capacity(N) - 1) % columns == 0);  // The last group may pass the end of a row.
    for (int j = 0; j < n_; j += columns) {
      T kept[columns.most];
      columns.each_from(0, [&](int c) { kept[c] = a_[k][j + c]; });
      for (int i = 0; i < count; ++i) {
        const Mask picked = chosen == rows[i];
        T* other = a_[rows[i]] + j;
        columns.each_from(0, [&](int c) { swap_if(picked, kept[c], other[c]); });
      }
      columns.each_from(0, [&](int c) { a_[k][j + c] = kept[c]; });
    }
  }

  // Below a zero pivot all is zero, and stays so.
  INLINE void divide_column(int k) const {
    const T pivot = lu_.pivots[k] = a_[k][k];
    if constexpr (divides) {
      n_.each_from(k + 1, [&](int r) { a_[r][k] = choose(pivot == 0, T{}, a_[r][k] / pivot); });
    } else {
      const T denominator = choose(is_zero(pivot), T{1}, pivot);
      Divisor<T> divisor = Divisor<T>::of(denominator);  // GCC would keep a const one in memory.
      lu_.divisors[k] = divisor;
      n_.each_from(k + 1, [&](int r) { a_[r][k] = divisor.multiplier(a_[r][k], denominator); });
    }
  }

  Lu<T, N, Thread>& lu_;
  T (*a_)[capacity(N)];
  SizeOf<N> n_;
  Real zeros_ = 0;
};

}  // namespace xla_linalg
