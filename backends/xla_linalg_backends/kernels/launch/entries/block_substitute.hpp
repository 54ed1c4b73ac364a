// The triangular, LU and Cholesky solves of any size, a block to a range of right-hand sides.
#pragma once

#include "../../block/triangular_solve.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

// The inputs are the factors, the right-hand sides, and the pivots if `Config::pivoted`. With
// `Config::inverts` the right-hand sides are the identity, and no input. `Config::permutes_last`
// then applies P to the columns of the solution, so that the forward sweep can skip zeros.
template <class Config>
struct BlockSubstitute : BlockKernel<Config, BlockSubstitute<Config>, Tasks::matrices_and_columns> {
  using T = typename Config::T;
  static constexpr bool permutes_solution = Config::pivoted && Config::forward_adjoint;
  static constexpr bool permutes_rhs =
      Config::pivoted && !permutes_solution && !Config::permutes_last;

  struct Shared {
    block::TriangularSolve<T, Config::width, Config::span> solver;
    BlockMaximum severity;
  };

  static INLINE int compute(BlockTask<Config> task, Shared& shared) {
    const int n = task.arguments.columns;
    NarrowView<T> output = task.output(0, n, task.arguments.nrhs).from(0, task.first_column);
    output.columns = task.nrhs;
    const NarrowView<T> solution = task.working_copy(output);
    FailureCheck failure(n);
    // Row i of P A is row `origins[i]` of A, and `positions` is the inverse.
    int *origins = task.template allocate<int>(Config::pivoted * 2 * n), *positions = origins + n;
    if constexpr (Config::pivoted) {
      const auto pivots = task.template input<Config::inputs - 1>();
      int* exchanges = positions;
      Block::each(0, n, [&](int k) { exchanges[k] = failure.require_exchange(pivots(0, k), k); });
      Block::sync();
      Block::each(
          0, n, [&](int i) { origins[i] = origin_of(i, n, [&](int k) { return exchanges[k]; }); });
      Block::sync();
      Block::each(0, n, [&](int i) { positions[origins[i]] = i; });
    }
    const block::Unknowns<T, permutes_solution> x{solution, origins};
    const auto rhs = [&](int i, int j) {
      const Index row = permutes_rhs ? origins[i] : i, column = task.first_column + j;
      if constexpr (Config::inverts) {
        return choose(int(row) == int(column), T{1}, T{});
      } else {
        return task.template input<1>()(row, column);
      }
    };
    Block::transfer(n, task.nrhs, rhs, [&](int i, int j, T value) { x(i, j) = value; });

    const auto factors = task.template input<0>();
    if constexpr (Config::forward != Sweep::none) {
      const auto a = factors.transposed_if(Config::forward_adjoint);
      const auto l = [&](int i, int j) { return conjugate_if(Config::forward_adjoint, a(i, j)); };
      shared.solver.template solve<Config::forward, Config::permutes_last>(l, x, failure,
                                                                           task.workspace);
    }
    if constexpr (Config::backward != Sweep::none) {
      // Taking rows and columns from the last to the first makes the upper triangle a lower one.
      auto a = factors.transposed_if(Config::backward_adjoint);
      a = {a.data + (n - 1) * (a.row_stride + a.column_stride), -a.row_stride, -a.column_stride};
      const auto l = [&](int i, int j) { return conjugate_if(Config::backward_adjoint, a(i, j)); };
      shared.solver.template solve<Config::backward, false>(l, x.reversed(), failure,
                                                            task.workspace);
    }
    const int info = failure.code(shared.severity.of(failure.severity));
    task.write_back(output, info != 0, [&](int i, int j) {
      return solution(i, Config::permutes_last ? positions[j] : j);
    });
    return info;
  }
};

}  // namespace xla_linalg
