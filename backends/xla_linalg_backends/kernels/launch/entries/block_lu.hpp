// lu_factor of matrices of any shape, a block to a matrix.
#pragma once

#include "../../block/panel.hpp"
#include "../../block/rounded_lu.hpp"
#include "../../thread_warp/pivots.hpp"

namespace xla_linalg {

// With a second input, the outputs hold another routine's factors. They stay, unless that input
// marks their matrix or a pivot is doubtful.
template <class Config>
struct BlockLu {
  using T = typename Config::T;
  using Arguments = LaunchArguments<Config>;
  static constexpr int width = Config::width;
  using Panel = block::Panel<T, width>;

  struct Shared {
    BlockMaximum magnitudes, rows;
    int exchanges[width];
    int sources[2][width];  // of the panel's top rows, and of those that they were swapped with
  };

  // Beyond this a second pass, by one block, would take far longer than the first.
  static constexpr int most_checked_pivots = 1024;

  static INLINE void run(const Arguments& arguments, Shared& shared, char* dynamic_shared,
                         Index matrix) {
    const int m = arguments.rows, n = arguments.columns, steps = min(m, n);
    const block::Workspace<T, Config::resident> work(
        output_matrix<T>(arguments.outputs[0], matrix, m, n), m, n, dynamic_shared);
    const auto input = [&] { return input_matrix<typename Config::A>(arguments, 0, matrix); };
    int* pivots = static_cast<int*>(arguments.outputs[1]) + matrix * steps;
    bool factors = true;
    if constexpr (Config::inputs == 2) {
      factors = input_matrix<typename Config::B>(arguments, 1, matrix)(0, 0) != 0;
    }
    if (factors) {
      const bool finite = block::copy_finite(m, n, input(), work.matrix);
      block::write_info(arguments.info, matrix, finite ? 0 : n + 1);
      if (!finite) {
        work.finish(true);
        for (int k = block::thread(); k < steps; k += Block::threads()) pivots[k] = k + 1;
        return;
      }
      factor_by_panels(work, pivots, shared);
    }
    forget_memory();  // Or the input's address would hold registers throughout.
    const auto a = input();
    const auto lu = factors ? work.matrix : work.output;
    if (steps <= most_checked_pivots && block::has_doubtful_pivot(a, lu, pivots, steps)) {
      block::factor_with_rounded_products(m, n, a, lu, pivots, shared.magnitudes, shared.rows);
    }
    if (factors) work.finish(false);
  }

  // Collective. Ends with a barrier.
  template <class Workspace>
  static INLINE void factor_by_panels(const Workspace& work, int* pivots, Shared& shared) {
    const int m = work.rows, n = work.columns, steps = min(m, n);
    const auto lu = work.matrix;
    Panel panel(work.rest);
    for (int k = 0; k < steps; k += width) {
      const auto corner = lu.from(k, k);
      panel.load(m - k, steps - k, corner);
      block::sync();
      factor(panel, shared);
      if (block::thread() < panel.width)
        pivots[k + block::thread()] = k + shared.exchanges[block::thread()] + 1;
      trace_exchanges(panel, shared);
      block::sync();
      panel.for_entries([&](int i, int j, T value) { corner(i, j) = value; });
#pragma unroll 1
      for (int j = block::thread(); j < n - panel.width; j += Block::threads()) {
        forget_memory();
        exchange_rows(shared, panel.width, lu.from(k, j < k ? j : j + panel.width));
      }
      block::sync();
      block::eliminate<Sweep::unit, Config::span>(panel, static_cast<Divisor<T>*>(nullptr),
                                                  corner.from(0, panel.width), n - k - panel.width);
      block::sync();
    }
  }

  // The largest entry that a thread has seen in the next column. The first row wins a tie.
  struct Candidate {
    int magnitude = -1, row = 0;

    INLINE void consider(T value, int i) {
      const int bits = pivot_rank(value);
      if (bits > magnitude) *this = {bits, i};
    }

    // Collective in the warp.
    INLINE Candidate best() const {
      const int greatest = warp::maximum<32>(magnitude);
      return {greatest, -warp::maximum<32>(magnitude == greatest ? -row : -0x7fffffff)};
    }
  };

  // Unblocked LU, with each thread on rows of its own. A barrier must come before they are read.
  static INLINE void factor(const Panel& panel, Shared& shared) {
    Candidate candidate;
    for (int i = block::thread(); i < panel.rows; i += Block::threads())
      candidate.consider(panel(i, 0), i);
#pragma unroll
    for (int k = 0; k < width; ++k) {
      if (k >= panel.width) break;
      swap_into_place(panel, shared, k, candidate);
      T u[width];
      panel.read_row(k, u);
      const Divisor<T> divisor = Divisor<T>::of(u[k]);
      candidate = {};
#pragma unroll 1
      for (int i = k + 1 + block::thread(); i < panel.rows; i += Block::threads()) {
        T row[width];
        panel.read_row(i, row);
        row[k] = choose(is_zero(u[k]), T{}, divisor.multiplier(row[k], u[k]));
#pragma unroll
        for (int j = 0; j < width; ++j) {
          if (j > k) row[j] = subtract_product(row[j], row[k], u[j]);
        }
        panel.write_row(i, row, k);
        candidate.consider(row[min(k + 1, width - 1)], i);
      }
    }
  }

  static INLINE void swap_into_place(const Panel& panel, Shared& shared, int k, Candidate own) {
    const Candidate of_warp = own.best();
    if (warp::lane() == 0) {
      shared.magnitudes.posted[Block::warp_index()] = of_warp.magnitude;
      shared.rows.posted[Block::warp_index()] = of_warp.row;
    }
    block::sync();
    if (Block::warp_index() == 0) {
      const int chosen = Candidate{shared.magnitudes.of_warp(), shared.rows.of_warp()}.best().row;
      if (const int j = warp::lane(); j < width) {
        const T displaced = panel(k, j);
        panel(k, j) = panel(chosen, j);
        panel(chosen, j) = displaced;
        if (j == 0) shared.exchanges[k] = chosen;
      }
    }
    block::sync();
  }

  // Turns the exchanges into one permutation, whose loads need not wait for each other.
  static INLINE void trace_exchanges(const Panel& panel, Shared& shared) {
    const auto exchange = [&](int k) { return shared.exchanges[k]; };
    for (int task = block::thread(); task < 2 * width; task += Block::threads()) {
      const int side = task / width, k = task % width;
      if (k >= panel.width) continue;
      shared.sources[side][k] = origin_of(side == 0 ? k : exchange(k), panel.width, exchange);
    }
  }

  static INLINE void exchange_rows(const Shared& shared, int count, OutputMatrix<T> column) {
    T top[width] = {}, displaced[width] = {};
#pragma unroll
    for (int k = 0; k < width; ++k) {
      if (k >= count) continue;
      top[k] = column(shared.sources[0][k], 0);
      displaced[k] = column(shared.sources[1][k], 0);
    }
#pragma unroll
    for (int k = 0; k < width; ++k) {
      if (k >= count) continue;
      column(k, 0) = top[k];
      column(shared.exchanges[k], 0) = displaced[k];
    }
  }
};

}  // namespace xla_linalg
