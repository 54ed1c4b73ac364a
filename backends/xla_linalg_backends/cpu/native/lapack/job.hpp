// What Python says of a call. cpu/lapack/job.py has the same structures.
#pragma once

#include <cstdint>

namespace xla_linalg::lapack {

using Index = std::int64_t;
using Function = void (*)();

constexpr int most_batch_axes = 64, most_inputs = 3, most_outputs = 4;

// The routines of one dtype, whose integers have 64 bits. A library may lack the second row.
struct Library {
  Function gemm, trsm, getrf, potrf, geqrf, orgqr, ormqr, syevd, gesdd, geev;
  Function trsv, sytrd, sterf, stein, geqp3, sytrf, sytrs, gees, complex_gemm, potri;
};

// The library's threads.
struct Pool {
  void (*run)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
  int (*limit_lapack)(int threads);  // for the calling thread. It returns the limit before.
};

struct Input {
  Index rows, columns, row_stride, column_stride, conjugated, is_floating;
  Index batch_bytes[most_batch_axes];
};

struct Output {
  Index bytes, is_floating;  // of one matrix
};

struct Job {
  char routine[24];
  Index is_complex, is_double;  // of the type computed in
  Index widens;                 // The arrays are in single precision, although that type is not.
  Index count, complete;
  Index upper, forward, backward, forward_adjoint, backward_adjoint, pivoted, right, adjoint;
  Index with_slogdet, logarithmic;
  Index first, wanted;  // of the eigenvalues in a subset
  double tolerance;  // the cut-off of pinv and lstsq, or the ratio at which eigh's input is graded
  Library library;
  Pool pool;
  Index input_count, output_count, batch_rank, extents[most_batch_axes];
  Input inputs[most_inputs];
  Output outputs[most_outputs];

  // Returns where an input has this matrix of the batch, in bytes.
  Index offset(int input, Index matrix) const {
    Index bytes = 0;
    for (Index axis = batch_rank - 1; axis > 0; --axis) {
      bytes += matrix % extents[axis] * inputs[input].batch_bytes[axis];
      matrix /= extents[axis];
    }
    return bytes + matrix * inputs[input].batch_bytes[0];
  }
};

// What changes from call to call.
struct Arguments {
  Index threads;
  bool* declined;                            // for each matrix, or null
  char* arrays[most_inputs + most_outputs];  // the inputs, then the outputs
};

}  // namespace xla_linalg::lapack
