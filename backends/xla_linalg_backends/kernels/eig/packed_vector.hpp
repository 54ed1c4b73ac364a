// How complex eigenvectors fit in a matrix of the input's type.
#pragma once

#include "numbers.hpp"
#include "indexing.hpp"

namespace xla_linalg::eig {

// Vector j. In a real matrix, the second of a conjugate pair has its real part in its own column
// and its imaginary part in the one before. The first is not stored.
template <class T>
struct PackedVector {
  using Real = RealOf<T>;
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
      store_if(stored, columns(i, j), x);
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

  // The same vector, which counts as not stored where the condition is false.
  INLINE PackedVector masked(BoolOf<T> condition) const {
    PackedVector v = *this;
    v.stored = stored && condition;
    v.paired = paired && condition;
    return v;
  }

  // To length 1, with its largest entry real and positive.
  INLINE void normalize() const {
    const PackedVector& v = *this;
    if (!any(v.stored)) return;
    const int n = columns.rows;
    IntOf<T> bits = 0;
    Thread::each(0, n, [&](int i) { bits = max(bits, exponent_bits(v[i])); });
    const Real factor = Scaling<Real>(bits).factor;
    Real squares = 0, peak_square = 0;
    Value peak{};
    IntOf<T> peak_row = 0;
#pragma unroll 1
    for (int i = 0; i < n; ++i) {
      const Value entry = scale(v[i], factor);
      const Real square = squared_modulus(entry);
      const BoolOf<T> higher = square > peak_square;
      squares += square;
      peak_square = choose(higher, square, peak_square);
      peak = choose(higher, entry, peak);
      peak_row = choose(higher, IntOf<T>(i), peak_row);
    }
    const Value phase = scale(conjugate(peak), Real(1) / sqrt(squares * peak_square));
    const Value real_peak = as_complex(sqrt(peak_square / squares));
#pragma unroll 1
    for (int i = 0; i < n; ++i) {
      v.set(i, choose(peak_row == i, real_peak, multiply(scale(v[i], factor), phase)));
    }
  }
};

}  // namespace xla_linalg::eig
