// What Python says of a call. cpu/job.py has the same structures.
#pragma once

#include "pack.hpp"
#include "threads.hpp"

namespace xla_linalg {

constexpr int most_batch_axes = 64, most_inputs = 4, most_outputs = 3;

struct Operand {
  Index conjugated, row_stride, column_stride, batch_strides[most_batch_axes];
};

struct Job {
  char routine[24];
  Index inputs, count, rows, columns, reflectors;
  Index nrhs;  // the columns that a factorisation is applied to, or that Q has
  // A lane takes `panel` of the right-hand sides, so a matrix may fill several lanes.
  Index panel, panels;
  Index complete;  // The SVD's factors are both square.
  Index upper, forward, backward, forward_adjoint, backward_adjoint, pivoted, right, adjoint;
  Index with_det, with_slogdet, logarithmic;
  Index batch_rank, extents[most_batch_axes];
  double tolerance;  // of pinv
  Index output_bytes[most_outputs];
  Operand operands[most_inputs];
  Index strict;  // A matrix that is close to singular gets a code too: see conditioning.hpp.
  Pool pool;
};

// Where an operand's packs lie, in the order that its numbers would have in memory.
struct SlotTable {
  char* base;
  const int* offsets;  // in bytes
};

struct Task {
  const Job& job;
  int* codes;  // or null
  void* inputs[most_inputs];
  void* outputs[most_outputs];
  // Within a fused program, real and complex operands are packs already.
  bool has_slots = false;
  SlotTable input_slots[most_inputs], output_slots[most_outputs];
};

}  // namespace xla_linalg
