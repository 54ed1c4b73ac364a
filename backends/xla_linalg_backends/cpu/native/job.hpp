// What Python says of a call. cpu/job.py has the same structures.
#pragma once

#include "pack.hpp"
#include "threads.hpp"

namespace xla_linalg {

constexpr int most_batch_axes = 64;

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
  Index output_bytes[3];
  Operand operands[3];
  Index strict;  // A matrix that is close to singular gets a code too: see conditioning.hpp.
};

// An ordinary call may have one operand more than a fused program's.
struct WholeCall : Job {
  Operand fourth;
  Pool pool;
};

inline const Operand& operand_of(const Job& job, int position) {
  return position < 3 ? job.operands[position] : static_cast<const WholeCall&>(job).fourth;
}

// Where an operand's packs lie, in the order that its numbers would have in memory.
struct SlotTable {
  char* base;
  const int* offsets;  // in bytes
};

struct Task {
  const Job& job;
  int* codes;  // or null
  void* inputs[4];
  void* outputs[3];
  // Within a fused program, real and complex operands are packs already.
  bool has_slots = false;
  SlotTable input_slots[3], output_slots[3];
};

}  // namespace xla_linalg
