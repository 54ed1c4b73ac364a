// A composite or a backward rule on one matrix, as a list of steps. cpu/lapack/assembly.py writes
// it.
#pragma once

#include <array>

#include "loops.hpp"
#include "operands.hpp"
#include "threads.hpp"

namespace xla_linalg::lapack {

constexpr int most_arrays = 16;

// The memory that an operand of a step is in, if not one of the call's arrays. That for a row
// belongs to one thread.
enum Base : Index { in_scratch = most_arrays, in_row, at_address, base_count };
using Bases = std::array<std::uintptr_t, base_count>;

struct Place {
  Index base, offset, strides[3];

  char* start(const Bases& bases) const { return reinterpret_cast<char*>(bases[base] + offset); }
};

// A guard whose mark is not set skips `extents[0]` steps. An exit has the matrix's `State` there.
// A fusion has so many maps at `data`, and runs them all on one row before the next.
struct Step {
  enum : Index { map, call, guard, exit, fusion } kind;
  Loop loop;
  void* data;  // of the loop, or the `Job` of a call
  Index extents[3], count;
  Place places[most_inputs + most_outputs];
};

struct Program {
  Index scratch_bytes, row_bytes;

  const Step* steps() const { return reinterpret_cast<const Step*>(this + 1); }
};

// A matrix in any other state has still to run. A positive one names a branch that was missing.
enum State : Index { finished = -2, declined = -1 };

struct Batch {
  Pool pool;
  Index count, array_count, rank;

  // Each axis follows, as its extent and then each array's stride in bytes.
  Index offset(Index array, Index matrix) const {
    Index bytes = 0;
    for (Index k = rank - 1; k >= 0; --k) {
      const Index* axis = reinterpret_cast<const Index*>(this + 1) + k * (1 + array_count);
      bytes += matrix % axis[0] * axis[1 + array];
      matrix /= axis[0];
    }
    return bytes;
  }
};

struct ProgramArguments {
  Index threads, row_threads;  // those that share the matrices, or else the rows of one
  Index* states;
  char* arrays[most_arrays];
};

inline void map_row(const Step& step, const Bases& bases, Index i, Index j) {
  char* arrays[4];
  Index strides[4];
  for (Index k = 0; k < step.count; ++k) {
    const Place& place = step.places[k];
    arrays[k] = place.start(bases) + i * place.strides[0] + j * place.strides[1];
    strides[k] = place.strides[2];
  }
  step.loop(arrays, &step.extents[2], strides, step.data);
}

inline void fuse(const Step& step, const Bases& bases, Index row_bytes, const Pool& pool,
                 Index threads) {
  const Step* maps = static_cast<Step*>(step.data);
  const Index rows = step.extents[1];
  share(pool, threads, threads, [&](Index task) {
    Bases own = bases;
    own[in_row] += task * row_bytes;
    for (Index row = rows * task / threads; row < rows * (task + 1) / threads; ++row) {
      for (Index k = 0; k < step.extents[0]; ++k) map_row(maps[k], own, 0, row);
    }
  });
}

// Returns the matrix's next state. `run_call(job, arguments)` says whether it succeeded.
template <class Call>
Index run_steps(const Program& program, const Batch& batch, const ProgramArguments& given,
                Index matrix, Call run_call) {
  Scratch scratch;
  Bases bases{};
  for (Index k = 0; k < batch.array_count; ++k) {
    bases[k] = reinterpret_cast<std::uintptr_t>(given.arrays[k] + batch.offset(k, matrix));
  }
  const Index bytes = program.scratch_bytes + given.row_threads * program.row_bytes;
  bases[in_scratch] = reinterpret_cast<std::uintptr_t>(scratch.take(bytes));
  bases[in_row] = bases[in_scratch] + program.scratch_bytes;
  for (const Step* step = program.steps();; ++step) {
    if (step->kind == Step::map) {
      for (Index i = 0; i < step->extents[0]; ++i) {
        for (Index j = 0; j < step->extents[1]; ++j) map_row(*step, bases, i, j);
      }
    } else if (step->kind == Step::fusion) {
      fuse(*step, bases, program.row_bytes, batch.pool, given.row_threads);
    } else if (step->kind == Step::call) {
      Arguments arguments;
      for (Index k = 0; k < step->count; ++k) arguments.arrays[k] = step->places[k].start(bases);
      if (!run_call(*static_cast<const Job*>(step->data), arguments)) return declined;
    } else if (step->kind == Step::guard) {
      if (!*step->places[0].start(bases)) step += step->extents[0];
    } else {
      return step->extents[0];
    }
  }
}

}  // namespace xla_linalg::lapack
