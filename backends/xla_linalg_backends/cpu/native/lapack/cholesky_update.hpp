// The rotations of kernels/in_memory/cholesky_update.hpp for one matrix, along its columns.
#pragma once

#include "direct.hpp"

namespace xla_linalg::lapack {

// Annihilates v[0] against the positive l[0]. Returns false if that leaves no positive pivot.
template <class T, bool Downdates>
bool rotate_into(T* __restrict l, T* __restrict v, Index count) {
  using Real = RealOf<T>;
  const Real pivot = std::real(l[0]), size = std::abs(v[0]);
  const Real length = Downdates ? pivot * std::sqrt((pivot - size) / pivot * (1 + size / pivot))
                                : std::hypot(pivot, size);
  if (!is_within(length, least_pivot<T>)) return false;
  const Real longer = Downdates ? pivot : length;
  const Real cosine = (Downdates ? length : pivot) / longer, secant = pivot / length;
  const T sine = v[0] / longer;
  T conjugated = sine;
  if constexpr (is_complex<T>) conjugated = std::conj(sine);
  l[0] = length;
  for (Index i = 1; i < count; ++i) {
    const T old = l[i], taken = times(conjugated, v[i]);
    l[i] = Downdates ? (old - taken) * secant : old * cosine + taken;
    v[i] = v[i] * cosine - times(sine, Downdates ? l[i] : old);
  }
  return true;
}

template <class T, bool Downdates>
bool cholesky_update(Operands& on) {
  const Index n = on.job.inputs[0].rows;
  const Matrix<T> l = on.output<T>(0, n, n).transposed(), v = on.copied(on.input<T>(1));
  copy_lower(on.input<T>(0), l), keep_triangle(l, false);
  for (Index j = 0; j < n; ++j) {
    T* column = &l(j, j);
    // A factor that comes from QR may have a diagonal that is not positive.
    if (const RealOf<T> pivot = std::abs(*column); *column != pivot) {
      if (!is_within(pivot, least_pivot<T>)) return false;
      const T phase = pivot / *column;
      for (Index i = 1; i < n - j; ++i) column[i] = times(column[i], phase);
      *column = pivot;
    }
    for (Index c = 0; c < v.columns; ++c) {
      if (!rotate_into<T, Downdates>(column, &v(j, c), n - j)) return false;
    }
    // NaN and inf in either operand spread to the result.
    if (!is_finite(Matrix<T>{column, n - j, 1, 1, n})) return false;
  }
  transpose_in_place(l.data, n);
  return true;
}

}  // namespace xla_linalg::lapack
