// The triangular, LU and Cholesky solves with any number of right-hand sides, a lane to a column.
#pragma once

#include "../../thread_warp/factors.hpp"
#include "../../thread_warp/given_factors.hpp"

namespace xla_linalg {

template <class Config>
struct SubstituteColumns {
  using Share = WarpShare<Config::lanes, 1>;
  using Given = GivenFactors<Config, Share>;
  using Arguments = LaunchArguments<Config>;

  struct Shared {
    typename Given::Tiles tiles;
    PivotTable<typename Config::T, Config::n, typename Share::Team> table;
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, Index warp_index) {
    const SideRun run(arguments, warp_index, Share::capacity);
    const Share share(run.share, arguments.count);
    shared.tiles.start_load(arguments, share);
    warp::finish_copies();
    const Given given(shared.tiles, Share::slot(0));
    if (run.begin == 0) share.write_info(arguments.info, 0, given.info);
    const Factors factors(given, shared.tiles.matrices, Share::slot(0), shared.table);
    if (!share.has(0)) return;
    factors.template solve_columns<typename Given::Steps, Given::permutes_solution>(
        arguments, share.matrix(0), run);
  }
};

}  // namespace xla_linalg
