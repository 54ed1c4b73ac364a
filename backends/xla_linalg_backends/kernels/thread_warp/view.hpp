// A matrix in memory, with its size and strides known at run time.
#pragma once

#include "../scalar/arithmetic.hpp"

namespace xla_linalg {

template <class T, class Stride = Index>
struct View {
  T* entries;
  int rows, columns;
  Stride down, across;

  struct Column {
    T* entries;
    Index down;

    INLINE T& operator[](int i) const { return entries[i * down]; }
  };

  INLINE T& operator()(int i, int j) const {
    return (entries + Index(j) * across)[Index(i) * down];
  }
  INLINE Column operator[](int j) const { return {entries + j * across, down}; }

  INLINE View transposed() const { return {entries, columns, rows, across, down}; }
  INLINE View first_rows(int count) const { return {entries, count, columns, down, across}; }

  // The block from entry (i, j) to the last.
  INLINE View from(int i, int j) const {
    return {&(*this)(i, j), rows - i, columns - j, down, across};
  }

  template <class Visit>
  INLINE void each(Visit visit) const {
    for (int j = 0; j < columns; ++j) {
      for (int i = 0; i < rows; ++i) visit(i, j);
    }
  }
};

// Narrow strides halve the cost of an address, and spare the blocked routines a spill.
template <class T>
using NarrowView = View<T, int>;

template <class T>
INLINE View<T> view_of_one(T& x) {
  return {&x, 1, 1, 1, 1};
}

template <class T>
INLINE void set_identity(View<T> x) {
  x.each([&](int i, int j) { x(i, j) = i == j ? T{1} : T{}; });
}

template <class T>
INLINE BoolOf<T> is_finite(View<T> x) {
  FiniteCheck<T> check;
  x.each([&](int i, int j) { check.add(x(i, j)); });
  return check.passed();
}

}  // namespace xla_linalg
