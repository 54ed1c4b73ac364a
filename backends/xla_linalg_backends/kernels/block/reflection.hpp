// Applies all the reflectors of a panel at once.
#pragma once

#include "panel.hpp"

namespace xla_linalg::block {

// The panel holds V whole, with its zeros and ones. Applying its reflectors one after another
// subtracts V y from a column c, where y solves a triangular system: that of V^H V, with 1 / tau
// on the diagonal and V^H c on the right. This is known as the UT transform.
template <class T, int Width>
struct Reflection {
  // The diagonal of that system, as `substitute` uses it. A tau may be zero.
  struct Tau {
    T value;
    INLINE T divide(T x) const { return multiply(value, x); }
    INLINE Tau conjugated_if(bool condition) const { return {conjugate_if(condition, value)}; }
  };

  Chunk<T, widest_chunk<T>> gram_storage[Width * Panel<T, Width>::pitch];
  Tau taus[Width];  // conjugated for an adjoint

  // Collective. A barrier must come before it, and after.
  template <bool Adjoint, int Span, class Matrix>
  INLINE void apply(const Panel<T, Width>& v, const Matrix& matrix, int columns) {
    if (columns <= 0) return;
    const Panel<T, Width> gram(reinterpret_cast<char*>(gram_storage));
    for_columns<1>(Width, [&](const ColumnPart<1>& column) {
      T products[1][Width];
      project(v, v, column, products);
#pragma unroll
      for (int k = 0; k < Width; ++k) {
        if (column.leads(0)) gram(k, column.j(0)) = products[0][k];
      }
    });
    sync();
    using Order =
        Sweeps<Adjoint ? Sweep::general : Sweep::none, Adjoint ? Sweep::none : Sweep::general>;
    for_columns<Span>(columns, [&](const ColumnPart<Span>& column) {
      T y[Span][Width];
      project(v, matrix, column, y);
      substitute<Order, Span>(Head<T, Width, Tau>{gram, taus}, y);
      v.subtract(y, matrix, column, 0);
    });
  }

 private:
  // w = V^H c
  template <int Span, class Matrix>
  static INLINE void project(const Panel<T, Width>& v, const Matrix& matrix,
                             const ColumnPart<Span>& column, T (&w)[Span][Width]) {
#pragma unroll
    for (int k = 0; k < Span * Width; ++k) w[k / Width][k % Width] = T{};
    column.for_rows(matrix, 0, v.rows, [&](int i, T(&values)[Span], bool) {
      T row[Width];
      v.read_row(i, row);
#pragma unroll
      for (int s = 0; s < Span; ++s) {
#pragma unroll
        for (int k = 0; k < Width; ++k)
          w[s][k] = add_product(w[s][k], conjugate(row[k]), values[s]);
      }
    });
#pragma unroll
    for (int s = 0; s < Span; ++s) column.sum(w[s]);
  }
};

}  // namespace xla_linalg::block
