// The ways in which a warp sums products for its part of a tile.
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

// A fragment on the float64 tensor cores. Products of float32 numbers are exact there.
struct DoubleFragment {
  template <int Count>
  struct Operand {
    double at[Count];

    INLINE void set(int slot, double x) { at[slot] = x; }
  };

  double sum[4] = {};

  INLINE void add(const Operand<4>& a, const Operand<2>& b) { warp::multiply_add(sum, a.at, b.at); }
  INLINE double value(int slot) const { return sum[slot]; }
};

// A float32 fragment from three products in TF32, as in Ootomo and Yokota, "Recovering single
// precision accuracy from Tensor Cores" (2022). An operand is high + low / 2^11, where that factor
// keeps the low part from underflow. An infinite operand gives NaN.
struct SplitFragment {
  template <int Count>
  struct Operand {
    float high[Count], low[Count];

    INLINE void set(int slot, float x) {
      set_high_bits(high[slot], (high_bits(x) + 0x1000u) & ~0x1fffu);
      low[slot] = (x - high[slot]) * 0x1p11f;
    }
  };

  float high[4] = {}, low[4] = {};

  // The tensor cores truncate their sums, so the large terms are added outside them.
  INLINE void add(const Operand<4>& a, const Operand<2>& b) {
    float term[4] = {};
    warp::multiply_add(term, a.high, b.high);
    warp::multiply_add(low, a.low, b.high);
    warp::multiply_add(low, a.high, b.low);
    Exactly<4>{}.each_from(0, [&](int slot) { high[slot] += term[slot]; });
  }

  INLINE float value(int slot) const { return fma(low[slot], 0x1p-11f, high[slot]); }
};

// On tensor cores. A complex product is four real ones.
template <class T, int Down, int Across, class Fragment>
struct TensorSums {
  Fragment at[Down][Across][1 + is_complex<T>];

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
        at[m][n][0].add(left.re, right[n].re);
        if constexpr (is_complex<T>) {
          at[m][n][1].add(left.re, right[n].im);
          at[m][n][0].add(left.minus_im, right[n].im);
          at[m][n][1].add(left.im, right[n].re);
        }
      }
    }
  }

  INLINE T value(int m, int n, int slot) const {
    T x = from_real<T>(at[m][n][0].value(slot));
    if constexpr (is_complex<T>) x.im = at[m][n][1].value(slot);
    return x;
  }

 private:
  template <int Count>
  struct Operand {
    typename Fragment::template Operand<Count> re, im, minus_im;

    INLINE void set(int slot, T x) {
      re.set(slot, real_part(x));
      if constexpr (is_complex<T>) im.set(slot, x.im), minus_im.set(slot, -x.im);
    }
  };
};

// `Method` of cuda/tuning/grid.py
template <int Method, class T, int Down, int Across>
INLINE auto zero_sums() {
  if constexpr (Method == 0) return PlainSums<T, Down, Across>{};
  if constexpr (Method == 1) return TensorSums<T, Down, Across, DoubleFragment>{};
  if constexpr (Method == 2) return TensorSums<T, Down, Across, SplitFragment>{};
}

}  // namespace xla_linalg::grid
