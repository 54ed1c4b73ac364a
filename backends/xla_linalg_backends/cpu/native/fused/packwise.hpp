// Applies a function of packs to slots.
#pragma once

#include "machine.hpp"

namespace xla_linalg::fused {

// The slots of one value, seen in packs of `Element`.
template <class Element, class T>
struct Column {
  static constexpr int count = 1;
  char* slot;

  INLINE Column(char* block, const Index* row) : slot(block + row[0]) {}
  INLINE T get(int pack) const { return get_pack<Element>(slot, pack); }
  INLINE void set(int pack, T x) const { set_pack(slot, pack, x); }
};

template <class Element, class Real>
struct Column<Element, Complex<Real>> {
  static constexpr int count = 2;
  Column<Element, Real> re, im;

  INLINE Column(char* block, const Index* row) : re(block, row), im(block, row + 1) {}
  INLINE Complex<Real> get(int pack) const { return {re.get(pack), im.get(pack)}; }
  INLINE void set(int pack, Complex<Real> x) const { re.set(pack, x.re), im.set(pack, x.im); }
};

// A boolean takes 32 bits, whatever was compared.
template <class Element>
struct Column<Element, Mask> {
  static constexpr int count = 1;
  typedef int Narrow __attribute__((vector_size(lanes_of<Element> * sizeof(int)), may_alias));
  using Wide = decltype(Vector<Element>{} < Vector<Element>{});
  Narrow* slot;

  INLINE Column(char* block, const Index* row) : slot(reinterpret_cast<Narrow*>(block + row[0])) {}
  INLINE Mask get(int pack) const {
    return Mask(Vector<int>(__builtin_convertvector(slot[pack], Wide)));
  }
  INLINE void set(int pack, Mask x) const {
    slot[pack] = __builtin_convertvector(Wide(x.bits), Narrow);
  }
};

// A long function's loop stays rolled, so that it is compiled once.
enum Length { short_function, long_function };

template <class Element, Length Kind, class Function, class Y, class... Xs>
INLINE void apply(Function function, Y y, Xs... xs) {
  if constexpr (Kind == short_function) {
#pragma GCC unroll 4
    for (int pack = 0; pack < packs_of<Element>; ++pack) y.set(pack, function(xs.get(pack)...));
  } else {
#pragma GCC unroll 1
    for (int pack = 0; pack < packs_of<Element>; ++pack) y.set(pack, function(xs.get(pack)...));
  }
}

template <class T, Length Kind, class Function>
INLINE void unary(const Instruction& instruction, Machine& machine, Function function) {
  using E = ElementOf<T>;
  using X = Column<E, T>;
  using Y = Column<E, decltype(function(T{}))>;
  each_row(instruction, machine, [=](char* block, const int* row) {
    const Offsets<Y::count + X::count> slots(row);
    apply<E, Kind>(function, Y(block, slots.at), X(block, slots.at + Y::count));
  });
}

template <class T, Length Kind, class Function>
INLINE void binary(const Instruction& instruction, Machine& machine, Function function) {
  using E = ElementOf<T>;
  using X = Column<E, T>;
  using Y = Column<E, decltype(function(T{}, T{}))>;
  each_row(instruction, machine, [=](char* block, const int* row) {
    const Offsets<Y::count + 2 * X::count> slots(row);
    const Index* operands = slots.at + Y::count;
    apply<E, Kind>(function, Y(block, slots.at), X(block, operands), X(block, operands + X::count));
  });
}

}  // namespace xla_linalg::fused

// Entries of a table of `Named` instructions on values of type T.
#define ON_PACKS(name, arity, length, parameters, expression)                      \
  {#name, [](const Instruction& instruction, Machine& machine) {                   \
     arity<T, length>(instruction, machine, [] parameters { return expression; }); \
   }}
#define SHORT_UNARY(name, expression) ON_PACKS(name, unary, short_function, (T x), expression)
#define SHORT_BINARY(name, expression) \
  ON_PACKS(name, binary, short_function, (T x, T y), expression)
#define LONG_UNARY(name) ON_PACKS(name, unary, long_function, (T x), name(x))
#define LONG_BINARY(name) ON_PACKS(name, binary, long_function, (T x, T y), name(x, y))
