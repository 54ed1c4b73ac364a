// The launch wrapper of the thread and warp tier, which loads, stores and reports for an entry.
#pragma once

#include "shared_tile.hpp"

namespace xla_linalg {

template <class Config, int Input>
INLINE auto access_of() {
  if constexpr (Input == 0) return typename Config::A{};
  if constexpr (Input == 1) return typename Config::B{};
  if constexpr (Input == 2) return typename Config::C{};
  if constexpr (Input == 3) return typename Config::D{};
}

// One matrix for each group of a warp, of `Config::lanes` lanes.
//
// The last warp may have too few. Its idle groups compute on whatever shared memory holds, since
// collective calls need every lane, and must touch no global memory.
template <class Config, class Launch = LaunchArguments<Config>>
struct WarpTask {
  using Lanes = Group<Config::lanes>;

  const Launch& arguments;
  Index first;  // of the warp's consecutive matrices
  int count, round;
  Index first_column, end_column;  // of the right-hand sides, if several warps share them

  INLINE int slot() const { return round * Lanes::per_warp + Lanes::index(); }
  INLINE bool active() const { return slot() < count; }
  INLINE Index matrix() const { return first + slot(); }

  // This group's fragment of a tile.
  template <class Tile>
  INLINE auto operator[](Tile& tile) const {
    return tile[slot()];
  }

  // Collective in the warp. Fills the tiles from the inputs, in their order.
  template <int Input = 0, class Tile, class... Tiles>
  INLINE void load(Tile& tile, Tiles&... others) const {
    start_load<Input>(tile);
    if constexpr (sizeof...(others) > 0) {
      load<Input + 1>(others...);
    } else if (round == 0) {
      warp::finish_copies();
    }
  }

  // The tile is complete after the next `load`. An input that this launch lacks is passed over.
  template <int Input, class Tile>
  INLINE void start_load(Tile& tile) const {
    if constexpr (Input < Config::inputs) {
      using Access = decltype(access_of<Config, Input>());
      if (round == 0) tile.template start_load<Access>(arguments, Input, first, count);
    }
  }

  // An active group's matrix of an input, to read from global memory.
  template <int Input>
  INLINE auto input() const {
    return input_matrix<decltype(access_of<Config, Input>())>(arguments, Input, matrix());
  }

  // Collective in the warp. Copies what the groups have written in a tile to an output.
  template <class Tile>
  INLINE void store(int output, Tile& tile) const {
    warp::sync();
    tile.store(arguments.outputs[output], first, count, round);
  }

  // The same for a fragment in registers, or NaN if it failed. With one round, the tile may lie
  // over others that are no longer needed.
  template <class Tile, class Matrix>
  INLINE void store(int output, Tile& tile, const Matrix& x, bool failed = false) const {
    warp::sync();
    copy(x, (*this)[tile]);
    if (failed) (*this)[tile].set_nan();
    store(output, tile);
  }

  // For an output that has one number for each matrix.
  template <class Value>
  INLINE void store_scalar(int output, Value value) const {
    write(arguments.outputs[output], value);
  }

  template <class Value>
  INLINE void store_scalar(int output, Value value, bool failed) const {
    store_scalar(output, choose(failed, not_a_number<Value>(), value));
  }

  // Takes a failure code of core/errors.py, or 0.
  INLINE void report(int code) const {
    if (arguments.info != nullptr && first_column == 0) write(arguments.info, code);
  }

  // Shares this warp's right-hand sides among the lanes of an active group.
  template <class Visit>
  INLINE void each_column(Visit visit) const {
#pragma unroll 1
    for (Index j = first_column + Lanes::rank(); j < end_column; j += Lanes::size) visit(j);
  }

 private:
  template <class Value>
  INLINE void write(void* output, Value value) const {
    if (active() && Lanes::rank() == 0) static_cast<Value*>(output)[matrix()] = value;
  }
};

// What the warps of a launch divide among them.
enum class Tasks { matrices, matrices_and_columns };

// An entry derives from this, and has a type `Shared` for its tiles and a function
// `compute(const WarpTask<Config>&, Shared&)`.
template <class Config, class Entry, Tasks Kind = Tasks::matrices,
          class Launch = LaunchArguments<Config>>
struct WarpKernel {
  using Arguments = Launch;

  template <class Shared>
  static INLINE void run(const Arguments& arguments, Shared& shared, Index index) {
    constexpr int most = Group<Config::lanes>::per_warp * rounds_of<Config>;
    constexpr bool by_columns = Kind == Tasks::matrices_and_columns;
    const ColumnRange range(arguments, index, most);
    const Index first = (by_columns ? range.batch_index : index) * most,
                left = arguments.count - first;
    const int count = left < most ? left : most;
#pragma unroll
    for (int round = 0; round < rounds_of<Config>; ++round) {
      Entry::compute({arguments, first, count, round, by_columns ? range.begin : 0, range.end},
                     shared);
    }
  }
};

}  // namespace xla_linalg
