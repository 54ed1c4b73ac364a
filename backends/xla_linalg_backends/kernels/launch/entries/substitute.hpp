// The triangular, LU and Cholesky solves with factors that the caller supplies in input 0. With
// `Config::pivoted`, input 2 holds the row exchanges.
#pragma once

#include "../../thread_warp/factors.hpp"
#include "../warp_kernel.hpp"

namespace xla_linalg {

template <class Config>
struct FactorTiles {
  SquareTile<Config> a;
  PivotTable<typename Config::T, Config::n, Group<Config::lanes>> table;
};

// Solves for the task's columns of input 1, a lane to a column, straight from global memory. P
// applies to the right-hand side, or else to the solution.
template <class Sweeps, bool PermutesSolution, class Config, class Factored>
INLINE void solve_each_column(const WarpTask<Config>& task, FactorTiles<Config>& shared,
                              const Factored& factored) {
  using T = typename Config::T;
  task.report(factored.info);
  const auto factors = readable_by_all(factored, task[shared.a], shared.table);
  if (!task.active()) return;
  const auto b = task.template input<1>();
  const Index nrhs = task.arguments.nrhs;
  T* solution = static_cast<T*>(task.arguments.outputs[0]) + task.matrix() * Config::n * nrhs;
  task.each_column([&](Index j) {
    ColumnFragment<T, Config::n, 1, Thread> x;
    x.fill([&](int i, int) { return b(PermutesSolution ? i : factors.origin(i), j); });
    solve_by_columns<Sweeps>(factors, x);
    x.each([&](int i, int, T y) {
      solution[(PermutesSolution ? factors.origin(i) : i) * nrhs + j] = y;
    });
  });
}

template <class Config>
struct GivenSystem
    : Sweeps<Config::forward, Config::backward, Config::forward_adjoint, Config::backward_adjoint> {
  static constexpr bool permutes_solution = Config::pivoted && Config::forward_adjoint;
  using Exchanges = SharedTile<Config, 1, Config::pivoted ? Config::n : 1, int>;

  static INLINE auto factors(const WarpTask<Config>& task, SquareTile<Config>& a,
                             Exchanges& exchanges) {
    auto factors = triangular_factors<GivenSystem>(task[a]);
    if constexpr (Config::pivoted) factors.set_permutation(task[exchanges]);
    return factors;
  }
};

// One right-hand side.
template <class Config>
struct SubstituteVector : WarpKernel<Config, SubstituteVector<Config>> {
  using System = GivenSystem<Config>;

  struct Shared {
    SquareTile<Config> a;
    typename System::Exchanges exchanges;
    SharedTile<Config, Config::n, 1> b;
  };

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.load(shared.a, shared.b, shared.exchanges);
    const auto factors = System::factors(task, shared.a, shared.exchanges);
    task.report(factors.info);
    const int* read = System::permutes_solution ? factors.positions : factors.origins;
    const int* written = System::permutes_solution ? factors.origins : factors.positions;
    const auto b = task[shared.b];
    decltype(to_rows(b)) x;
    x.slots_from(0, [&](int r) { b.read_row(read[r], x.at[r]); });
    scatter_rows(solve_by_rows<System>(factors, x), written, b);
    task.store(0, shared.b);
  }
};

// Any number of them.
template <class Config>
struct SubstituteColumns
    : WarpKernel<Config, SubstituteColumns<Config>, Tasks::matrices_and_columns> {
  using System = GivenSystem<Config>;

  struct Shared : FactorTiles<Config> {
    typename System::Exchanges exchanges;
  };

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.template start_load<2>(shared.exchanges);
    task.load(shared.a);
    solve_each_column<System, System::permutes_solution>(
        task, shared, System::factors(task, shared.a, shared.exchanges));
  }
};

}  // namespace xla_linalg
