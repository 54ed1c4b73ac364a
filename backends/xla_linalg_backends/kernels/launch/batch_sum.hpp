// The second pass of sums over a batch. It adds a generated kernel's partial sums in a fixed order.
#pragma once

#include "../group.hpp"

namespace xla_linalg {

// Partial sums of shape (results / size, terms, size). A complex number counts as two entries.
template <int Rank>
struct PartialSums {
  Index first_block;
  Index results, terms, size;
  Index across;                        // the results of a block, a power of two
  Index extents[Rank], strides[Rank];  // of the results, in the output
};

// One launch finishes `Count` sums. cuda/fused/launch_sums.py packs the arguments.
template <class T, int Count, int Rank>
struct BatchSum {
  struct Arguments {
    T* arrays[Count][2];  // the partial sums and the output
    Index tasks;
    PartialSums<Rank> sums[Count];
  };

  struct Shared {
    T sums[32 * block::most_warps];
  };

  static constexpr int longest_running_sum = 64;

  static INLINE void run(const Arguments& arguments, Shared& shared, char*, Index block_index) {
    PartialSums<Rank> sum = arguments.sums[0];
    T *partials = arguments.arrays[0][0], *output = arguments.arrays[0][1];
#pragma unroll
    for (int k = 1; k < Count; ++k) {
      if (block_index < arguments.sums[k].first_block) continue;
      sum = arguments.sums[k];
      partials = arguments.arrays[k][0], output = arguments.arrays[k][1];
    }

    const int thread = block::thread(), across = sum.across, down = Block::threads() / across;
    const Index result = (block_index - sum.first_block) * across + thread % across;
    T total = 0;
    if (result < sum.results) {
      const T* column = partials + result / sum.size * sum.terms * sum.size + result % sum.size;
      total = sum_from(thread / across, down, sum, column);
    }
    for (int half = Block::threads() / 2; half >= across; half /= 2) {
      if (thread >= half && thread < 2 * half) shared.sums[thread] = total;
      block::sync();
      if (thread < half) total += shared.sums[thread + half];
    }
    if (thread < across && result < sum.results) output[offset(result, sum)] = total;
  }

 private:
  static INLINE T sum_from(Index term, int step, const PartialSums<Rank>& sum, const T* column) {
    constexpr int depth = 8;  // of loads in flight
    T total = 0;
    while (term < sum.terms) {
      T running = 0;
#pragma unroll 1
      for (int k = 0; k < longest_running_sum && term < sum.terms; k += depth) {
        T values[depth] = {};
#pragma unroll
        for (int d = 0; d < depth; ++d, term += step) {
          if (term < sum.terms) values[d] = column[term * sum.size];
        }
#pragma unroll
        for (int d = 0; d < depth; ++d) running += values[d];
      }
      total += running;
    }
    return total;
  }

  static INLINE Index offset(Index result, const PartialSums<Rank>& sum) {
    Index place = 0;
#pragma unroll
    for (int axis = Rank - 1; axis > 0; --axis) {
      place += result % sum.extents[axis] * sum.strides[axis];
      result /= sum.extents[axis];
    }
    return place + result * sum.strides[0];
  }
};

}  // namespace xla_linalg
