// A launch's arguments, and which matrices of the batch each warp and group works on.
#pragma once

#include "../group.hpp"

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
  Index reflectors;           // that it holds
  Index nrhs, nrhs_per_task;  // the columns that a factorisation is applied to
  Index scratch_per_task;     // in bytes: see launch/scratch.hpp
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

  INLINE T operator()(Index i, Index j) const {
    const T value = data[i * row_stride + j * column_stride];
    return Access::conjugated ? conjugate(value) : value;
  }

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

// One matrix of an output, or a part of it. Narrow strides halve the cost of an address.
template <class T, class Stride = int>
struct OutputMatrix {
  T* data;
  Stride row_stride, column_stride;

  INLINE T& operator()(Stride i, Stride j) const {
    return (data + Index(j) * column_stride)[Index(i) * row_stride];
  }
  INLINE OutputMatrix from(Stride i, Stride j) const {
    return {&(*this)(i, j), row_stride, column_stride};
  }
};

template <class T>
INLINE OutputMatrix<T> output_matrix(void* output, Index matrix, int rows, int columns) {
  return {static_cast<T*>(output) + matrix * rows * columns, columns, 1};
}

// Several tasks may apply the same matrices, each to its own run of columns.
struct SideRun {
  Index share, begin, end;

  template <class Arguments>
  INLINE SideRun(const Arguments& arguments, Index task, int matrices_per_task) {
    const Index shares = (arguments.count + matrices_per_task - 1) / matrices_per_task;
    share = task % shares;
    begin = task / shares * arguments.nrhs_per_task;
    end = begin + arguments.nrhs_per_task;
    if (end > arguments.nrhs) end = arguments.nrhs;
  }
};

// The consecutive matrices that one warp works on. Each group takes `Rounds` of them, one after
// another, which keeps enough loads in flight when matrices are tiny.
//
// The last warp may have fewer. Its idle groups compute on whatever shared memory holds, since
// collective calls need every lane, and must touch no global memory.
template <int Lanes, int Rounds>
struct WarpShare {
  using Team = Group<Lanes>;
  static constexpr int rounds = Rounds;
  static constexpr int capacity = Team::per_warp * Rounds;

  Index first;
  int count;

  INLINE WarpShare(Index share, Index total)
      : first(share * capacity), count(total - first < capacity ? total - first : capacity) {}

  static INLINE int slot(int round) { return round * Team::per_warp + Team::index(); }
  INLINE bool has(int round) const { return slot(round) < count; }
  INLINE Index matrix(int round) const { return first + slot(round); }

  // Writes one value for the matrix of this round.
  template <class Value>
  INLINE void write(void* output, int round, Value value) const {
    if (has(round) && Team::rank() == 0) static_cast<Value*>(output)[matrix(round)] = value;
  }

  INLINE void write_info(int* info, int round, int code) const {
    if (info != nullptr) write(info, round, code);
  }
};

}  // namespace xla_linalg
