// A launch's arguments, and where its matrices lie in global memory.
#pragma once

#include "../group.hpp"
#include "../thread_warp/view.hpp"

namespace xla_linalg {

// How an input is read, fixed at compile time.
enum class Order {
  dense,       // C-contiguous over the whole batch and aligned: copied in wide chunks
  by_rows,     // any strides, with the smaller one along a row
  by_columns,  // any strides, with the smaller one down a column
};

template <class T, Order ReadOrder, bool Conjugated>
struct Access {
  using Element = T;
  static constexpr Order order = ReadOrder;
  static constexpr bool conjugated = Conjugated;
};

// In elements. A broadcast axis has stride 0.
template <int BatchRank>
struct Strides {
  Index batch[BatchRank], row, column;
};

// Every field is eight bytes wide; cuda/launch_plan.py packs them in this order.
template <class Config>
struct LaunchArguments {
  const void* inputs[Config::inputs];
  void* outputs[Config::outputs];
  int* info;  // may be null
  Index tasks;
  Index count;                // of matrices
  Index rows, columns;        // of the first input
  Index reflectors;           // how many the first input holds
  Index nrhs, nrhs_per_task;  // the columns that a factorisation is applied to
  Index scratch_per_task;     // in bytes
  Index extents[Config::batch_rank];
  Strides<Config::batch_rank> strides[Config::inputs];
};

// Every launch packs these too. Other kernels leave them out, which changes how their arguments are
// loaded, and spares some of them a spill.
template <class Config>
struct SpectralArguments : LaunchArguments<Config> {
  Index shared_per_matrix;  // in bytes of shared memory
  Index complete;           // whether an SVD has square factors
  double tolerance;         // below which singular values count as zero, relative to the first
};

// One matrix of an input, in global memory. A vector is a matrix of one row.
template <class Access>
struct GlobalMatrix {
  using T = typename Access::Element;
  const T* data;
  Index row_stride, column_stride;

  INLINE const auto& stored(Index i, Index j) const {
    return data[i * row_stride + j * column_stride];
  }
  static INLINE T value_of(T entry) { return Access::conjugated ? conjugate(entry) : entry; }
  INLINE T operator()(Index i, Index j) const { return value_of(stored(i, j)); }

  INLINE GlobalMatrix transposed_if(bool transposed) const {
    return transposed ? GlobalMatrix{data, column_stride, row_stride} : *this;
  }
};

template <class Access, class Config>
INLINE GlobalMatrix<Access> input_matrix(const LaunchArguments<Config>& arguments, int input,
                                         Index matrix) {
  const auto& strides = arguments.strides[input];
  Index offset = 0;
#pragma unroll
  for (int axis = Config::batch_rank - 1; axis > 0; --axis) {
    const Index outer = matrix / arguments.extents[axis];
    offset += (matrix - outer * arguments.extents[axis]) * strides.batch[axis];
    matrix = outer;
  }
  const auto* start = static_cast<const typename Access::Element*>(arguments.inputs[input]);
  return {start + offset + matrix * strides.batch[0], strides.row, strides.column};
}

template <class T>
INLINE NarrowView<T> output_matrix(void* output, Index matrix, int rows, int columns) {
  return {static_cast<T*>(output) + matrix * rows * columns, rows, columns, columns, 1};
}

template <class Config>
INLINE char* scratch_of(const LaunchArguments<Config>& arguments, Index task) {
  return static_cast<char*>(arguments.outputs[Config::outputs - 1]) +
         task * arguments.scratch_per_task;
}

// Several tasks may apply the same matrices, each to its own columns of the right-hand sides.
struct ColumnRange {
  Index batch_index, begin, end;  // The index counts in units of `matrices_per_task`.

  template <class Arguments>
  INLINE ColumnRange(const Arguments& arguments, Index task, int matrices_per_task) {
    const Index parts = (arguments.count + matrices_per_task - 1) / matrices_per_task;
    batch_index = task % parts;
    begin = task / parts * arguments.nrhs_per_task;
    end = begin + arguments.nrhs_per_task;
    if (end > arguments.nrhs) end = arguments.nrhs;
  }
};

}  // namespace xla_linalg
