// The complex Schur form of a real one. A rotation makes each 2 x 2 block triangular, and real
// eigenvalues stay real exactly.
#pragma once

#include "numbers.hpp"
#include "indexing.hpp"

namespace xla_linalg::eig {

// The rotations make one tridiagonal matrix G, of which two spare rows below h keep what the
// subdiagonal and the values do not tell. A complex form needs none.
template <class T>
struct ComplexForm {
  using Real = RealOf<T>;
  using Value = ComplexOf<T>;

  View<T> h;
  const Value* values;

  // Collective, between barriers. A block's first column of G is the vector of its first value.
  template <class Threads>
  INLINE void find_rotations() const {
    if constexpr (!is_complex<T>) {
      const int n = h.rows;
      Threads::each(0, n, [&](int j) {
        const int up = max(j - 1, 0), down = min(j + 1, n - 1);
        const Real im = values[j].im;
        const Real half_gap = choose(im > 0, h(j, j) - h(down, down), h(up, up) - h(j, j)) * 0.5f;
        const Real below = choose(im > 0, h(down, j), h(j, up));
        const Real factor = Split<Real>(fabs(half_gap) + fabs(im) + fabs(below)).factor;
        const Real squares = squared_modulus(scale(Value{half_gap, im}, factor));
        const Real inverse_norm = factor / sqrt(fma(below * factor, below * factor, squares));
        h(n, j) = choose(im == 0, Real(1), half_gap * inverse_norm);
        h(n + 1, j) = choose(im == 0, Real(0), inverse_norm);
      });
      Threads::sync();
    }
  }

  // Entry (i, j) of z G.
  INLINE Value vector_entry(View<T> z, int i, int j) const {
    return rotated(j, false, [&](int k) { return as_complex(z(i, k)); });
  }

  // Entry (i, j) of G^H h G, above the diagonal.
  INLINE Value entry(int i, int j) const {
    return rotated(i, true, [&](int k) { return vector_entry(h, k, j); });
  }

 private:
  // The sum of x(k) G(k, j).
  template <class Entry>
  INLINE Value rotated(int j, bool conjugated, Entry x) const {
    if constexpr (is_complex<T>) {
      return x(j);
    } else {
      const int n = h.rows, up = max(j - 1, 0), down = min(j + 1, n - 1);
      const Real inverse_norm = h(n + 1, j), im = values[j].im;
      const Value own{h(n, j), im * inverse_norm};
      const Real other = choose(im > 0, h(down, j), -h(j, up)) * inverse_norm;
      Value partner;
      if constexpr (is_pack<T>) {
        partner = choose(im > 0, x(down), x(up));
      } else {
        partner = x(im > 0 ? down : up);
      }
      return add_multiple(multiply(x(j), conjugate_if(conjugated, own)), other, partner);
    }
  }
};

}  // namespace xla_linalg::eig
