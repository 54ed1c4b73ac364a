// The two ways in which a warp sums products for its part of a tile.
//
// Each has `add(a, b)`, which adds the sum over k < 8 of a(i, k) b(j, k) to entry (i, j), for
// `Down` by `Across` fragments of 16x8. A lane keeps the entries that `warp::multiply_add` gives
// it.
#pragma once

#include "../group.hpp"

namespace xla_linalg::grid {

// Without tensor cores.
template <class T, int Down, int Across>
struct PlainSums {
  T at[Down][Across][4] = {};

  template <class A, class B>
  INLINE void add(A a, B b) {
    const int g = warp::lane() / 4, t = warp::lane() % 4;
#pragma unroll
    for (int k = 0; k < 8; ++k) {
#pragma unroll
      for (int f = 0; f < Down * Across * 4; ++f) {
        const int m = f / 4 / Across, n = f / 4 % Across, slot = f % 4;
        const T left = a(16 * m + g + slot / 2 * 8, k), right = b(8 * n + 2 * t + slot % 2, k);
        at[m][n][slot] = add_product(at[m][n][slot], left, right);
      }
    }
  }

  INLINE T value(int m, int n, int slot) const { return at[m][n][slot]; }
};

// On the float64 tensor cores, for float32 too. Its products are exact there, and need no care for
// their range. That is also faster than three products of split operands in TF32.
template <class T, int Down, int Across>
struct TensorSums {
  double at[Down][Across][1 + is_complex<T>][4] = {};

  template <class A, class B>
  INLINE void add(A a, B b) {
    const int g = warp::lane() / 4, t = warp::lane() % 4;
    Operand<2> right[Across];
#pragma unroll
    for (int f = 0; f < 2 * Across; ++f) right[f / 2].set(f % 2, b(f / 2 * 8 + g, t + f % 2 * 4));
#pragma unroll
    for (int m = 0; m < Down; ++m) {
      Operand<4> left;
#pragma unroll
      for (int f = 0; f < 4; ++f) left.set(f, a(16 * m + g + f % 2 * 8, t + f / 2 * 4));
#pragma unroll
      for (int n = 0; n < Across; ++n) {
        warp::multiply_add(at[m][n][0], left.re, right[n].re);
        if constexpr (is_complex<T>) {
          warp::multiply_add(at[m][n][1], left.re, right[n].im);
          warp::multiply_add(at[m][n][0], left.minus_im, right[n].im);
          warp::multiply_add(at[m][n][1], left.im, right[n].re);
        }
      }
    }
  }

  INLINE T value(int m, int n, int slot) const {
    T x = from_real<T>(at[m][n][0][slot]);
    if constexpr (is_complex<T>) x.im = at[m][n][1][slot];
    return x;
  }

 private:
  template <int Count>
  struct Operand {
    double re[Count], im[Count], minus_im[Count];

    INLINE void set(int slot, T x) {
      re[slot] = real_part(x);
      if constexpr (is_complex<T>) im[slot] = x.im, minus_im[slot] = -im[slot];
    }
  };
};

template <bool OnTensorCores, class T, int Down, int Across>
INLINE auto zero_sums() {
  if constexpr (OnTensorCores) return TensorSums<T, Down, Across>{};
  if constexpr (!OnTensorCores) return PlainSums<T, Down, Across>{};
}

}  // namespace xla_linalg::grid
