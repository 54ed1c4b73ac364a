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

// One result of each of the warp's problems, in C order.
template <class T, int Size, class Lanes>
struct Dense {
  T at[Lanes::per_warp][Size];
};

template <class Tile>
INLINE Strides<1> strides_of(const Tile&) {
  using Matrix = typename Tile::Matrix;
  return {{Matrix::matrix_pitch * Matrix::width}, Matrix::row_pitch * Matrix::width, 1};
}

// Collective in the warp, and between barriers. Returns the failure code. The groups from `count`
// on are idle, and get no results.
template <template <class> class Entry, class Config, class Lanes, int Bytes, int Outputs,
          class... Tiles>
INLINE int run_block_entry(BlockEntryWorkspace<Entry, Config, Lanes, Bytes>& workspace, int count,
                           BlockEntrySizes sizes, void* const (&outputs)[Outputs],
                           const Tiles&... inputs) {
  SpectralArguments<Config> launch{};
  int input = 0;
  ((launch.inputs[input] = inputs.chunks, launch.strides[input++] = strides_of(inputs)), ...);
#pragma unroll
  for (int k = 0; k < Outputs; ++k) launch.outputs[k] = outputs[k];
  launch.info = workspace.info, launch.tasks = 1, launch.count = count;
  launch.rows = sizes.rows, launch.columns = sizes.columns, launch.nrhs = sizes.nrhs;
  launch.shared_per_matrix = Bytes / Lanes::per_warp;
  launch.complete = sizes.complete, launch.tolerance = sizes.tolerance;
  Entry<Config>::run(launch, workspace.shared, workspace.dynamic, 0);
  warp::sync();
  return workspace.info[min(Lanes::index(), count - 1)];
}

}  // namespace xla_linalg
