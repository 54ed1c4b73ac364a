// The steps of thread_warp/exponential/steps.hpp, for a matrix that several blocks share.
//
// Taylor's polynomial and its squares go back and forth between the result and a spare matrix. Each
// matrix starts in the one that makes its own last product end in the result.
#pragma once

#include "../thread_warp/exponential/diagonal.hpp"
#include "../thread_warp/exponential/scaling.hpp"
#include "task.hpp"
#include "tile.hpp"

namespace xla_linalg::grid {

// The operands of both kernels. The last is the input of one, and the failure codes of the other.
template <class Config>
struct ExponentialOperands {
  using T = typename Config::T;
  static constexpr int horner_steps = Taylor<T>::degree / 3 - 1;
  enum { result, spare, x, square, cube, diagonals, notes, last };
  // The rows of the notes. All but the last have an entry for each strip.
  enum { largest, balanced, square_norm, cube_norm, long_paths, choices };
  enum { squarings, last_halvings, code, arrivals };

  static INLINE Matrix<T> sum(const Task<Config>& task, int products_left) {
    return products_left % 2 ? task.operand(spare) : task.operand(result);
  }
};

// The passes between the products, a block to a strip of rows. Number 0 says which.
template <class Config>
struct ExponentialPass : Kernel<Config, ExponentialPass<Config>>, ExponentialOperands<Config> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Of = ExponentialOperands<Config>;
  using Shared = BlockMaximum;
  enum { survey, balance, balanced_norm, halve, norms, first_sum };

  static INLINE void compute(Task<Config> task, Shared& maximum) {
    const auto a = task.input(Of::last);
    const auto x = task.operand(Of::x), square = task.operand(Of::square);
    const auto cube = task.operand(Of::cube);
    const auto notes = task.template operand<int>(Of::notes);
    const int n = a.rows, pass = task.number(0);
    const auto strip = Strip::of(task.part, n);
    const auto noted = [&](int row) { return row_maximum(notes, row, maximum); };
    const auto note = [&](int row, int value) {
      value = block_maximum(value, maximum);
      if (Block::rank() == 0) notes(row, task.part) = value;
    };
    int bits = 0;
    if (pass == survey) {
      strip.transfer(n, a, [&](int, int, T entry) { bits = max(bits, exponent_bits(entry)); });
      return note(Of::largest, bits);
    }
    if (pass == norms) return note_norms(strip, x, square, cube, note);
    Halvings<T> halvings(noted(Of::largest));
    if (pass < halve) {
      if (!halvings.wants_balancing()) return;
      Real* scales = reinterpret_cast<Real*>(task.operand(Of::diagonals).entries);
      using Rows = Balancing<T, Group<32, 4>>;
      strip.each_row_by_warps([&](int i) {
        if (pass == balanced_norm) {
          bits = max(bits, Rows::row_bits(n, i, a, [&](int k) { return scales[k]; }));
        } else if (const Real own = Rows::scale_of(n, i, a); warp::lane() == 0) {
          scales[i] = own;
        }
      });
      return note(Of::balanced, bits);
    }
    if (halvings.wants_balancing()) halvings.limit(noted(Of::balanced));
    if (pass == halve) {
      return strip.transfer(
          n, a, [&](int i, int j, T entry) { x(i, j) = scale(entry, halvings.factor); });
    }
    const int first_halvings = halvings.count;
    const int square_bits = noted(Of::square_norm), cube_bits = noted(Of::cube_norm);
    // At these orders a norm overstates the square far more than the cube. The terms that are left
    // out need at most two squares each, so they stay below rounding if that norm is up to 4.
    const int quarter_bits = max(0, square_bits - (2 << Format<Real>::shift));
    halvings.refine(quarter_bits, cube_bits, noted(Of::long_paths));
    if (task.part == 0 && Block::rank() == 0) {
      notes(Of::choices, Of::squarings) = halvings.count;
      notes(Of::choices, Of::last_halvings) = halvings.count - first_halvings;
      notes(Of::choices, Of::code) = halvings.finite ? 0 : n + 1;
      notes(Of::choices, Of::arrivals) = 0;
    }
    const Real factor = halvings.factor;
    const auto terms = Taylor<T>::terms(Taylor<T>::degree - 3).for_multiple(factor);
    const auto sum = Of::sum(task, Of::horner_steps + halvings.count);
    strip.transfer(
        n,
        [&](int i, int j) {
          const T cubed = scale(cube(i, j), factor * factor * factor);
          const T leading = scale(cubed, Taylor<T>::leading);
          return Chunk<T, 2>{{cubed, terms.add_to(leading, i == j, x(i, j), square(i, j))}};
        },
        [&](int i, int j, Chunk<T, 2> both) { cube(i, j) = both.at[0], sum(i, j) = both.at[1]; });
  }

 private:
  // A warp sums each row.
  template <class Note>
  static INLINE void note_norms(Strip strip, Matrix<T> x, Matrix<T> square, Matrix<T> cube,
                                Note note) {
    using Warp = Group<32, 4>;
    int square_bits = 0, cube_bits = 0, has_long_paths = 0;
    strip.each_row_by_warps([&](int i) {
      Real square_sum = 0, cube_sum = 0;
      bool has_gaps = false;
      Warp::each(0, x.columns, [&](int j) {
        square_sum += taxicab_norm(square(i, j)), cube_sum += taxicab_norm(cube(i, j));
        has_gaps |= is_zero(square(i, j));
      });
      Warp::each(0, has_gaps * x.columns,
                 [&](int j) { has_long_paths |= is_long_path(x(i, j), square(i, j), cube(i, j)); });
      square_bits = max(square_bits, exponent_bits(Warp::sum(square_sum)));
      cube_bits = max(cube_bits, exponent_bits(Warp::sum(cube_sum)));
    });
    note(Of::square_norm, square_bits);
    note(Of::cube_norm, cube_bits);
    note(Of::long_paths, has_long_paths);
  }
};

// The products of Horner's rule and then the squarings, from number 0 up to number 1, or as many as
// the matrix needs. A launch that makes more than one must be cooperative. Tiles are square.
template <class Config>
struct ExponentialProduct : Kernel<Config, ExponentialProduct<Config>> {
  using T = typename Config::T;
  using Of = ExponentialOperands<Config>;
  using Shared = Nothing;
  static constexpr bool cooperates = true;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto notes = task.template operand<int>(Of::notes);
    const int products = Of::horner_steps + notes(Of::choices, Of::squarings);
    const int tiles = Tile<Config>::count(task.operand(Of::result));
    task.report(Of::last, notes(Of::choices, Of::code));
#pragma unroll 1
    for (int step = task.number(0); step < min(products, task.number(1)); ++step) {
      const int made = step - task.number(0);
      if (made > 0) task.wait_for_parts(&notes(Of::choices, Of::arrivals), made);
#pragma unroll 1
      for (int tile = task.part; tile < tiles; tile += task.arguments.parts) {
        make_tile(task, tile, step, products);
      }
    }
  }

 private:
  static INLINE void make_tile(const Task<Config>& task, int index, int step, int products) {
    const auto old = Of::sum(task, products - step), sum = Of::sum(task, products - step - 1);
    const bool squares = step >= Of::horner_steps;
    Tile<Config> tile(sum, index);
    const int own = Block::rank(), i = tile.top + own;
    const bool on_diagonal = tile.top == tile.left && own < Config::rows && i < sum.rows;
    const bool advances = squares && products - Of::horner_steps > most_plain_squarings;
    // The diagonal then needs `cycles_through`, which is what its sums are without it.
    const bool leaves_out_diagonal = advances && tile.top == tile.left;
    const auto right = squares ? old : task.operand(Of::cube);
    tile.multiply(old, right, task.workspace, [&](auto& stage, int first) {
      if (!leaves_out_diagonal || unsigned(first - tile.top) >= Config::rows) return;
      const int k = i - first;
      if (unsigned(k) < Config::depth) stage.a(own, k) = stage.b(own, k) = T{};
      Block::sync();
    });
    if (leaves_out_diagonal) {
      const auto diagonal = [&](int k) { return k = min(k, old.rows - 1), old(k, k); };
      tile.update(old, [&](int i, int j, T entry, T x) {
        return choose(i == j, entry,
                      add_product(add_product(entry, diagonal(i), x), x, diagonal(j)));
      });
    }
    const auto notes = task.template operand<int>(Of::notes);
    const auto factor = two_to_the<RealOf<T>>(-notes(Of::choices, Of::last_halvings));
    if (!squares) {
      const auto terms = Taylor<T>::terms(3 * (Of::horner_steps - 1 - step)).for_multiple(factor);
      tile.update(task.operand(Of::square),
                  [&](int, int, T entry, T power) { return add_scaled(entry, power, terms.high); });
      tile.update(task.operand(Of::x), [&](int i, int j, T entry, T power) {
        return terms.add_to(entry, i == j, power, T{});
      });
    }
    tile.store();
    Block::sync();
    if (!on_diagonal) return;
    auto& diagonal = reinterpret_cast<Diagonal<T>*>(task.operand(Of::diagonals).entries)[i];
    if (advances) {
      sum(i, i) = diagonal.advance(add_product(sum(i, i), old(i, i), old(i, i)), sum(i, i));
    }
    if (step == Of::horner_steps - 1) {
      diagonal = {scale(task.operand(Of::x)(i, i), factor), sum(i, i)};
      sum(i, i) = add(sum(i, i), T{1});
    }
  }
};

}  // namespace xla_linalg::grid
