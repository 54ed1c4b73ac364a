// The routines that judge gaps, with a part of a warp to each matrix.
#pragma once

#include "../../thread_warp/gaps/routines.hpp"

namespace xla_linalg {

template <class Config>
struct GapWeights {
  using Share = WarpShare<Config::lanes, 1>;
  using Arguments = LaunchArguments<Config>;
  struct Shared {};

  struct Team : Share::Team {
    static INLINE int size() { return Config::lanes; }
    // Of the whole warp, since its groups must make the same collective calls.
    static INLINE bool any(bool vote) { return warp::ballot(vote) != 0; }
  };

  static INLINE void run(const Arguments& arguments, Shared&, Index warp_index) {
    const Share share(warp_index, arguments.count);
    const bool idle = !share.has(0);
    Team team;
    share.write_info(arguments.info, 0,
                     run_gap_routine(arguments, team, idle ? 0 : share.matrix(0), idle));
  }
};

}  // namespace xla_linalg
