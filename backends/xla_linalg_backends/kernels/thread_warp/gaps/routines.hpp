// The routines that judge the gaps between values. They share their entries, since each takes its
// sizes at run time and works in global memory.
#pragma once

#include "defects.hpp"
#include "weights.hpp"
#include "sum_quotients.hpp"
#include "value_scales.hpp"

namespace xla_linalg {

// In the order of `_GAPS` in cuda/specs/utility.py.
enum class GapRoutine { gap_weights, normal_scales, general_scales, sum_quotients, defect_check };

// Returns whether the matrix fails.
template <class Config, class Team>
INLINE bool run_gap_routine(const LaunchArguments<Config>& arguments, Team& team, Index matrix,
                            bool idle) {
  constexpr auto routine = static_cast<GapRoutine>(Config::routine);
  bool failed = false;
  if constexpr (routine == GapRoutine::gap_weights) {
    failed = weigh_gaps(arguments, team, matrix, idle);
  } else if constexpr (routine == GapRoutine::normal_scales) {
    scale_normal_values(arguments, team, matrix, idle);
  } else if constexpr (routine == GapRoutine::general_scales) {
    scale_general_values(arguments, team, matrix, idle);
  } else if constexpr (routine == GapRoutine::sum_quotients) {
    failed = divide_by_sums(arguments, team, matrix, idle);
  } else {
    failed = check_for_defect(arguments, team, matrix, idle);
  }
  return failed;
}

}  // namespace xla_linalg
