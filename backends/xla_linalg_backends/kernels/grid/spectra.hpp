// The passes that begin and end eigh and the SVD. The matrix is not wide.
//
// If `Config::hermitian`, only its lower triangle is read. Its rows and columns are sorted if they
// differ in scale, since reflections keep small values far better when the large come first.
#pragma once

#include "../block/spectral/bisection.hpp"
#include "../spectral/graded_svd.hpp"
#include "../spectral/jacobi.hpp"
#include "../thread_warp/pivots.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

enum Note { largest_bits, is_graded };  // what `Sort` finds out about a matrix

// Operand 1 gets the greatest `exponent_bits` of each row of operand 0, and below them those of
// each column. The third row says where each row has entries. A block takes 32 rows and 32 columns.
template <class Config>
struct Measure : Kernel<Config, Measure<Config>> {
  using T = typename Config::T;
  enum Reach { not_above_diagonal, just_above_diagonal, beyond_band };

  struct Shared {
    int of_warps[block::most_warps][32];
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    const auto a = task.input(0);
    const auto sizes = task.template operand<int>(1);
    const int first = 32 * task.part, lane = warp::lane(), warp = Block::warp_index();
    const auto entry = [&](int i, int j) {
      return Config::hermitian && i == j ? as_diagonal_entry(a(i, j)) : a(i, j);
    };
#pragma unroll 1
    for (int i = first + warp; i < min(a.rows, first + 32); i += block::warps()) {
      int bits = 0, reach = 0;
      Group<32, 4>::each(0, Config::hermitian ? i + 1 : a.columns, [&](int j) {
        const T x = entry(i, j);
        bits = max(bits, exponent_bits(x));
        if (!is_zero(x)) reach = max(reach, j > i + 1 || j < i - 1 ? int(beyond_band) : int(j > i));
      });
      bits = warp::maximum<32>(bits), reach = warp::maximum<32>(reach);
      if (lane == 0) sizes(0, i) = bits, sizes(2, i) = reach;
    }
    const int j = first + lane, end = j < a.columns ? a.rows : 0;
    int bits = 0;
#pragma unroll 8
    for (int i = Config::hermitian * first + warp; i < end; i += block::warps()) {
      if (!Config::hermitian || i >= j) bits = max(bits, exponent_bits(entry(i, j)));
    }
    shared.of_warps[warp][lane] = bits;
    Block::sync();
    each_along(block::warps(), [&](int w) { bits = max(bits, shared.of_warps[w][lane]); });
    if (warp == 0 && j < a.columns) sizes(1, j) = bits;
  }
};

// The operands are the matrix, its sizes, its orders, its notes and its severity. The orders are
// those of the rows and of the columns, and then their inverses.
template <class Config>
struct Sort : Kernel<Config, Sort<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Shared = BlockMaximum;

  static INLINE void compute(Task<Config> task, Shared& maximum) {
    constexpr int binade = 1 << Format<Real>::shift;
    const auto a = task.input(0);
    const auto sizes = task.template operand<int>(1), orders = task.template operand<int>(2);
    int largest = 0, reach = 0;
    Block::each(0, a.rows, [&](int i) {
      largest = max(largest, sizes(0, i)), reach = max(reach, sizes(2, i));
    });
    largest = block_maximum(largest, maximum), reach = block_maximum(reach, maximum);
    const Grading<T> grading(largest, binades_for_jacobi<T>(a.rows, false));
    int* keys = take<int>(task.workspace, 2 * a.rows);
    bool small = false, graded = false;
    Block::each(0, a.rows + a.columns, [&](int k) {
      const int side = k >= a.rows, i = k - side * a.rows;
      const int bits = Config::hermitian ? max(sizes(0, i), sizes(1, i)) : sizes(side, i);
      small |= bits < largest - binades_for_sorting * binade;
      keys[k] = bits / binade;
      if constexpr (Config::hermitian) {  // the estimate of `find_row_scales`
        const int diagonal = exponent_bits(real_part(a(i, i)));
        keys[k] = max(diagonal / binade, 2 * keys[k] - largest / binade - 2);
        graded |= grading.is_small_row(diagonal, bits);
      }
    });
    graded = Block::any(graded);
    // A band needs no reflections if it stays as it is, or for a lower bidiagonal if it is
    // reversed.
    const bool sorts = Block::any(small) && reach == Measure<Config>::beyond_band;
    const bool reverses =
        !Config::hermitian && reach == Measure<Config>::not_above_diagonal && a.rows == a.columns;
    Block::each(0, a.rows + a.columns, [&](int k) {
      const int side = k >= a.rows, i = k - side * a.rows, count = side ? a.columns : a.rows;
      int place = sorts ? 0 : reverses ? count - 1 - i : i;
      each_along(sorts * count, [&](int l) { place += keys[k - i + l] + (l < i) > keys[k]; });
      orders(side, place) = i, orders(2 + side, i) = place;
    });
    if (Block::rank() != 0) return;
    FailureCheck check(task.number(0));
    check.require_finite(Normalization<T>::for_exponent(largest).finite);
    const auto notes = task.template operand<int>(3);
    notes(0, largest_bits) = largest, notes(0, is_graded) = graded;
    task.template operand<int>(4)(0, 0) = check.severity;
  }
};

// The rows of operand 0 get the sorted and scaled columns of operand 1, with zeros for padding. The
// others are the orders and the notes.
template <class Config>
struct LoadSorted : Kernel<Config, LoadSorted<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto target = task.operand(0);
    const auto a = task.input(1);
    const auto orders = task.template operand<int>(2);
    const auto normalization =
        Normalization<T>::for_exponent(task.template operand<int>(3)(0, largest_bits));
    const auto load = [&](int j, int i) {
      if (i >= a.rows || (Config::hermitian && i < j)) return T{};
      const int row = orders(0, i), column = orders(1, j);
      return Config::hermitian ? hermitian_entry(a, row, column) : a(row, column);
    };
    Strip::of(task.part, target.rows).transfer(target.down, load, [&](int j, int i, T x) {
      target(j, i) = normalization.applied_to(x);
    });
  }
};

// Operand 0 gets the values of the band, operand 1. The others are the notes and the failure codes,
// which count from number 0.
template <class Config>
struct Bisect : Kernel<Config, Bisect<Config>> {
  using Real = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto values = task.operand(0), band = task.operand(1);
    const auto normalization =
        Normalization<Real>::for_exponent(task.template operand<int>(2)(0, largest_bits));
    const int n = values.columns, k = Block::global_index(task.part);
    auto* rows = take<block::Row<Real>>(task.workspace, n);
    Block::each(0, n, [&](int i) { rows[i] = {band(0, 2 * i), band(0, 2 * i + 1)}; });
    Block::sync();
    task.report(3, normalization.code(true, task.number(0)));
    if (k >= n) return;
    const Real value =
        Config::hermitian ? block::eigenvalue(rows, n, k) : block::singular_value(rows, n, k);
    values(0, k) = normalization.finite ? value / normalization.factor : not_a_number<Real>();
  }
};

// Operand 0 gets the real columns of operand 1 in the order of operand 2, and the identity beyond.
template <class Config>
struct Embed : Kernel<Config, Embed<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto target = task.operand(0);
    const auto source = task.template operand<RealOf<T>>(1);
    const auto order = task.template operand<int>(2);
    const auto load = [&](int i, int j) {
      return from_real<T>(max(i, j) < source.rows ? source(i, order(0, j)) : i == j);
    };
    Strip::of(task.part, target.rows).transfer(target.columns, load, [&](int i, int j, T x) {
      target(i, j) = x;
    });
  }
};

// Solves a graded Hermitian matrix again, by Jacobi's method. The operands are the matrix, its
// notes, two matrices to work in, the values, the vectors and the failure codes.
template <class Config>
struct SolveGraded : Kernel<Config, SolveGraded<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    if (!task.template operand<int>(1)(0, is_graded)) return;
    const auto input = task.input(0);
    const auto vectors = task.operand(5);
    const int n = input.rows;
    const View<T> a = task.input(2).transposed();
    const View<T> rotated{task.input(3).entries, vectors.rows, n, 1, a.across};
    const Jacobi<T, Block> jacobi{a, rotated, take<Real>(task.workspace, n),
                                  take<JacobiRotation<T>>(task.workspace, n / 2 + 1),
                                  take<int>(task.workspace, n)};
    Block::each_entry(n, n, [&](int i, int j) { a(i, j) = hermitian_entry(input, i, j); });
    Block::sync();
    const int code = Normalization<T>{true, 1}.code(jacobi.solve(), n);
    task.report(6, code);
    const auto values = task.template operand<Real>(4);
    Block::each(0, n,
                [&](int k) { values(0, k) = code ? not_a_number<Real>() : jacobi.values[k]; });
    Block::each_entry(vectors.rows, n, [&](int i, int j) {
      vectors(i, j) = choose(code != 0, not_a_number<T>(), rotated(i, j));
    });
  }
};

}  // namespace xla_linalg::grid
