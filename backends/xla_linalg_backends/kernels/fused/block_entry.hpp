// Runs a kernel of the block tier within a generated program, as a launch whose batch is the warp's
// problems and whose operands lie in shared memory. With 32 lanes, the block must be a single warp.
#pragma once

#include "program.hpp"

namespace xla_linalg {

// What such a launch would pass, beside its operands.
struct BlockEntrySizes {
  int rows, columns, nrhs;
  bool complete;
  double tolerance;
};

// `Bytes` is the entry's dynamic shared memory.
template <template <class> class Entry, class Config, class Lanes, int Bytes>
struct BlockEntryWorkspace {
  alignas(16) char dynamic[Bytes];
  typename Entry<Config>::Shared shared;
  int info[Lanes::per_warp];
};

// This group's matrix, which lies in C order.
struct BlockEntryInput {
  const void* entries;
  int columns;
};

// An entry takes a batch of results to be contiguous, and a tile is padded. So each group is given
// its own start of the batch.
template <class T, int Size, class Lanes>
INLINE void* as_batch(SharedFragment<T, 1, Size, Lanes> own) {
  return reinterpret_cast<T*>(own.chunks) - Lanes::index() * Size;
}

// Collective in the warp, and between barriers. Returns the failure code. The groups from `count`
// on are idle, and get no results.
template <template <class> class Entry, class Config, class Lanes, int Bytes>
INLINE int run_block_entry(BlockEntryWorkspace<Entry, Config, Lanes, Bytes>& workspace, int count,
                           BlockEntrySizes sizes, const BlockEntryInput (&inputs)[Config::inputs],
                           void* const (&outputs)[Config::outputs]) {
  SpectralArguments<Config> launch{};
#pragma unroll
  for (int k = 0; k < Config::inputs; ++k)
    launch.inputs[k] = inputs[k].entries, launch.strides[k] = {{0}, inputs[k].columns, 1};
#pragma unroll
  for (int k = 0; k < Config::outputs; ++k) launch.outputs[k] = outputs[k];
  launch.info = workspace.info, launch.tasks = 1, launch.count = count;
  launch.rows = sizes.rows, launch.columns = sizes.columns, launch.nrhs = sizes.nrhs;
  launch.shared_per_matrix = Bytes / Lanes::per_warp;
  launch.complete = sizes.complete, launch.tolerance = sizes.tolerance;
  Entry<Config>::run(launch, workspace.shared, workspace.dynamic, 0);
  warp::sync();
  return workspace.info[min(Lanes::index(), count - 1)];
}

}  // namespace xla_linalg
