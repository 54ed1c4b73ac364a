// The threads that share one matrix: a single thread, part of a warp, a warp or a whole block.
//
// Several matrices may run in lockstep: those of a SIMD pack, or the groups of a warp. All of their
// threads must make each collective call together. So a branch around one tests `any_in_lockstep`,
// and work that only some of the matrices need is masked.
#pragma once

#include "scalar/arithmetic.hpp"
#include "scalar/size.hpp"

namespace xla_linalg {

// The size of a group that has all the threads of its block, however many the launch gave it.
constexpr int whole_block = 0;

// A maximum over a block, in shared memory. A barrier must come between a read and the next post.
struct BlockMaximum {
  int posted[block::most_warps];

  INLINE void post(int value) {
    value = warp::maximum<32>(value);
    if (warp::lane() == 0) posted[block::thread() / 32] = value;
  }

  // After a barrier.
  INLINE int of_warp() const { return posted[min(warp::lane(), block::warps() - 1)]; }
  INLINE int read() const { return warp::maximum<32>(of_warp()); }

  INLINE int of(int value) {
    post(value);
    block::sync();
    return read();
  }
};

// `Size` is a power of two up to 32, or `whole_block`. Only a group of one can work on packs.
// `Unroll` is for the loop of `each`.
template <int Size, int Unroll = 1>
struct Group {
  static constexpr int size = Size, unroll = Unroll;
  static constexpr bool is_block = Size == whole_block;
  static constexpr int per_warp = 32 / (is_block ? 32 : Size);
  using Warp = Group<32 / per_warp, Unroll>;  // the group's lanes in this thread's warp

  static INLINE int threads() { return is_block ? 32 * block::warps() : Size; }
  static INLINE int rank() { return is_block ? block::thread() : warp::lane() % Warp::size; }
  static INLINE int index() { return warp::lane() / Warp::size; }  // among the groups of a warp
  static INLINE int warp_index() { return is_block ? block::thread() / 32 : 0; }
  static INLINE bool has_several_warps() { return is_block && block::warps() > 1; }

  // In a cyclic layout, the row or column that this thread keeps in a given slot.
  static INLINE int global_index(int slot) { return slot * threads() + rank(); }

  // How many slots a thread needs for n rows or columns.
  template <class Count>
  static INLINE auto slots(Count n) {
    if constexpr (Size == 1) {
      return n;
    } else {
      return Exactly<ceil_div(Count::most, Size)>{};
    }
  }

  // Whether that slot is in use. Only the last needs a test at run time.
  template <int N>
  static INLINE bool holds(int slot) {
    return Size == 1 || (slot + 1) * Size <= N || global_index(slot) < N;
  }

  // Shares the indices from `begin` to `end` among the threads.
  template <class Visit>
  static INLINE void each(int begin, int end, Visit visit) {
#pragma unroll Unroll
    for (int i = begin + rank(); i < end; i += threads()) visit(i);
  }

  // The same for the entries of a matrix, with neighbouring threads down a column.
  template <class Visit>
  static INLINE void each_entry(int rows, int columns, Visit visit) {
    if (rows == 0) return;
    const int down = threads() % rows, across = threads() / rows;
#pragma unroll 1
    for (int i = rank() % rows, j = rank() / rows; j < columns;) {
      visit(i, j);
      i += down, j += across;
      if (i >= rows) i -= rows, ++j;
    }
  }

  // Calls `store(i, j, load(i, j))` for each entry, with neighbouring threads along a row. Several
  // loads come before their stores, since the compiler must assume that the two overlap.
  // Those `FromShared` memory are quick, and fewer at a time compile sooner.
  template <bool FromShared = false, class Load, class Store>
  static INLINE void transfer(int rows, int columns, Load load, Store store) {
    using Value = decltype(load(0, 0));
    constexpr int depth = FromShared ? 2 : sizeof(Value) == 4 ? 8 : 4;
    if (columns == 0) return;
    const int row_step = threads() / columns, column_step = threads() % columns;
    const auto advance = [&](int& i, int& j) {
      j += column_step;
      const bool wraps = column_step != 0 && j >= columns;
      i += row_step + wraps;
      j -= wraps ? columns : 0;
    };
#pragma unroll 1
    for (int i = rank() / columns, j = rank() % columns; i < rows;) {
      Value values[depth] = {};  // Left unset, the register of a skipped load would stay live.
      int ahead_i = i, ahead_j = j;
#pragma unroll
      for (int d = 0; d < depth; ++d, advance(ahead_i, ahead_j)) {
        if (ahead_i < rows) values[d] = load(ahead_i, ahead_j);
      }
#pragma unroll
      for (int d = 0; d < depth; ++d, advance(i, j)) {
        if (i < rows) store(i, j, values[d]);
      }
    }
  }

  // The rest are collective.
  static INLINE void sync() {
    if constexpr (is_block) block::sync();
    if constexpr (Size > 1) warp::sync();
  }

  template <class Bool>
  static INLINE Bool any(Bool vote) {
    if constexpr (is_block) return block::any(vote);
    if constexpr (Size > 1) return maximum(int(vote)) != 0;
    return vote;
  }

  template <class Bool>
  static INLINE Bool all(Bool vote) {
    return !any(!vote);
  }

  // Whether it holds for any matrix in lockstep. The threads of a block must agree on it already.
  template <class Bool>
  static INLINE bool any_in_lockstep(Bool condition) {
    using xla_linalg::any;
    if constexpr (Size > 1) return warp::ballot(condition) != 0;
    return any(condition);
  }

  // The same for a vote on which the threads of a block may differ.
  template <class Bool>
  static INLINE bool any_thread_in_lockstep(Bool vote) {
    if constexpr (is_block) return any(vote);
    return any_in_lockstep(vote);
  }

  // The rank of the first lane that votes yes. This and the next four stay within a warp.
  static INLINE int first(bool vote) {
    static_assert(!is_block);
    return Size == 1 ? 0 : lowest_one(warp::ballot(vote) >> (index() * Size));
  }

  template <class T>
  static INLINE T broadcast(T value, int source) {
    static_assert(!is_block);
    if constexpr (Size == 1) {
      return value;
    } else {
      return map_parts(value, [=](RealOf<T> part) { return warp::shuffle<Size>(part, source); });
    }
  }

  template <class Int>
  static INLINE Int maximum(Int value) {
    static_assert(!is_block);
    if constexpr (Size > 1) value = warp::maximum<Size>(value);
    return value;
  }

  template <class T, class Combine>
  static INLINE T reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = Size / 2; distance > 0; distance /= 2) {
      value = combine(value, broadcast(value, rank() ^ distance));
    }
    return value;
  }

  template <class T>
  static INLINE T sum(T value) {
    return reduce(value, [](T a, T b) { return add(a, b); });
  }

  // A block's warps exchange their results in shared memory. A barrier must come before its reuse.
  static INLINE int maximum(int value, BlockMaximum& shared) {
    return has_several_warps() ? shared.of(value) : Warp::maximum(value);
  }

  template <class Real>
  static INLINE Real sum(Real value, Real* shared) {
    value = Warp::sum(value);
    if (!has_several_warps()) return value;
    if (warp::lane() == 0) shared[warp_index()] = value;
    sync();
    value = 0;
#pragma unroll 4
    for (int w = 0; w < block::warps(); ++w) value += shared[w];
    return value;
  }
};

// One thread's loop along a row or column. Left to itself, NVRTC would unroll it 16 times.
template <class Visit>
INLINE void each_along(int n, Visit visit) {
#pragma unroll 4
  for (int i = 0; i < n; ++i) visit(i);
}

using Thread = Group<1>;
using Block = Group<whole_block>;

// In a kernel that is launched by blocks, a group of 32 lanes takes in all the warps.
template <int Lanes>
using GroupInBlock = Group<Lanes == 32 ? whole_block : Lanes>;

}  // namespace xla_linalg
