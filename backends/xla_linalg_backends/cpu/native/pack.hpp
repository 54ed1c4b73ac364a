// The numbers that the algorithms of kernels/ compute with on a CPU: a lane for each matrix.
#pragma once

#include "vector.hpp"
#include "kernels/scalar/arithmetic.hpp"

namespace xla_linalg {

// All of a lane's bits are set, or none.
struct Mask {
  Vector<int> bits;

  Mask() = default;
  INLINE Mask(bool value) : bits(Vector<int>{} - value) {}
  INLINE explicit Mask(Vector<int> bits) : bits(bits) {}

  friend INLINE Mask operator!(Mask a) { return Mask(~a.bits); }
  friend INLINE Mask operator&&(Mask a, Mask b) { return Mask(a.bits & b.bits); }
  friend INLINE Mask operator||(Mask a, Mask b) { return Mask(a.bits | b.bits); }
  friend INLINE bool any(Mask a) { return any_set(a.bits); }

  template <class Value>
  friend INLINE Value blend(Mask condition, Value a, Value b) {
    a.lanes = decltype(a.lanes)(condition.bits < 0 ? Vector<int>(a.lanes) : Vector<int>(b.lanes));
    return a;
  }
};

#define DEFINE_ARITHMETIC(Type, op) \
  friend INLINE Type operator op(Type a, Type b) { return Type(a.lanes op b.lanes); }
#define DEFINE_COMPARISON(Type, op) \
  friend INLINE Mask operator op(Type a, Type b) { return Mask(Vector<int>(a.lanes op b.lanes)); }
#define DEFINE_OPERATORS(Type)                                                                   \
  DEFINE_ARITHMETIC(Type, +)                                                                     \
  DEFINE_ARITHMETIC(Type, -)                                                                     \
  DEFINE_COMPARISON(Type, ==)                                                                    \
  DEFINE_COMPARISON(Type, !=)                                                                    \
  DEFINE_COMPARISON(Type, <)                                                                     \
  DEFINE_COMPARISON(Type, <=)                                                                    \
  DEFINE_COMPARISON(Type, >)                                                                     \
  DEFINE_COMPARISON(Type, >=)                                                                    \
  INLINE void operator+=(Type other) { lanes += other.lanes; }                                   \
  friend INLINE Type operator-(Type a) { return Type(-a.lanes); }                                \
  friend INLINE Type min(Type a, Type b) { return Type(a.lanes < b.lanes ? a.lanes : b.lanes); } \
  friend INLINE Type max(Type a, Type b) { return Type(a.lanes > b.lanes ? a.lanes : b.lanes); }

// A lane as wide as a double holds its integer twice, since only AVX-512 has all the 64-bit
// operations.
struct Ints {
  Vector<int> lanes;

  Ints() = default;
  INLINE Ints(int value) : lanes(Vector<int>{} + value) {}
  INLINE explicit Ints(Vector<int> lanes) : lanes(lanes) {}

  DEFINE_OPERATORS(Ints)
  DEFINE_ARITHMETIC(Ints, &)
  DEFINE_ARITHMETIC(Ints, |)
  friend INLINE Ints operator>>(Ints a, int count) { return Ints(a.lanes >> count); }
  friend INLINE Ints operator<<(Ints a, int count) { return Ints(a.lanes << count); }

  template <class Element>
  INLINE int get(int lane) const {
    return lanes[lane * sizeof(Element) / sizeof(int)];
  }

  template <class Element>
  INLINE void set(int lane, int value) {
    constexpr int copies = sizeof(Element) / sizeof(int);
    for (int copy = 0; copy < copies; ++copy) lanes[lane * copies + copy] = value;
  }
};

template <class Element>
struct Pack {
  Vector<Element> lanes;

  Pack() = default;
  INLINE Pack(Element value) : lanes(value - Vector<Element>{}) {}
  INLINE explicit Pack(Vector<Element> lanes) : lanes(lanes) {}

  INLINE explicit Pack(Ints whole) {
    if constexpr (is_single<Element>) {
      lanes = __builtin_convertvector(whole.lanes, Vector<Element>);
    } else {  // Places the integer, made positive, in the last digits of 2^52.
      lanes = Vector<Element>((Words(whole.lanes) >> 32) ^ 0x4330000080000000) - (0x1p52 + 0x1p31);
    }
  }

  DEFINE_OPERATORS(Pack)
  DEFINE_ARITHMETIC(Pack, *)
  DEFINE_ARITHMETIC(Pack, /)

  friend INLINE Pack fma(Pack a, Pack b, Pack c) {
    return Pack(multiply_add(a.lanes, b.lanes, c.lanes));
  }
  friend INLINE Pack reciprocal(Pack x) { return 1 / x; }
  friend INLINE Pack sqrt(Pack x) { return Pack(square_roots(x.lanes)); }

  friend INLINE Pack fabs(Pack x) {
    return Pack(Vector<Element>(Words(x.lanes) & ~Words(Pack(-0.0).lanes)));
  }

#if defined(__AVX2__) || defined(__aarch64__)
  // That of pivots.hpp takes one more instruction, to copy its zero.
  friend INLINE Pack subtract_rounded_product(Pack sum, Pack a, Pack b) {
    return Pack(sum.lanes - in_register(a.lanes * b.lanes));
  }
#endif

#if !defined(__FMA__) && !defined(__ARM_FEATURE_FMA)
  // The correction of division.hpp needs a product that is not rounded.
  friend INLINE Pack corrected_quotient(Pack a, Pack b, Pack) { return a / b; }
#endif

  friend INLINE Ints high_bits(Pack x) {
    const auto words = Vector<int>(x.lanes);
    return Ints(is_single<Element> ? words : shuffle<HighWords>(words, words));
  }

  friend INLINE void set_high_bits(Pack& x, Ints bits) {
    x.lanes = Vector<Element>(Words(bits.lanes) << (is_single<Element> ? 0 : 32));
  }

 private:
  using Words = Vector<unsigned long long>;

  struct HighWords {
    static constexpr int source(int lane) { return lane | 1; }
  };
};

template <>
struct ScalarTraits<Ints> : ScalarTraits<int> {
  using Bool = Mask;
};

template <class E>
struct ScalarTraits<Pack<E>> : ScalarTraits<E> {
  using Element = E;
  using Real = Pack<E>;
  using Int = Ints;
  using Bool = Mask;
};

// What each lane of a real or complex pack is made of.
template <class T>
using ElementOf = typename ScalarTraits<T>::Element;

}  // namespace xla_linalg
