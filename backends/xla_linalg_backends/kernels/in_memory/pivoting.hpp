// Choosing a pivot, and acting on a choice that differs among the matrices in lockstep.
#pragma once

#include "../group.hpp"
#include "../scalar/division.hpp"
#include "../thread_warp/view.hpp"

namespace xla_linalg {

template <class Real>
struct Largest {
  Real size;
  IntOf<Real> index;

  // Collective. The first of the greatest `size_of(i)`. Each warp of a block finds it by itself.
  template <class Threads, class Size>
  static INLINE Largest of(int begin, int end, Size size_of) {
    using Warp = typename Threads::Warp;
    Largest own{Real(0), IntOf<Real>(begin)};
    Warp::each(begin, end, [&](int i) {
      const Real size = size_of(i);
      own.index = choose(size > own.size, IntOf<Real>(i), own.index);
      own.size = choose(size > own.size, size, own.size);
    });
    if constexpr (Threads::size != 1) {
      const Real size = Warp::reduce(own.size, [](Real a, Real b) { return choose(a > b, a, b); });
      own = {size, end - Warp::maximum(own.size == size ? end - own.index : 0)};
    }
    return own;
  }
};

// Calls `visit(i, mask)` for each i from `begin` to `end` that a wanted lane of `index` has. A
// plain integer is visited once whatever it is, so that the visit may be collective.
template <class Int, class Visit>
INLINE void each_value(Int index, BoolOf<Int> wanted, int begin, int end, Visit visit) {
  if constexpr (is_pack<Int>) {
    for (int i = begin; i < end; ++i) {
      const BoolOf<Int> mask = wanted && index == i;
      if (any(mask)) visit(i, mask);
    }
  } else {
    visit(index, wanted);
  }
}

// a / b, where b may be real. It is exact where proportional rows must cancel.
template <class T, class Bottom>
INLINE T quotient(T a, Bottom b) {
  if constexpr (is_complex<Bottom>) {
    return Divisor<T>::of(b).multiplier(a, b);
  } else {
    return map_parts(a, [=](Bottom part) { return part / b; });
  }
}

// Collective. It reads row i up to column i + `reach`.
template <class Threads, class T>
INLINE BoolOf<T> is_finite_up_to(View<T> x, int reach) {
  BoolOf<T> passed = true;
  Threads::each(0, x.rows, [&](int i) {
    FiniteCheck<T> check;
    each_along(min(i + reach + 1, x.columns), [&](int j) { check.add(x(i, j)); });
    passed = passed && check.passed();
  });
  return Threads::all(passed);
}

}  // namespace xla_linalg
