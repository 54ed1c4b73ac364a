// solve with any number of right-hand sides, a lane to a column.
#pragma once

#include "../../thread_warp/factors.hpp"
#include "../../thread_warp/lu.hpp"
#include "../tile.hpp"

namespace xla_linalg {

template <class Config>
struct SolveColumns {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;

  struct Shared {
    Tile<T, n, n, Share> tile;
    PivotTable<T, n, Team> table;
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, Index warp_index) {
    const SideRun run(arguments, warp_index, Share::capacity);
    const Share share(run.share, arguments.count);
    shared.tile.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    Lu<T, n, Team> lu;
    lu.factor(shared.tile, Share::slot(0));
    if (run.begin == 0) share.write_info(arguments.info, 0, lu.info);
    const Factors factors(lu, shared.tile, Share::slot(0), shared.table);
    if (share.has(0))
      factors.template solve_columns<LuSweeps, false>(arguments, share.matrix(0), run);
  }
};

}  // namespace xla_linalg
