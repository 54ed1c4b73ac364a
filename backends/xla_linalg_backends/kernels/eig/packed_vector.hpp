// How complex eigenvectors fit in a matrix of the input's type.
#pragma once

#include "numbers.hpp"
#include "team.hpp"

namespace xla_linalg::eig {

// Vector j. In a real matrix, the second of a conjugate pair has its real part in its own column
// and its imaginary part in the one before. The first is not stored.
template <class T>
struct PackedVector {
  using Value = ComplexOf<T>;

  View<T> columns;
  int j;
  BoolOf<T> stored, paired;

  INLINE PackedVector(View<T> columns, const Value* values, int j)
      : columns(columns),
        j(j),
        stored(BoolOf<T>(is_complex<T>) || values[j].im <= 0),
        paired(BoolOf<T>(!is_complex<T>) && values[j].im < 0) {}

  INLINE Value operator[](int i) const {
    if constexpr (is_complex<T>) {
      return columns(i, j);
    } else {
      return {columns(i, j), any(paired) ? choose(paired, columns(i, j - 1), T{}) : T{}};
    }
  }

  INLINE void set(int i, Value x) const {
    if constexpr (is_complex<T>) {
      columns(i, j) = x;
    } else {
      store_if(stored, columns(i, j), x.re);
      if (j > 0) store_if(paired, columns(i, j - 1), x.im);
    }
  }

  // Entry i, whether or not the vector is stored.
  INLINE Value unpacked(int i) const {
    if constexpr (!is_complex<T>) {
      if (any(!stored)) return choose(stored, (*this)[i], Value{columns(i, j + 1), -columns(i, j)});
    }
    return (*this)[i];
  }
};

}  // namespace xla_linalg::eig
