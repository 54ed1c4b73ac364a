// The routines that derivatives use on the gaps between values, by part of a warp or by a block.
#pragma once

#include "../../thread_warp/gaps/defects.hpp"
#include "../../thread_warp/gaps/sum_quotients.hpp"
#include "../../thread_warp/gaps/value_scales.hpp"

namespace xla_linalg {

struct GapRoutine {
  enum { gap_weights, normal_scales, general_scales, sum_quotients, defect_check };
};

template <class Config>
struct GapWeights {
  using Arguments = LaunchArguments<Config>;
  using Threads = Group<Config::lanes>;
  using Shared = RealOf<typename Config::T>[block::most_warps];

  static INLINE void run(const Arguments& arguments, Shared& shared, Index index) {
    const Index matrix = index * Threads::per_warp + Threads::index();
    const bool active = matrix < arguments.count;
    const GapTask<Config> task{arguments, active ? matrix : 0, active, shared};
    bool failed = false;
    if constexpr (Config::routine == GapRoutine::gap_weights) failed = weigh_gaps(task);
    if constexpr (Config::routine == GapRoutine::normal_scales) scale_normal_values(task);
    if constexpr (Config::routine == GapRoutine::general_scales) scale_general_values(task);
    if constexpr (Config::routine == GapRoutine::sum_quotients) failed = divide_by_sums(task);
    if constexpr (Config::routine == GapRoutine::defect_check) failed = check_for_defect(task);
    if (arguments.info && active && Threads::rank() == 0) arguments.info[matrix] = failed;
  }

  static INLINE void run(const Arguments& arguments, Shared& shared, char*, Index index) {
    run(arguments, shared, index);
  }
};

}  // namespace xla_linalg
