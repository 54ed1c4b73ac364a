// The reflectors and the R of in_memory/pivoted_qr.hpp, for a matrix in global memory.
//
// No column moves. Each block keeps their order, and finds each pivot and reflector for itself.
// Then a warp reflects a column and sums its squares, so a step needs one barrier among the blocks.
#pragma once

#include "../householder.hpp"
#include "../in_memory/pivoting.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// `columns` has a row for each column of A. Steps take the two rows of `squares` in turn, and the
// counter must be zero.
template <class Config>
struct PivotedQr : Kernel<Config, PivotedQr<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Warp = Block::Warp;
  using Shared = BlockMaximum;
  enum Operand {
    of_a,
    of_columns,
    of_squares,
    of_counter,
    of_v,
    of_taus,
    of_r,
    of_order,
    of_severity
  };
  static constexpr bool cooperates = true;

  static INLINE void compute(Task<Config> task, Shared& maximum) {
    const auto columns = task.operand(of_columns), v = task.operand(of_v), r = task.operand(of_r);
    const auto squares = task.template operand<Real>(of_squares);
    const int m = columns.columns, n = columns.rows, steps = min(m, n),
              parts = task.arguments.parts;
    T* const vector = take<T>(task.workspace, m);
    int* const order = take<int>(task.workspace, n);
    int barriers = 0;
    const auto wait = [&] {
      task.wait_for_parts(task.template operand<int>(of_counter).entries, ++barriers);
    };
    const auto each_place = [&](int first, auto visit) {
      const int warps = parts * block::warps();
#pragma unroll 1
      for (int p = first + task.part * block::warps() + Block::warp_index(); p < n; p += warps)
        visit(p);
    };
    const auto down = [&](int first, auto load, auto store) {
      stream<false, 32 / sizeof(T)>(first + warp::lane(), m, 32, load, store);
    };

    const auto a = task.input(of_a);
    Block::each(0, n, [&](int j) { order[j] = j; });
    each_place(0, [&](int j) {
      int bits = 0;
      Warp::each(0, m, [&](int i) { bits = max(bits, exponent_bits(columns(j, i) = a(i, j))); });
      bits = Warp::maximum(bits);
      if (warp::lane() == 0) set_high_bits(squares(1, j), bits);
    });
    wait();
    int bits = 0;
    Block::each(0, n, [&](int j) { bits = max(bits, high_bits(squares(1, j))); });
    const auto normalization = Normalization<T>::for_exponent(block_maximum(bits, maximum));
    const Real scaling =
        min(normalization.factor, working_scale<Real>() * Real(0x1p30)) * working_scale<Real>();
    each_place(0, [&](int j) {
      Real sum = 0;
      Warp::each(0, m, [&](int i) { sum += squared_modulus(scale(columns(j, i), scaling)); });
      sum = Warp::sum(sum);
      if (warp::lane() == 0) squares(0, j) = sum;
    });

#pragma unroll 1
    for (int k = 0; k < steps; ++k) {
      wait();
      const auto longest =
          Largest<Real>::template of<Block>(k, n, [&](int p) { return squares(k % 2, order[p]); });
      const int place = normalization.finite ? longest.index : k, pivot = order[place];
      Block::each(k, m, [&](int i) { vector[i] = columns(pivot, i); });
      Block::sync();
      const auto reflector = Householder<T, Block>::make({vector + k, m - k, 1, 1, 1});
      if (Block::rank() == 0)
        vector[k] = from_real<T>(1), order[place] = order[k], order[k] = pivot;
      Block::sync();
#pragma unroll 1
      for (int i = task.part + Block::rank() * parts; i < m; i += Block::threads() * parts) {
        v(i, k) = i < k ? T{} : vector[i];
      }
      if (task.part == 0 && Block::rank() == 0) {
        task.operand(of_taus)(0, k) = reflector.tau, r(k, k) = from_real<T>(reflector.beta);
      }
      each_place(k + 1, [&](int p) {
        T* const column = &columns(order[p], 0);
        const auto entry = [&](int i) { return column[i]; };
        T along{};
        down(k, entry, [&](int i, T x) { along = add_product(along, conjugate(vector[i]), x); });
        along = multiply(conjugate(reflector.tau), Warp::sum(along));
        Real sum = 0;
        down(k, entry, [&](int i, T x) {
          column[i] = x = subtract_product(x, vector[i], along);
          if (i > k) sum += squared_modulus(scale(x, scaling));
        });
        sum = Warp::sum(sum);
        if (warp::lane() == 0) squares(1 - k % 2, order[p]) = sum;
      });
    }
    wait();

    each_place(0, [&](int p) {
      Warp::each(0, steps, [&](int i) {
        if (i != p) r(i, p) = i < p ? columns(order[p], i) : T{};
      });
      if (warp::lane() == 0) task.template operand<int>(of_order)(0, p) = order[p];
    });
    if (task.part == 0 && Block::rank() == 0) {
      task.template operand<int>(of_severity)(0, 0) = normalization.code(true, n);
    }
  }
};

}  // namespace xla_linalg::grid
