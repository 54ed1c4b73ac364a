// A launch's arguments, and which matrices of the batch each warp and group works on.
#pragma once

#include "group.hpp"

namespace xla_linalg {

// How an input is read, fixed at compile time.
enum class Order {
  dense,       // C-contiguous over the whole batch and aligned: copied in wide chunks
  by_rows,     // any strides, with the smaller one along a row
  by_columns,  // any strides, with the smaller one down a column
};

template <Order ReadOrder, bool Conjugated>
struct Access {
  static constexpr Order order = ReadOrder;
  static constexpr bool conjugated = Conjugated;
};

// In elements. A broadcast axis has stride 0.
template <int BatchRank>
struct Strides {
  Index batch[BatchRank], row, column;
};

// Every field is eight bytes wide; cuda/launch_plan.py packs them in this order.
template <class T, int Inputs, int Outputs, int BatchRank>
struct LaunchArguments {
  const T* inputs[Inputs];
  void* outputs[Outputs];
  int* info;  // may be null
  Index warps;
  Index count;                      // of matrices
  Index columns, columns_per_warp;  // of right-hand sides
  Index extents[BatchRank];
  Strides<BatchRank> strides[Inputs];
};

// One matrix of an input, in global memory.
template <class T, class Access>
struct GlobalMatrix {
  const T* data;
  Index row_stride, column_stride;

  INLINE T operator()(Index i, Index j) const {
    const T value = data[i * row_stride + j * column_stride];
    return Access::conjugated ? conjugate(value) : value;
  }
};

template <class Access, class T, int Inputs, int Outputs, int BatchRank>
INLINE GlobalMatrix<T, Access> input_matrix(
    const LaunchArguments<T, Inputs, Outputs, BatchRank>& arguments, int input, Index matrix) {
  const Strides<BatchRank>& strides = arguments.strides[input];
  Index offset = 0;
#pragma unroll
  for (int axis = BatchRank - 1; axis > 0; --axis) {
    const Index outer = matrix / arguments.extents[axis];
    offset += (matrix - outer * arguments.extents[axis]) * strides.batch[axis];
    matrix = outer;
  }
  return {arguments.inputs[input] + offset + matrix * strides.batch[0], strides.row,
          strides.column};
}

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
