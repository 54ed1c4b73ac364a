// solve with any number of right-hand sides, a lane to a column.
#pragma once

#include "../substitution.hpp"
#include "../tile.hpp"

namespace xla_linalg {

// Several warps may share the columns of the same matrices. Each factors them for itself.
template <class Config>
struct SolveColumns {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<T, 2, 1, Config::batch_rank>;
  static constexpr int n = Config::n;

  struct Shared {
    Tile<T, n, n, Share> tile;
    PivotTable<T, n, Team> table;
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, Index warp_index) {
    const Index shares = (arguments.count + Share::capacity - 1) / Share::capacity;
    const Index begin = warp_index / shares * arguments.columns_per_warp;
    const Index limit = begin + arguments.columns_per_warp;
    const Index end = limit < arguments.columns ? limit : arguments.columns;
    const Share share(warp_index % shares, arguments.count);
    shared.tile.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();

    Lu<T, n, Team> lu;
    lu.load(shared.tile, Share::slot(0));
    lu.factor();
    if (begin == 0) share.write_info(arguments.info, 0, lu.info);
    const Factors factors(lu, shared.tile, Share::slot(0), shared.table);
    if (!share.has(0)) return;

    const auto b = input_matrix<typename Config::B>(arguments, 1, share.matrix(0));
    T* solution = static_cast<T*>(arguments.outputs[0]) + share.matrix(0) * n * arguments.columns;
#pragma unroll 1
    for (Index column = begin + Team::rank(); column < end; column += Team::size) {
      T x[1][n];
#pragma unroll
      for (int i = 0; i < n; ++i) x[0][i] = b(factors.origin(i), column);
      // Substitution spreads a NaN in the first row to every entry of the column.
      x[0][0] = choose(lu.info == 0, x[0][0], not_a_number<T>());
      factors.solve(x);
#pragma unroll
      for (int i = 0; i < n; ++i) solution[i * arguments.columns + column] = x[0][i];
    }
  }
};

}  // namespace xla_linalg
