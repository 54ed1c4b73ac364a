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
INLINE int triangular_stein(Left r, Right s, SharedFragment<T, M, N, Lanes> y,
                            SharedFragment<T, M, N, Lanes> scratch, bool) {
  using Routines = eig::Triangular<T, Lanes>;
  return finish_triangular<false>(y, Routines::template sylvester<true>(M, N, r, s, y, scratch));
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

}  // namespace xla_linalg
