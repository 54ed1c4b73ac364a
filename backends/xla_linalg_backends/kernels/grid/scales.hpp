// The passes that begin eigh and the SVD, which scale a matrix and find out whether it is graded.
//
// If `Config::hermitian`, only the lower triangle is read.
#pragma once

#include "../spectral/graded_svd.hpp"
#include "../spectral/grading.hpp"
#include "../spectral/normalization.hpp"
#include "../thread_warp/pivots.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// What `Inspect` finds out about a matrix, and a counter that it clears for `BlockJacobi`.
enum Note { largest_bits, is_graded, arrivals };

// For each strip of operand 0, operand 1 gets its greatest `exponent_bits`.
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
    strip.transfer(Config::hermitian ? strip.end : a.columns, load,
                   [&](int, int, T x) { bits = max(bits, exponent_bits(x)); });
    bits = maximum.of(bits);
    if (Block::rank() == 0) sizes(0, task.part) = bits;
  }
};

// The operands are the matrix, its sizes, its notes and its severity, which counts from number 0.
// If a Hermitian one is graded, the next gets its rows by falling scale, and the last those scales
// and then its largest entry.
template <class Config>
struct Inspect : Kernel<Config, Inspect<Config>> {
  using T = typename Config::T;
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
      const auto entry = [&](int i, int j) { return hermitian_entry(a, i, j); };
      const Grading<T> grading(largest, binades_for_jacobi<T>(a.rows, false));
      const bool graded = grading.template has_small_row<Block>(entry, a.rows);
      if (Block::rank() == 0) notes(0, is_graded) = graded, notes(0, arrivals) = 0;
      if (!graded) return;
      const auto sorted = task.template operand<RealOf<T>>(5);
      int* origins = task.template operand<int>(4).entries;
      auto* scales = take<RealOf<T>>(task.workspace, a.rows);
      const auto top = find_row_scales<Block, 8>(entry, scales, a.rows);
      argsort<Block>([&](int i) { return -scales[i]; }, origins, a.rows);
      Block::each(0, a.rows + 1,
                  [&](int i) { sorted(0, i) = i < a.rows ? scales[origins[i]] : top; });
    }
  }
};

// Operand 0 gets the Hermitian operand 1, with its rows and columns in the order of operand 2.
template <class Config>
struct LoadSorted : Kernel<Config, LoadSorted<Config>> {
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto target = task.operand(0);
    const auto a = task.input(1);
    const auto origins = task.template operand<int>(2);
    const auto strip = Strip::of(task.part, a.rows);
    strip.transfer(
        strip.end, [&](int i, int j) { return hermitian_entry(a, origins(0, i), origins(0, j)); },
        [&](int i, int j, auto x) { target(i, j) = x; });
  }
};

// The operands from `first` on are a matrix, its notes, and its place if `LoadSorted` copies it.
template <class Config>
INLINE auto matrix_to_reduce(const Task<Config>& task, int first) {
  auto a = task.input(first);
  const auto sorted = task.input(first + 2);
  if (sorted.rows && task.template operand<int>(first + 1)(0, is_graded)) a = sorted;
  return a;
}

// Operand 0 gets the scaled transpose of the `matrix_to_reduce`, with zeros for padding.
template <class Config>
struct LoadScaled : Kernel<Config, LoadScaled<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto target = task.operand(0);
    const auto a = matrix_to_reduce(task, 1);
    const auto notes = task.template operand<int>(2);
    const auto normalization = Normalization<T>::for_exponent(notes(0, largest_bits));
    const auto load = [&](int j, int i) {
      if (i >= a.rows || (Config::hermitian && i < j)) return T{};
      return Config::hermitian ? hermitian_entry(a, i, j) : a(i, j);
    };
    Strip::of(task.part, target.rows).transfer(target.down, load, [&](int j, int i, T x) {
      target(j, i) = normalization.applied_to(x);
    });
  }
};

// Sorts operand 0 for its SVD if it is graded, since reflections keep small values far better when
// the large rows and columns come first. Operand 1 gets the new place of each column, and below
// them that of each row.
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
