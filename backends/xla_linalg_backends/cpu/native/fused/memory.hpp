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
  INLINE Cursor(const Instruction& instruction, const Machine& machine)
      : program_(machine.program),
        array_(program_.arrays[instruction.arguments[0]]),
        address_(machine.address(instruction.arguments[0], machine.first)),
        left_(machine.problems) {
    if (!array_.is_even) find_place(machine.first);
  }

  // Whether the next problems are so many bytes apart.
  INLINE bool has_stride(Index bytes, int count) const {
    return array_.is_even && array_.stride == bytes && left_ > count - 1;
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

// Calls `visit(slots, starts, is_dense, row)` for each group of `Count` problems, whose numbers take
// `SlotBytes` each in a slot. If they are dense, one number of each lies next to that of the last.
template <int Count, int SlotBytes, class Visit>
INLINE void each_group(const Instruction& instruction, Machine& machine, Visit visit) {
  Cursor cursor(instruction, machine);
  const Index columns = instruction.columns, block_bytes = machine.program.block_bytes;
  const int *first = instruction.table, *end = first + instruction.rows * columns;
  char* block = machine.tile;
  for (Index left = machine.blocks; left > 0; --left, block += block_bytes) {
#pragma GCC unroll 1
    for (int problem = 0; problem < block_size; problem += Count) {
      const bool is_dense = cursor.has_stride(SlotBytes, Count);
      char* starts[Count];
      cursor.take(starts);
      for (const int* row = first; row != end; row += columns) {
        visit(block + problem * SlotBytes, starts, is_dense, row);
      }
    }
  }
}

// A window is 16 bytes of a problem. Its row has a slot for each of its numbers.
template <class E>
constexpr int window = 16 / sizeof(E);

// Piece k of a register belongs to the problem that starts at `starts[k * window]`.
template <class E>
INLINE Vector<E> load_pieces(char* const* starts, Index offset) {
#if defined(__AVX2__)
  const auto piece = [=](int k) { return read<__m128>(starts[k * window<E>] + offset); };
#if defined(__AVX512F__)
  __m512 x = _mm512_insertf32x4(_mm512_castps128_ps512(piece(0)), piece(1), 1);
  return Vector<E>(_mm512_insertf32x4(_mm512_insertf32x4(x, piece(2), 2), piece(3), 3));
#else
  return Vector<E>(_mm256_insertf128_ps(_mm256_castps128_ps256(piece(0)), piece(1), 1));
#endif
#else
  return read<Vector<E>>(starts[0] + offset);
#endif
}

template <class E>
INLINE void store_pieces(char* const* starts, Index offset, Vector<E> x) {
  const auto put = [=](int k, auto piece) {
    std::memcpy(starts[k * window<E>] + offset, &piece, 16);
  };
#if defined(__AVX512F__)
  put(0, _mm512_castps512_ps128(__m512(x))), put(1, _mm512_extractf32x4_ps(__m512(x), 1));
  put(2, _mm512_extractf32x4_ps(__m512(x), 2)), put(3, _mm512_extractf32x4_ps(__m512(x), 3));
#elif defined(__AVX2__)
  put(0, _mm256_castps256_ps128(__m256(x))), put(1, _mm256_extractf128_ps(__m256(x), 1));
#else
  put(0, x);
#endif
}

// Transposes the square that each piece of the registers makes.
template <class E>
INLINE void transpose_pieces(Vector<E> (&rows)[window<E>]) {
  constexpr int n = window<E>;
  for (int round = 1; round < n; round *= 2) {
    Vector<E> next[n];
    for (int i = 0; i < n / 2; ++i) {
      next[2 * i] = shuffle<Interleaving<lanes_of<E>, n, false>>(rows[i], rows[i + n / 2]);
      next[2 * i + 1] = shuffle<Interleaving<lanes_of<E>, n, true>>(rows[i], rows[i + n / 2]);
    }
    for (int i = 0; i < n; ++i) rows[i] = next[i];
  }
}

template <class E>
ROUTINE void load_windows(const Instruction& instruction, Machine& machine) {
  const auto load = [](char* slots, char* const* starts, bool, const int* row) {
    const Index offset = read<Index>(row + window<E>);
    Vector<E> rows[window<E>];
    for (int i = 0; i < window<E>; ++i) rows[i] = load_pieces<E>(starts + i, offset);
    transpose_pieces<E>(rows);
    for (int i = 0; i < window<E>; ++i) set_pack(slots + row[i], 0, Pack<E>(rows[i]));
  };
  each_group<lanes_of<E>, sizeof(E)>(instruction, machine, load);
}

template <class E>
ROUTINE void store_windows(const Instruction& instruction, Machine& machine) {
  const auto store = [](char* slots, char* const* starts, bool, const int* row) {
    const Index offset = read<Index>(row + window<E>);
    Vector<E> rows[window<E>];
    for (int i = 0; i < window<E>; ++i) rows[i] = get_pack<E>(slots + row[i], 0).lanes;
    transpose_pieces<E>(rows);
    for (int i = 0; i < window<E>; ++i) store_pieces<E>(starts + i, offset, rows[i]);
  };
  each_group<lanes_of<E>, sizeof(E)>(instruction, machine, store);
}

// One number of each problem, which is a `T` in memory and an `S` in its slot.
template <class T, class S>
ROUTINE void load(const Instruction& instruction, Machine& machine) {
  constexpr int lanes = lanes_of<S>;
  const auto load = [](char* slots, char* const* starts, bool is_dense, const int* row) {
    const Index offset = read<Index>(row + 1);
    Vector<S> x{};
    if (std::is_same_v<T, S> && is_dense) {
      x = read<Vector<S>>(starts[0] + offset);
    } else {
      using Bits = std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>;
      for (int i = 0; i < lanes; ++i) x[i] = stored(T(read<Bits>(starts[i] + offset)));
    }
    std::memcpy(__builtin_assume_aligned(slots + row[0], vector_bytes), &x, sizeof x);
  };
  each_group<lanes, sizeof(S)>(instruction, machine, load);
}

template <class T, class S>
ROUTINE void store(const Instruction& instruction, Machine& machine) {
  constexpr int lanes = lanes_of<S>;
  const auto store = [](char* slots, char* const* starts, bool is_dense, const int* row) {
    const Index offset = read<Index>(row + 1);
    const char* slot = slots + row[0];
    if (std::is_same_v<T, S> && is_dense) {
      return store_whole<S>(reinterpret_cast<S*>(starts[0] + offset), read<Vector<S>>(slot));
    }
    for (int i = 0; i < lanes; ++i) {
      const T x = T(read<S>(slot + i * sizeof(S)));
      std::memcpy(starts[i] + offset, &x, sizeof x);
    }
  };
  each_group<lanes, sizeof(S)>(instruction, machine, store);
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
