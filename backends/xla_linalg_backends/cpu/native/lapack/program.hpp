// A composite or a backward rule on one matrix, as a list of steps. cpu/lapack/steps.py writes it.
#pragma once

#include "loops.hpp"
#include "operands.hpp"

namespace xla_linalg::lapack {

constexpr int most_arrays = 16, most_guards = 63;

// Where an operand of a step lies: in one of the call's arrays, in scratch memory, or at an
// address.
struct Place {
  Index base, offset, strides[3];
};

constexpr Index in_scratch = most_arrays, at_address = most_arrays + 1;

struct Step {
  enum : Index { map, call, guard } kind;
  Loop loop;
  void* data;  // of the loop, or the `Job` of a call
  Index extents[3], count;
  Place places[most_inputs + most_outputs];
};

struct Program {
  Index scratch_bytes, count;

  const Step* steps() const { return reinterpret_cast<const Step*>(this + 1); }
};

// The state of a matrix. Any other is the number of the program that it needs, from 0. If guard g
// of program p fails, the matrix goes on to program p (most_guards + 1) + g + 1.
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
  Index threads, number;  // It runs the matrices whose state is this number.
  Index* states;
  char* arrays[most_arrays];
};

inline void map(const Step& step, char* const* starts) {
  char* arrays[4];
  Index strides[4];
  for (Index k = 0; k < step.count; ++k) strides[k] = step.places[k].strides[2];
  for (Index i = 0; i < step.extents[0]; ++i) {
    for (Index j = 0; j < step.extents[1]; ++j) {
      for (Index k = 0; k < step.count; ++k) {
        arrays[k] = starts[k] + i * step.places[k].strides[0] + j * step.places[k].strides[1];
      }
      step.loop(arrays, &step.extents[2], strides, step.data);
    }
  }
}

// Returns the matrix's next state. `run_call(job, arguments)` says whether it succeeded.
template <class Call>
Index run_steps(const Program& program, const Batch& batch, const ProgramArguments& given,
                Index matrix, Call run_call) {
  Scratch scratch;
  std::uintptr_t bases[most_arrays + 2];
  for (Index k = 0; k < batch.array_count; ++k) {
    bases[k] = reinterpret_cast<std::uintptr_t>(given.arrays[k] + batch.offset(k, matrix));
  }
  bases[in_scratch] = reinterpret_cast<std::uintptr_t>(scratch.take(program.scratch_bytes));
  bases[at_address] = 0;
  Index side_exit = given.number * (most_guards + 1);
  for (const Step *step = program.steps(), *end = step + program.count; step != end; ++step) {
    Arguments arguments;
    for (Index k = 0; k < step->count; ++k) {
      const Place& place = step->places[k];
      arguments.arrays[k] = reinterpret_cast<char*>(bases[place.base] + place.offset);
    }
    if (step->kind == Step::map) {
      map(*step, arguments.arrays);
    } else if (step->kind == Step::call) {
      if (!run_call(*static_cast<const Job*>(step->data), arguments)) return declined;
    } else {
      ++side_exit;
      if (*arguments.arrays[0]) return side_exit;
    }
  }
  return finished;
}

}  // namespace xla_linalg::lapack
