// A fused program, and what one thread needs to run it. cpu/fused/native.py has the same
// structures.
//
// A block is a fixed number of problems. Each number of a problem has a slot, which holds that
// number for the whole block. A tile is one or more blocks, each with slots of its own.
#pragma once

#include <atomic>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include "../job.hpp"

namespace xla_linalg::fused {

// Two packs share each look-up of a slot, and hide one another's latency.
constexpr int block_size = 2 * lanes_of<float>;

template <class Element>
constexpr int packs_of = block_size / lanes_of<Element>;

struct Instruction;
struct Machine;
using Function = void (*)(const Instruction&, Machine&);

// It does the same for each row of its table. A row has the offsets in bytes of the slots to write,
// then of those to read, and may end in a number of 64 bits.
struct Instruction {
  Function run;
  const int* table;
  Index rows, columns;
  Index state;  // its place in `Machine::states`, if it has one
  Index arguments[3];
};

// What lies between one problem and the next in an array, in bytes.
struct Array {
  Index is_even, stride;  // The stride serves all of a tile.
  Index is_prefetched;
  Index strides[most_batch_axes];
  Index bytes;  // if it is a result
};

struct Stage {
  const Instruction* first;
  Index count;
};

struct Program {
  Stage once, per_row, per_tile;
  Index count, batch_rank, extents[most_batch_axes];
  Index row_length, chunk_length;  // in problems. No tile crosses the end of either.
  Index blocks, block_bytes;       // of a tile
  Index states, array_count;
  const Array* arrays;
  Pool pool;

  Index offset(const Array& array, Index problem) const {
    Index bytes = 0;
    for (Index axis = batch_rank - 1; axis > 0; --axis) {
      bytes += problem % extents[axis] * array.strides[axis];
      problem /= extents[axis];
    }
    return bytes + problem * array.strides[0];
  }
};

// What an instruction keeps from one tile to the next.
struct State {
  virtual ~State() = default;
  virtual void finish_chunk() {}
};

struct PartialSum;

enum Status { finished, out_of_range, out_of_memory };

struct Machine {
  const Program& program;
  const Index* words;  // the addresses of the arrays, and then the call's numbers
  char* tile;
  std::atomic<Status>& status;
  Index first, problems, blocks;  // of the tile
  Index chunk_first, chunk_end;
  Index skipped;  // The last instruction sets it, to pass over so many of the next.
  std::vector<PartialSum>* partial_sums;  // of the chunk
  std::vector<std::unique_ptr<State>> states;

  char* address(Index array, Index problem) const {
    return reinterpret_cast<char*>(words[array]) + program.offset(program.arrays[array], problem);
  }

  template <class Own>
  Own& state_of(const Instruction& instruction) {
    std::unique_ptr<State>& state = states[instruction.state];
    if (!state) state.reset(new Own(instruction, *this));
    return static_cast<Own&>(*state);
  }
};

// Calls `visit(block, row)`.
template <class Visit>
INLINE void each_row(const Instruction& instruction, const Machine& machine, Visit visit) {
  const Index columns = instruction.columns, block_bytes = machine.program.block_bytes;
  const int *first = instruction.table, *end = first + instruction.rows * columns;
  char* block = machine.tile;
  for (Index left = machine.blocks; left > 0; --left, block += block_bytes) {
    for (const int* row = first; row != end; row += columns) visit(block, row);
  }
}

template <class T>
INLINE T read(const void* from) {
  T x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

// Some entries of a row. Loads bound most instructions, so one fetches two of these.
template <int Count>
struct Offsets {
  Index at[Count];

  INLINE explicit Offsets(const int* row) {
    int k = 0;
#ifdef __AVX2__
#pragma GCC unroll 8
    for (; k + 1 < Count; k += 2) {
      auto both = read<unsigned long long>(row + k);
      asm("" : "+r"(both));
      at[k] = unsigned(both), at[k + 1] = both >> 32;
    }
#endif
#pragma GCC unroll 16
    for (; k < Count; ++k) at[k] = row[k];
  }
};

// Slots change their type as they are reused, so they are reached through types that may alias.
template <class T>
struct Aliasing {
  typedef T Type __attribute__((may_alias));
};

template <class T>
INLINE auto* entries(char* slot) {
  return reinterpret_cast<typename Aliasing<T>::Type*>(slot);
}

template <class Element>
INLINE Pack<Element> get_pack(const char* slot, int pack) {
  typedef Element Lanes __attribute__((vector_size(vector_bytes), may_alias));
  return Pack<Element>(reinterpret_cast<const Lanes*>(slot)[pack]);
}

template <class Element>
INLINE void set_pack(char* slot, int pack, Pack<Element> x) {
  typedef Element Lanes __attribute__((vector_size(vector_bytes), may_alias));
  reinterpret_cast<Lanes*>(slot)[pack] = x.lanes;
}

struct Named {
  std::string_view name;
  Function function;
};

template <int Count>
Function find(const Named (&table)[Count], std::string_view name) {
  for (const Named& entry : table) {
    if (entry.name == name) return entry.function;
  }
  return nullptr;
}

}  // namespace xla_linalg::fused
