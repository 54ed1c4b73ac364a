// The elementwise instructions on real and complex numbers that take only a few steps.
#pragma once

#include "kernels/scalar/division.hpp"
#include "packwise.hpp"

namespace xla_linalg::fused {

// It only moves bits, so it serves integers and booleans too.
template <class E>
void where(const Instruction& instruction, Machine& machine) {
  using X = Column<E, Pack<E>>;
  each_row(instruction, machine, [](char* block, const int* entries) {
    const Offsets<4> slots(entries);
    const Index* row = slots.at;
    apply<E, short_function>([](Mask marks, Pack<E> x, Pack<E> y) { return choose(marks, x, y); },
                             X(block, row), Column<E, Mask>(block, row + 1), X(block, row + 2),
                             X(block, row + 3));
  });
}

// Of all that a row reads. It only joins bits, so it serves booleans too.
template <class E>
void any_nonzero(const Instruction& instruction, Machine& machine) {
  const Index columns = instruction.columns;
  each_row(instruction, machine, [=](char* block, const int* row) {
    Vector<int> bits[packs_of<E>] = {};
#pragma GCC unroll 1
    for (Index k = 1; k < columns; ++k) {
      for (int pack = 0; pack < packs_of<E>; ++pack) {
        bits[pack] |= Vector<int>(get_pack<E>(block + row[k], pack).lanes);
      }
    }
    for (int pack = 0; pack < packs_of<E>; ++pack) {
      Column<E, Mask>(block, Offsets<1>(row).at).set(pack, Pack<E>(Vector<E>(bits[pack])) != 0);
    }
  });
}

// Reads a number, and then the fields of a `Divisor`.
template <class T>
void divide_prepared(const Instruction& instruction, Machine& machine) {
  using E = ElementOf<T>;
  using X = Column<E, T>;
  const auto divided = [](T x, T inverse, Pack<E> factor) {
    return Divisor<T>{inverse, factor}.divide(x);
  };
  each_row(instruction, machine, [=](char* block, const int* entries) {
    const Offsets<3 * X::count + 1> slots(entries);
    const Index* row = slots.at;
    apply<E, short_function>(divided, X(block, row), X(block, row + X::count),
                             X(block, row + 2 * X::count),
                             Column<E, Pack<E>>(block, row + 3 * X::count));
  });
}

// A row ends in the bits of a constant, or in the place of a call's number among the words.
template <class Bits, bool IsPassed>
void fill(const Instruction& instruction, Machine& machine) {
  each_row(instruction, machine, [&](char* block, const int* row) {
    const Index word = read<Index>(row + 1);
    const Bits bits = IsPassed ? machine.words[word] : word;
    for (int i = 0; i < block_size; ++i) entries<Bits>(block + row[0])[i] = bits;
  });
}

template <class T>
Function real_arithmetic(std::string_view name) {
  using E = ElementOf<T>;
  using Bits = std::conditional_t<is_single<E>, int, Index>;
  static const Named table[] = {
      SHORT_UNARY(copy, x),
      SHORT_UNARY(negative, -x),
      SHORT_UNARY(abs, fabs(x)),
      SHORT_UNARY(sqrt, sqrt(x)),
      SHORT_BINARY(add, x + y),
      SHORT_BINARY(subtract, x - y),
      SHORT_BINARY(multiply, x * y),
      SHORT_BINARY(divide, x / y),
      SHORT_BINARY(equal, x == y),
      SHORT_BINARY(not_equal, x != y),
      SHORT_BINARY(less, x < y),
      SHORT_BINARY(less_equal, x <= y),
      {"where", where<E>},
      {"any", any_nonzero<E>},
      {"divide_prepared", divide_prepared<T>},
      {"constant", fill<Bits, false>},
      {"number", fill<Bits, true>},
  };
  return find(table, name);
}

template <class T>
Function complex_arithmetic(std::string_view name) {
  static const Named table[] = {
      SHORT_BINARY(multiply, xla_linalg::multiply(x, y)),
      {"divide_prepared", divide_prepared<T>},
  };
  return find(table, name);
}

}  // namespace xla_linalg::fused
