// Sylvester equations, roots and logarithms of Schur forms, for generated programs. Each is
// collective in the warp, and returns a failure code. A failed matrix has a result of NaN.
#pragma once

#include "../eig/triangular.hpp"
#include "program.hpp"

namespace xla_linalg {

template <bool Upper, class T, int M, int N, class Lanes>
INLINE int finish_triangular(SharedFragment<T, M, N, Lanes> y, bool failed) {
  if (Upper || failed) {
    Lanes::each_entry(M, N, [&](int i, int j) {
      if (failed || i > j) y(i, j) = choose(failed, not_a_number<T>(), T{});
    });
  }
  return failed;
}

template <class Left, class Right, class T, int M, int N, class Lanes>
INLINE int triangular_sylvester(Left r, Right s, SharedFragment<T, M, N, Lanes> y, bool) {
  using Routines = eig::Triangular<T, Lanes>;
  return finish_triangular<false>(y, Routines::template sylvester<false>(M, N, r, s, y, y));
}

template <class Left, class Right, class T, int M, int N, class Lanes>
INLINE int triangular_stein(Left r, Right s, SharedFragment<T, M, N, Lanes> y, T d,
                            SharedFragment<T, M, N, Lanes> w, bool) {
  using Routines = eig::Triangular<T, Lanes>;
  return finish_triangular<false>(y, Routines::template sylvester<true>(M, N, r, s, y, w, d));
}

template <class T, int N, class Lanes>
INLINE int triangular_root(SharedFragment<T, N, N, Lanes> t, bool) {
  return finish_triangular<true>(t, eig::Triangular<T, Lanes>::root(N, t));
}

template <class T, int N, class Lanes>
INLINE int triangular_log(SharedFragment<T, N, N, Lanes> t, SharedFragment<T, N, N, Lanes> result,
                          bool active) {
  return finish_triangular<true>(result,
                                 eig::Triangular<T, Lanes>::logarithm(N, t, result, active));
}

// For a whole warp's matrix. The pitch is odd, to spread the banks.
template <class T, int N>
struct DoubledTriangle {
  T entries[2 * N][2 * N + 1];
};

// Replaces e by the upper right block of the logarithm of [[t, e], [0, t]].
template <class T, int N>
INLINE int triangular_log_along(SharedFragment<T, N, N, Group<32>> t,
                                SharedFragment<T, N, N, Group<32>> e,
                                DoubledTriangle<T, N>& doubled) {
  using Warp = Group<32>;
  const auto whole = [&](int i, int j) -> T& { return doubled.entries[i][j]; };
  Warp::each_entry(N, N, [&](int j, int i) {
    whole(i, j) = whole(N + i, N + j) = t(i, j), whole(i, N + j) = e(i, j);
  });
  Warp::sync();
  // The rest of the result is not wanted, so a spare entry serves each column.
  const auto result = [&](int i, int j) -> T& {
    return i < N && j >= N ? e(i, j - N) : whole(j, 2 * N);
  };
  return finish_triangular<false>(e,
                                  eig::Triangular<T, Warp>::logarithm(2 * N, whole, result, true));
}

}  // namespace xla_linalg
