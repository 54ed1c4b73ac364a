// The elementwise instructions on integers and booleans, and the conversions between dtypes.
//
// A slot holds any integer in 64 bits. The program cuts a narrower one back after each step.
#pragma once

#include "kernels/fused/real_functions.hpp"
#include "machine.hpp"

namespace xla_linalg::fused {

using xp::Unsigned;

// In a slot, all of a boolean's bits are set, or none.
template <class T>
INLINE T stored(T x) {
  return x;
}
INLINE int stored(bool x) { return -int(x); }

// The compiler vectorises what the instruction set can.
template <class T, class Function>
INLINE void lanewise(const Instruction& instruction, Machine& machine, Function function) {
  using Y = decltype(stored(function(T{}, T{})));
  const Index last = instruction.columns - 1;
  each_row(instruction, machine, [=](char* block, const int* row) {
    const auto *x = entries<T>(block + row[1]), *y = entries<T>(block + row[last]);
    auto* result = entries<Y>(block + row[0]);
#pragma GCC ivdep
#pragma GCC unroll 1
    for (int i = 0; i < block_size; ++i) result[i] = stored(function(x[i], y[i]));
  });
}

#define ON_LANES(name, expression)                                           \
  {#name, [](const Instruction& instruction, Machine& machine) {             \
     lanewise<T>(instruction, machine, [](T x, T y) { return expression; }); \
   }}
#define INTEGER_UNARY(name) ON_LANES(name, xp::name(x))
#define INTEGER_BINARY(name) ON_LANES(name, xp::name(x, y))

template <class T>
Function conversions(std::string_view name) {
  static const Named table[] = {
      ON_LANES(to_float32, float(x)),
      ON_LANES(to_float64, double(x)),
      ON_LANES(to_int64, Index(x)),
      ON_LANES(to_uint64, Unsigned(x)),
  };
  return find(table, name);
}

// The argument is the number of instructions. It is negative at the end of a loop.
inline void skip(const Instruction& instruction, Machine& machine) {
  machine.skipped = instruction.arguments[0];
}

// The rows have one mark each.
inline bool has_mark(const Instruction& instruction, Machine& machine) {
  Vector<int> marks{};
  each_row(instruction, machine, [&](char* block, const int* row) {
    for (int pack = 0; pack < packs_of<float>; ++pack) {
      marks |= Vector<int>(get_pack<float>(block + row[0], pack).lanes);
    }
  });
  return any_set(marks);
}

inline void skip_unless_marked(const Instruction& instruction, Machine& machine) {
  if (!has_mark(instruction, machine)) skip(instruction, machine);
}

inline void refuse_if_marked(const Instruction& instruction, Machine& machine) {
  if (has_mark(instruction, machine)) machine.status = out_of_range;
}

inline Function logic(std::string_view name) {
  using T = int;
  static const Named table[] = {
      ON_LANES(logical_not, ~x),
      ON_LANES(logical_and, x & y),
      ON_LANES(logical_or, x | y),
      ON_LANES(logical_xor, x ^ y),
      {"skip_unless_marked", skip_unless_marked},
      {"skip", skip},
      {"refuse_if_marked", refuse_if_marked},
  };
  return find(table, name);
}

// Those for which it matters whether there is a sign.
template <class T>
Function ordered_integers(std::string_view name) {
  static const Named table[] = {
      INTEGER_UNARY(abs),           INTEGER_UNARY(sign),
      INTEGER_BINARY(less),         INTEGER_BINARY(less_equal),
      INTEGER_BINARY(maximum),      INTEGER_BINARY(minimum),
      INTEGER_BINARY(floor_divide), INTEGER_BINARY(remainder),
      INTEGER_BINARY(pow),          INTEGER_BINARY(bitwise_right_shift),
  };
  return find(table, name);
}

inline Function any_integers(std::string_view name) {
  using T = Index;
  static const Named table[] = {
      INTEGER_UNARY(negative),     INTEGER_UNARY(bitwise_invert),      INTEGER_BINARY(add),
      INTEGER_BINARY(subtract),    INTEGER_BINARY(multiply),           INTEGER_BINARY(equal),
      INTEGER_BINARY(not_equal),   INTEGER_BINARY(bitwise_and),        INTEGER_BINARY(bitwise_or),
      INTEGER_BINARY(bitwise_xor), INTEGER_BINARY(bitwise_left_shift),
  };
  return find(table, name);
}

}  // namespace xla_linalg::fused
