// Moves numbers between arrays and slots.
//
// The argument is the array. A row ends in an offset in bytes from the start of a problem. Lanes
// past the end of a tile repeat its last problem, and so store the same bits again.
#pragma once

#include <algorithm>

#include "../transpose.hpp"
#include "integers.hpp"

namespace xla_linalg::fused {

// Where each problem of a tile starts.
class Cursor {
 public:
  // It starts from one of the tile's problems.
  INLINE Cursor(const Instruction& instruction, const Machine& machine, Index first)
      : program_(machine.program),
        array_(program_.arrays[instruction.arguments[0]]),
        address_(machine.address(instruction.arguments[0], machine.first + first)),
        left_(machine.problems - first) {
    if (!array_.is_even) find_place(machine.first + first);
  }

  template <int Count>
  INLINE void take(char* (&starts)[Count]) {
    const Index stride = array_.stride;
    if (!array_.is_even || left_ < Count) return take_singly(starts, Count);
    for (int i = 0; i < Count; ++i) starts[i] = address_ + i * stride;
    left_ -= Count;
    address_ += (left_ > 0 ? Count : Count - 1) * stride;
  }

 private:
  __attribute__((noinline)) void find_place(Index problem) {
    for (Index axis = program_.batch_rank - 1; axis >= 0; --axis) {
      place_[axis] = problem % program_.extents[axis];
      problem /= program_.extents[axis];
    }
  }

  __attribute__((noinline)) void take_singly(char** starts, int count) {
    for (int i = 0; i < count; ++i) {
      starts[i] = address_;
      if (--left_ > 0) advance();
    }
  }

  INLINE void advance() {
    if (array_.is_even) {
      address_ += array_.stride;
      return;
    }
    Index axis = program_.batch_rank - 1;
    for (; ++place_[axis] == program_.extents[axis]; place_[axis--] = 0) {
      address_ -= (program_.extents[axis] - 1) * array_.strides[axis];
    }
    address_ += array_.strides[axis];
  }

  const Program& program_;
  const Array& array_;
  char* address_;
  Index left_, place_[most_batch_axes];
};

// Calls `visit(slots, starts, row)` for each pack of problems, from some block on.
template <class S, class Visit>
INLINE void each_pack(const Instruction& instruction, Machine& machine, Index first_block,
                      Visit visit) {
  if (first_block == machine.blocks) return;
  Cursor cursor(instruction, machine, first_block * block_size);
  const Index columns = instruction.columns, block_bytes = machine.program.block_bytes;
  const int *first = instruction.table, *end = first + instruction.rows * columns;
  char* block = machine.tile + first_block * block_bytes;
  for (Index left = machine.blocks - first_block; left > 0; --left, block += block_bytes) {
#pragma GCC unroll 1
    for (int pack = 0; pack < packs_of<S>; ++pack) {
      char* starts[lanes_of<S>];
      cursor.take(starts);
      for (const int* row = first; row != end; row += columns) {
        visit(block + pack * vector_bytes, starts, row);
      }
    }
  }
}

// If a number of each problem lies next to the same one of the last, whole packs can be copied.
// Calls `copy(slot, address, pack)` for those of the full blocks, and returns how many these are.
template <class E, class Copy>
INLINE Index each_adjacent(const Instruction& instruction, Machine& machine, Copy copy) {
  const Array& array = machine.program.arrays[instruction.arguments[0]];
  if (!array.is_even || array.stride != sizeof(E)) return 0;
  const Index blocks = machine.problems / block_size, block_bytes = machine.program.block_bytes;
  char* start = machine.address(instruction.arguments[0], machine.first);
  for (Index k = 0; k < instruction.rows; ++k) {
    const int* row = instruction.table + k * instruction.columns;
    char *slot = machine.tile + row[0], *address = start + read<Index>(row + 1);
    for (Index left = blocks; left > 0; --left, slot += block_bytes) {
      for (int pack = 0; pack < packs_of<E>; ++pack, address += vector_bytes)
        copy(slot, address, pack);
    }
  }
  return blocks;
}

// A row has a slot for each number of a window.
template <class E>
ROUTINE void load_windows(const Instruction& instruction, Machine& machine) {
  each_pack<E>(instruction, machine, 0, [](char* slots, char* const* starts, const int* row) {
    const Index offset = read<Index>(row + window_width<E>);
    load_transposed<E>([=](int lane) { return starts[lane] + offset; },
                       [=](int j, Vector<E> x) { set_pack(slots + row[j], 0, Pack<E>(x)); });
  });
}

template <class E>
ROUTINE void store_windows(const Instruction& instruction, Machine& machine) {
  each_pack<E>(instruction, machine, 0, [](char* slots, char* const* starts, const int* row) {
    const Index offset = read<Index>(row + window_width<E>);
    store_transposed<E>([=](int lane) { return starts[lane] + offset; },
                        [=](int j) { return get_pack<E>(slots + row[j], 0).lanes; });
  });
}

// One number of each problem, which is a `T` in memory and an `S` in its slot.
template <class T, class S>
ROUTINE void load(const Instruction& instruction, Machine& machine) {
  Index done = 0;
  if constexpr (std::is_floating_point_v<T>) {
    done = each_adjacent<T>(instruction, machine, [](char* slot, char* from, int pack) {
      set_pack(slot, pack, Pack<T>(read<Vector<T>>(from)));
    });
  }
  each_pack<S>(instruction, machine, done, [](char* slots, char* const* starts, const int* row) {
    using Bits = std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>;
    const Index offset = read<Index>(row + 1);
    Vector<S> x{};
    for (int i = 0; i < lanes_of<S>; ++i) x[i] = stored(T(read<Bits>(starts[i] + offset)));
    set_pack(slots + row[0], 0, Pack<float>(Vector<float>(x)));
  });
}

template <class T, class S>
ROUTINE void store(const Instruction& instruction, Machine& machine) {
  Index done = 0;
  if constexpr (std::is_floating_point_v<T>) {
    done = each_adjacent<T>(instruction, machine, [](char* slot, char* to, int pack) {
      store_whole<T>(reinterpret_cast<T*>(to), get_pack<T>(slot, pack).lanes);
    });
  }
  each_pack<S>(instruction, machine, done, [](char* slots, char* const* starts, const int* row) {
    const Index offset = read<Index>(row + 1);
    const char* slot = slots + row[0];
    for (int i = 0; i < lanes_of<S>; ++i) {
      const T x = T(read<S>(slot + i * sizeof(S)));
      std::memcpy(starts[i] + offset, &x, sizeof x);
    }
  });
}

template <class T, class S>
Function moves(std::string_view name) {
  if constexpr (std::is_floating_point_v<T>) {
    if (name == "load_windows") return load_windows<T>;
    if (name == "store_windows") return store_windows<T>;
  }
  if (name == "load") return load<T, S>;
  if constexpr (std::is_same_v<S, Index>) {  // The sign makes no difference to the bits.
    return name == "store" ? store<std::make_signed_t<T>, S> : nullptr;
  } else {
    return name == "store" ? store<T, S> : nullptr;
  }
}

}  // namespace xla_linalg::fused
