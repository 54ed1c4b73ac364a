// The passes that begin eigh and the SVD, which scale a matrix and sort it if it is graded.
//
// Reflections keep small values far better when the large rows and columns come first. If
// `Config::hermitian`, only the lower triangle is read.
#pragma once

#include "../spectral/graded_svd.hpp"
#include "../spectral/grading.hpp"
#include "../spectral/normalization.hpp"
#include "../thread_warp/pivots.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

enum Note { largest_bits, is_graded };  // what `Inspect` finds out about a matrix

// For each strip of operand 0, operand 1 gets its greatest `exponent_bits`, and below that whether
// it has entries outside a tridiagonal.
template <class Config>
struct Measure : Kernel<Config, Measure<Config>> {
  using T = typename Config::T;
  using Shared = BlockMaximum;

  static INLINE void compute(Task<Config> task, Shared& maximum) {
    const auto a = task.input(0);
    const auto sizes = task.template operand<int>(1);
    const auto strip = Strip::of(task.part, a.rows);
    const auto load = [&](int i, int j) {
      if (!Config::hermitian || j < i) return a(i, j);
      return j == i ? as_diagonal_entry(a(i, i)) : T{};
    };
    int bits = 0;
    bool is_full = false;
    strip.transfer(Config::hermitian ? strip.end : a.columns, load, [&](int i, int j, T x) {
      bits = max(bits, exponent_bits(x)), is_full |= j < i - 1 && !is_zero(x);
    });
    bits = maximum.of(bits), is_full = Block::any(is_full);
    if (Block::rank() == 0) sizes(0, task.part) = bits, sizes(1, task.part) = is_full;
  }
};

// The operands are the matrix, its sizes, its notes and its severity, which counts from number 0.
// A Hermitian one has a fifth, for the order of its rows and the inverse of that. It is sorted only
// if number 1 says so.
template <class Config>
struct Inspect : Kernel<Config, Inspect<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Shared = BlockMaximum;

  static INLINE void compute(Task<Config> task, Shared& maximum) {
    const auto sizes = task.template operand<int>(1), notes = task.template operand<int>(2);
    const int largest = row_maximum(sizes, 0, maximum);
    FailureCheck check(task.number(0));
    check.require_finite(Normalization<T>::for_exponent(largest).finite);
    if (Block::rank() == 0) {
      notes(0, largest_bits) = largest, task.template operand<int>(3)(0, 0) = check.severity;
    }
    if constexpr (Config::hermitian) {
      const auto a = task.input(0);
      const auto orders = task.template operand<int>(4);
      const auto entry = [&](int i, int j) { return hermitian_entry(a, i, j); };
      const Grading<T> grading(largest, binades_for_jacobi<T>(a.rows, false));
      const bool graded = grading.template has_small_row<Block>(entry, a.rows);
      if (Block::rank() == 0) notes(0, is_graded) = graded;
      // A tridiagonal needs no reflections as long as it keeps its order.
      if (graded && task.number(1) && row_maximum(sizes, 1, maximum)) {
        sort(entry, orders, take<Real>(task.workspace, a.rows), maximum);
      } else {
        Block::each(0, a.rows, [&](int i) { orders(0, i) = orders(1, i) = i; });
      }
    }
  }

 private:
  // As in `GradedSvd`, each row is the largest of those that a nonzero entry links to one already
  // chosen. That keeps the blocks of a reducible matrix apart. A chosen row's scale turns negative.
  template <class Entry>
  static INLINE void sort(const Entry& entry, Matrix<int> orders, Real* scales, Shared& maximum) {
    constexpr int is_linked = 1 << 30;
    const int n = orders.columns;
    find_row_scales<Block>(entry, scales, n);
    Block::each(0, n, [&](int i) {
      orders(1, i) = (high_bits(scales[i]) >> 1 & ~index_mask) + index_mask - i;
    });
#pragma unroll 1
    for (int k = 0, chosen = 0; k < n; ++k) {
      int best = 0;
      Block::each(0, n, [&](int i) {
        if (k > 0 && i == chosen) scales[i] = -1, orders(1, i) = k - 1;
        if (scales[i] < 0) return;
        if (k > 0 && !is_zero(entry(i, chosen))) orders(1, i) |= is_linked;
        best = max(best, orders(1, i));
      });
      chosen = index_mask - (block_maximum(best, maximum) & index_mask);
      if (Block::rank() == 0) orders(0, k) = chosen;
      if (Block::rank() == 0 && k == n - 1) orders(1, chosen) = k;
    }
  }
};

// Operand 0 gets the scaled transpose of operand 1, with zeros for padding. The others are the
// notes and the order of a Hermitian matrix.
template <class Config>
struct LoadScaled : Kernel<Config, LoadScaled<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto target = task.operand(0);
    const auto a = task.input(1);
    const auto notes = task.template operand<int>(2), order = task.template operand<int>(3);
    const auto normalization = Normalization<T>::for_exponent(notes(0, largest_bits));
    const auto load = [&](int j, int i) {
      if (i >= a.rows || (Config::hermitian && i < j)) return T{};
      return Config::hermitian ? hermitian_entry(a, order(0, i), order(0, j)) : a(i, j);
    };
    Strip::of(task.part, target.rows).transfer(target.down, load, [&](int j, int i, T x) {
      target(j, i) = normalization.applied_to(x);
    });
  }
};

// Sorts operand 0 for its SVD, if it is graded. Operand 1 gets the new place of each column, and
// below them that of each row.
template <class Config>
struct SortLines : Kernel<Config, SortLines<Config>> {
  using Graded = GradedSvd<typename Config::T, Block>;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto a = task.input(0);
    const auto places = task.template operand<int>(1);
    const int m = a.rows, n = a.columns;
    int *keys = take<int>(task.workspace, n + m), *pivots = take<int>(task.workspace, 2 * n);
    const bool graded = Graded::needs_sorting(a);
    if (graded) Graded::sort(a, true, keys, pivots);
    Block::each(0, n + m, [&](int k) {
      const int side = k >= n, i = k - side * n;
      places(side, origin_of(i, graded * n, [&](int l) { return pivots[side * n + l]; })) = i;
    });
  }
};

}  // namespace xla_linalg::grid
