// The launch wrapper of the block tier, which loads, stores and reports for an entry.
#pragma once

#include "../block/register_window.hpp"
#include "warp_kernel.hpp"

namespace xla_linalg {

// Takes so many values from the start of some free memory. cuda/specs/ adds up the same sizes.
template <class Value>
INLINE Value* take(char*& free, int count) {
  Value* start = reinterpret_cast<Value*>(free);
  free += (count * int(sizeof(Value)) + 15) / 16 * 16;
  return start;
}

// Whether each thread keeps a row or column in a register window.
template <class Config, class = void>
constexpr bool in_registers = false;

template <class Config>
constexpr bool in_registers<Config, decltype(void(Config::in_registers))> = Config::in_registers;

// A group's matrix of the batch. Every thread must call the stores, and `load`, which is for a
// group that is the whole block.
template <class Config, class Group = Block, class Launch = LaunchArguments<Config>>
struct BlockTask {
  using T = typename Config::T;
  using Threads = Group;
  using Arguments = Launch;

  const Launch& arguments;
  Index matrix;
  bool writes;  // Collective calls need every lane, so the idle groups repeat the last matrix.
  Index first_column;  // of its right-hand sides, if several blocks share them
  int nrhs;
  char* workspace;  // the dynamic shared memory that is still free

  template <int Input>
  INLINE auto input() const {
    return input_matrix<decltype(access_of<Config, Input>())>(arguments, Input, matrix);
  }

  template <class Value = T>
  INLINE NarrowView<Value> output(int index, int rows, int columns) const {
    return output_matrix<Value>(arguments.outputs[index], matrix, rows, columns);
  }

  template <class Value>
  INLINE Value* allocate(int count) {
    return take<Value>(workspace, count);
  }

  // A matrix in shared memory. Its pitch spreads over the banks what a warp reads at once: a whole
  // column on the way to registers, and otherwise eight entries from each of a few rows.
  INLINE NarrowView<T> allocate(int m, int n) {
    const int pitch = in_registers<Config> ? n | 1 : n <= 8 ? n : (n + 7) / 16 * 16 + 8;
    return {allocate<T>(m * pitch), m, n, pitch, 1};
  }

  // Where to compute an output: in shared memory if `Config::resident`, and otherwise in place.
  INLINE NarrowView<T> working_copy(NarrowView<T> output) {
    return Config::resident ? allocate(output.rows, output.columns) : output;
  }

  // Sets each entry to `entry(i, j)`, and returns whether all are finite. Ends with a barrier.
  template <class Entry>
  static INLINE bool load(NarrowView<T> x, Entry entry) {
    FiniteCheck<T> finite;
    block::transfer<Threads, in_registers<Config>>(x.rows, x.columns, entry,
                                                   [&](int i, int j, T value) {
                                                     finite.add(value);
                                                     x(i, j) = value;
                                                   });
    return Block::all(finite.passed());
  }

  // Sets each entry to `entry(i, j)`, or to NaN if the matrix failed. A barrier must come before.
  template <class Value, class Entry>
  INLINE void store(NarrowView<Value> output, bool failed, Entry entry) const {
    if (!writes) return;
    block::transfer<Threads, in_registers<Config>, !Threads::is_block>(
        output.rows, output.columns,
        [&](int i, int j) { return failed ? not_a_number<Value>() : entry(i, j); },
        [&](int i, int j, Value value) { output(i, j) = value; });
  }

  // The same for an output that is a vector of real numbers.
  template <class Entry>
  INLINE void store_values(int index, int count, bool failed, Entry entry) const {
    using Real = RealOf<T>;
    const auto values = output<Real>(index, 1, count);
    Threads::each(0, writes * count,
                  [&](int k) { values(0, k) = failed ? not_a_number<Real>() : entry(k); });
  }

  // The same for a working copy, which may be the output already.
  template <class Entry>
  INLINE void write_back(NarrowView<T> output, bool failed, Entry working_copy) const {
    if (Config::resident || failed) store(output, failed, working_copy);
  }
};

// Below 32 `Config::lanes` a block is one warp, with a matrix for each of its groups.
template <class Config, class Launch = SpectralArguments<Config>>
using GroupTask = BlockTask<Config, GroupInBlock<Config::lanes>, Launch>;

// An entry derives from this. It has a type `Shared`, and a function `compute(task, shared)` that
// returns a failure code of core/errors.py, or 0. The platform finds `resident_warps` here, if
// `Config` has it.
template <class Config, class Entry, Tasks Kind = Tasks::matrices, class Task = BlockTask<Config>>
struct BlockKernel : Config {
  using Arguments = typename Task::Arguments;

  template <class Shared>
  static INLINE void run(const Arguments& arguments, Shared& shared, char* workspace, Index index) {
    using Threads = typename Task::Threads;
    // What is too large for shared memory lies in a slice of global memory, the last output.
    if constexpr (Config::in_scratch) workspace = scratch_of(arguments, index);
    constexpr bool by_columns = Kind == Tasks::matrices_and_columns;
    const ColumnRange range(arguments, index, Threads::per_warp);
    const Index wanted =
        (by_columns ? range.batch_index : index) * Threads::per_warp + Threads::index();
    const bool writes = Threads::per_warp == 1 || wanted < arguments.count;
    const Index matrix = writes ? wanted : arguments.count - 1, first = by_columns * range.begin;
    const int nrhs = by_columns ? range.end - first : arguments.nrhs;
    const int code =
        Entry::compute(Task{arguments, matrix, writes, first, nrhs, workspace}, shared);
    if (arguments.info && writes && first == 0 && Threads::rank() == 0)
      arguments.info[matrix] = code;
  }
};

template <class Config, class Entry, class Launch = SpectralArguments<Config>>
using GroupKernel = BlockKernel<Config, Entry, Tasks::matrices, GroupTask<Config, Launch>>;

}  // namespace xla_linalg
