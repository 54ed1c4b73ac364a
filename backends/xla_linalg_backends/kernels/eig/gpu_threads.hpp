// The members of a team on a GPU.
#pragma once

#include "../block/threads.hpp"
#include "threads.hpp"

namespace xla_linalg::eig {

// For a block that is a single warp.
template <int Lanes>
struct PartOfWarp {
  using Readers = Group<Lanes>;
  static constexpr int per_block = Readers::per_warp;

  static INLINE int index() { return Readers::index(); }
  static INLINE int rank() { return Readers::rank(); }
  static INLINE int size() { return Lanes; }
  static INLINE void sync() { Readers::sync(); }

  // Single threads never wait for each other, so each may go its own way.
  static INLINE bool anywhere(bool condition) {
    return Lanes == 1 ? condition : warp::ballot(condition) != 0;
  }
};

struct WholeBlock {
  using Readers = Group<32>;
  static constexpr int per_block = 1;

  static INLINE int index() { return 0; }
  static INLINE int rank() { return block::thread(); }
  static INLINE int size() { return block::size(); }
  static INLINE void sync() { block::sync(); }

  // All threads work their conditions out from the same numbers.
  static INLINE bool anywhere(bool condition) { return condition; }
};

template <int Lanes>
struct GpuTeam : TeamOf<PartOfWarp<Lanes>> {};

template <>
struct GpuTeam<32> : TeamOf<WholeBlock> {};

}  // namespace xla_linalg::eig
