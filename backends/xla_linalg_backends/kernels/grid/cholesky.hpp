// The steps of Cholesky factorisation between its products.
#pragma once

#include "../launch/strict.hpp"
#include "../scalar/division.hpp"
#include "../thread_warp/pivots.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// Factors a panel of L, a thread to a row. Each block has the top square and some of the rows below
// it. Since all of them read that square, its factor goes to a place of its own.
//
// The operands are the panel, that place, the square of the input, a place for the severity, the
// entries that the panel has so far, and its mirror image, which gets zeros beside the square.
// Number 0 is the order of the whole matrix, and number 1 the panel's first row in it.
template <class Config>
struct CholeskyPanel : Kernel<Config, CholeskyPanel<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  static constexpr int width = Config::width;
  using Window = block::RegisterWindow<T, width>;

  struct Shared {
    typename Window::Line columns[2];  // of the square, conjugated, from the diagonal down
    BlockMaximum maximum;
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    const auto panel = task.operand(0), square = task.operand(1);
    const int n = panel.columns, skipped = task.part * (Block::threads() - n), own = Block::rank();
    const auto x = task.template allocate<width>(min(Block::threads(), panel.rows - skipped), n);
    const auto each = [&](auto visit) {
      if (panel.across == 1) return each_entry<width>(x.rows, n, visit);
      if (own < x.rows) each_along(n, [&](int j) { visit(own, j); });
    };
    const auto source = task.operand(4), mirror = task.operand(5).from(0, skipped);
    each([&](int i, int j) {
      warp::start_padded_copy<1>(&x(i, j), &source(i < n ? i : i + skipped, j), j <= i);
    });
    const T given = own < n ? task.input(2)(own, own) : T{};
    const Real diagonal = taxicab_norm(scale(given, Real(0))) + real_part(given);  // or NaN
    if (mirror.across != 1) {
      each_entry<width>(x.rows - n, n, [&](int i, int j) { mirror(j, n + i) = T{}; });
    } else if (own >= n && own < x.rows) {
      each_along(n, [&](int j) { mirror(j, own) = T{}; });
    }
    finish_copies();
    const Real pivot = factor(x, shared);
    // A pivot under half an ulp of A's entry is the residue of a fused multiply-add.
    FailureCheck check(task.number(0));
    check.require(own >= n || pivot + diagonal > diagonal, task.number(1) + own);
    if constexpr (Config::strict) {
      check.require(own >= n || is_clear_of_zero(pivot, diagonal, task.number(0)), 0);
    }
    const int severity = shared.maximum.of(check.severity);
    if (task.part == 0 && own == 0) task.template operand<int>(3)(0, 0) = severity;
    each([&](int i, int j) {
      if (i >= n) panel(i + skipped, j) = x(i, j);
      if (i < n && task.part == 0) square(i, j) = x(i, j);
    });
  }

 private:
  // Returns the pivot of this thread's row, if that is in the square.
  static INLINE Real factor(Matrix<T> x, Shared& shared) {
    const int own = Block::rank();
    Window row(x);
    // The diagonal's terms are summed apart from it, which spares a rounding of it for each.
    const Real diagonal = own < x.columns ? real_part(x(own, own)) : 0;
    Real squares = 0;
    Window::each_step(x.columns, x.columns, [&](int k, auto live) {
      auto& column = shared.columns[k % 2];
      const T entry = choose(own == k, from_real<T>(diagonal - squares), conjugate(row.at[0]));
      if (own >= k && own < x.columns) column.at[own - k] = entry;
      Block::sync();
      if (32 * Block::warp_index() >= x.rows) return;
      const Root root(real_part(column.at[0]));
      const T l = root.divide(row.at[0]);
      squares += own > k ? squared_modulus(l) : 0;
      if (own < x.rows) x(own, k) = choose(own > k, l, from_real<T>(own == k ? root.value : 0));
      row.eliminate(live, root.divide(l), column);
    });
    return diagonal - squares;
  }

  // It has no slow path, which every step would wait for.
  struct Root {
    Real value, inverse;

    INLINE explicit Root(Real square) {
      const bool is_small = square < Real(0x1p-64);
      square *= is_small ? Real(0x1p96) : 1;
      const Real r = reciprocal_root(square), guess = square * r;
      value = fma(fma(-guess, guess, square), r / 2, guess) * (is_small ? Real(0x1p-48) : 1);
      inverse = r * (is_small ? Real(0x1p48) : 1);
    }

    INLINE T divide(T a) const {
      return map_parts(a, [&](Real part) { return corrected_quotient(part, value, inverse); });
    }
  };
};

// Puts the squares on the diagonal of the result, a block to a strip, or makes it NaN. The operands
// are the result, the squares one below another, the severities, the failure codes, and the lower
// triangle of the input.
template <class Config>
struct CholeskyFinish : Kernel<Config, CholeskyFinish<Config>> {
  using T = typename Config::T;
  using Shared = BlockMaximum;

  static INLINE void compute(Task<Config> task, Shared& maximum) {
    const auto result = task.operand(0), squares = task.operand(1);
    const int n = result.rows, severity = row_maximum(task.template operand<int>(2), 0, maximum);
    if (task.part == 0) {
      // An entry that is not finite has spoiled a pivot, so only then is the input searched.
      const auto a = task.input(4);
      FiniteCheck<T> finite;
      Block::transfer(
          severity ? n : 0, n, [&](int i, int j) { return a(i, min(i, j)); },
          [&](int, int, T x) { finite.add(x); });
      task.report(3, Block::all(finite.passed()) ? FailureCheck(n).code(severity) : n + 1);
    }
    const auto strip = Strip::of(task.part, n);
    const int left = severity ? 0 : strip.begin - strip.begin % squares.columns;
    const auto from = squares.from(strip.begin, 0), to = result.from(strip.begin, left);
    Block::transfer(
        strip.end - strip.begin, severity ? n : min(squares.columns, n - left),
        [&](int i, int j) { return severity ? not_a_number<T>() : from(i, j); },
        [&](int i, int j, T x) { to(i, j) = x; });
  }
};

}  // namespace xla_linalg::grid
