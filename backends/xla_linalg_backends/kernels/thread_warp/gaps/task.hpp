// The threads that compare one matrix's values, with sizes known at run time, in global memory.
#pragma once

#include "../../launch/warp_kernel.hpp"

namespace xla_linalg {

// Part of a warp, or a block. Every thread must call a routine that takes this. The last warp may
// have groups that are not `active`, whose loops are empty so that they write nothing.
template <class Config>
struct GapTask {
  using Threads = Group<Config::lanes>;
  using Real = RealOf<typename Config::T>;

  const LaunchArguments<Config>& arguments;
  Index matrix;
  bool active;
  Real* of_warps;  // shared memory, for a block

  template <int Input>
  INLINE auto input() const {
    return input_matrix<decltype(access_of<Config, Input>())>(arguments, Input, matrix);
  }

  template <class Visit>
  INLINE void each(int count, Visit visit) const {
    Threads::each(0, active ? count : 0, visit);
  }

  template <class Visit>
  INLINE void each(int rows, int n, Visit visit) const {
    each(rows * n, [&](int at) { visit(at / n, at % n); });
  }

  template <class Combine>
  INLINE Real reduce(Real value, Combine combine) const {
    value = Threads::Warp::reduce(value, combine);
    if constexpr (Threads::is_block) {
      if (warp::lane() == 0) of_warps[Block::warp_index()] = value;
      Block::sync();
      value = of_warps[0];
      for (int i = 1; i < block::warps(); ++i) value = combine(value, of_warps[i]);
      Block::sync();
    }
    return value;
  }
};

}  // namespace xla_linalg
