// What a block of the grid tier is given. Several blocks share a matrix, each with its own part.
//
// A routine is a series of launches, which cuda/grid/ plans. Unless its kernel `cooperates`, the
// blocks of one launch never wait for each other, and none reads what another writes.
#pragma once

#include "../launch/block_kernel.hpp"
#include "matrix.hpp"

namespace xla_linalg::grid {

// Every field is eight bytes wide; cuda/grid/schedule.py packs them in this order.
template <class Config>
struct Arguments {
  // Where an operand's matrices lie in its buffer. One that is absent has no rows.
  struct Place {
    Index offset;  // in bytes, unlike the strides
    Index rows, columns, down, across, conjugated;
    Index batch[Config::batch_rank];
  };

  char* buffers[Config::operands];
  char* scratch;
  Index tasks, parts;
  Index flags, flag_stride;  // With a stride, a matrix is passed over if its flag there is zero.
  Index numbers[4];          // Each kernel says what they mean.
  Index extents[Config::batch_rank];
  Place places[Config::operands];
};

template <class Config>
struct Task {
  using T = typename Config::T;

  const Arguments<Config>& arguments;
  int matrix, part;
  char* workspace;  // the dynamic shared memory

  INLINE int number(int index) const { return arguments.numbers[index]; }

  template <class Value = T>
  INLINE Input<Value> input(int index) const {
    const auto& place = arguments.places[index];
    Index offset = 0, rest = matrix;
#pragma unroll
    for (int axis = Config::batch_rank - 1; axis > 0; --axis) {
      offset += rest % arguments.extents[axis] * place.batch[axis];
      rest /= arguments.extents[axis];
    }
    Value* start = reinterpret_cast<Value*>(arguments.buffers[index] + place.offset);
    start += offset + rest * place.batch[0];
    return {{start, int(place.rows), int(place.columns), place.down, place.across},
            place.conjugated != 0};
  }

  template <class Value = T>
  INLINE Matrix<Value> operand(int index) const {
    const Input<Value> x = input<Value>(index);
    return {{x.entries, x.rows, x.columns, int(x.down), int(x.across)}};
  }

  // A matrix of up to `Width` columns in shared memory, whose rows start in different banks.
  template <int Width>
  INLINE Matrix<T> allocate(int rows, int columns) {
    return {{take<T>(workspace, rows * (Width + 1)), rows, columns, Width + 1, 1}};
  }

  // For a kernel that `cooperates`. The counter starts at zero, and the barriers count from 1.
  INLINE void wait_for_parts(int* counter, int barrier) const {
    const int parts = arguments.parts;
    parts == 1 ? block::sync() : sync_blocks(counter, barrier * parts);
  }

  // Writes a failure code of core/errors.py. The operand is null if nobody will look.
  INLINE void report(int index, int code) const {
    if (arguments.buffers[index] && part == 0 && Block::rank() == 0) {
      operand<int>(index)(0, 0) = code;
    }
  }
};

// An entry derives from this. It has a type `Shared`, and a function `compute(task, shared)`.
template <class Config, class Entry>
struct Kernel : Config {
  using Arguments = grid::Arguments<Config>;

  template <class Shared>
  static INLINE void run(const Arguments& arguments, Shared& shared, char* workspace, int index) {
    const int parts = arguments.parts, matrix = index / parts;
    follow_last_launch();
    const int* flags = reinterpret_cast<int*>(arguments.scratch + arguments.flags);
    if (arguments.flag_stride && !flags[matrix * arguments.flag_stride]) return;
    Entry::compute(Task<Config>{arguments, matrix, index % parts, workspace}, shared);
  }
};

struct Nothing {};

// Collective, with a barrier at its end.
INLINE int block_maximum(int value, BlockMaximum& shared) {
  value = shared.of(value);
  Block::sync();
  return value;
}

// The same for a row of numbers that the blocks of earlier launches have left.
INLINE int row_maximum(Matrix<int> x, int row, BlockMaximum& shared) {
  int value = 0;
  Block::each(0, x.columns, [&](int j) { value = max(value, x(row, j)); });
  return block_maximum(value, shared);
}

}  // namespace xla_linalg::grid
