// The routines that judge gaps, with a block to each matrix.
#pragma once

#include "../../block/copy.hpp"
#include "../../thread_warp/gaps/routines.hpp"

namespace xla_linalg {

template <class Config>
struct BlockGapWeights {
  using Real = RealOf<typename Config::T>;
  using Arguments = LaunchArguments<Config>;

  // It is also the team.
  struct Shared {
    Real posted[block::most_warps];

    static INLINE int rank() { return block::thread(); }
    static INLINE int size() { return Block::threads(); }
    static INLINE void sync() { block::sync(); }
    static INLINE bool any(bool vote) { return block::any(vote); }

    template <class Combine>
    INLINE Real reduce(Real value, Combine combine) {
      value = Group<32>::reduce(value, combine);
      if (warp::lane() == 0) posted[Block::warp_index()] = value;
      block::sync();
      value = posted[0];
      for (int i = 1; i < block::warps(); ++i) value = combine(value, posted[i]);
      block::sync();
      return value;
    }
  };

  static INLINE void run(const Arguments& arguments, Shared& team, char*, Index matrix) {
    block::write_info(arguments.info, matrix, run_gap_routine(arguments, team, matrix, false));
  }
};

}  // namespace xla_linalg
