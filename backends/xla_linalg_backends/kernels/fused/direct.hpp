// LU, Cholesky, QR and the triangular solves, in the forms that generated programs call. Each
// function is collective.
#pragma once

#include "../thread_warp/cholesky.hpp"
#include "../thread_warp/determinant.hpp"
#include "../thread_warp/qr.hpp"
#include "program.hpp"

namespace xla_linalg {

// The lanes leave the rows of P A = L U in order in `factors`, and the row of A that each was in
// `origins`.
template <class T, int N, class Lanes>
INLINE auto lu_into(const Fragment<T, N, N, Lanes>& a, SharedFragment<T, N, N, Lanes> factors,
                    SharedFragment<int, 1, N, Lanes> origins) {
  const auto lu = [&] {
    if constexpr (N <= 10) {
      return lu_factor(a);
    } else {
      copy(a, factors);
      return lu_factor(factors);
    }
  }();
  Lanes::sync();
  a.slots_from(0, [&](int r) {
    if (!a.holds(r)) return;
    factors.write_row(lu.positions[r], lu.matrix.at[r]);
    origins(0, lu.positions[r]) = lu.origins[r];
  });
  Lanes::sync();
  return lu;
}

// In LAPACK's form. A matrix that is not finite has no exchanges.
template <class T, int N, class Lanes>
INLINE auto pivots_of(const Lu<T, N, Lanes>& lu) {
  Fragment<int, 1, N, Thread> pivots;
  lu.list_exchanges([&](int k, int row) { pivots.at[0][k] = (lu.info <= N ? row : k) + 1; });
  return pivots;
}

// The row of A that each row of P A is, from LAPACK's pivots.
template <class Lanes, int N>
INLINE auto origins_of(const Fragment<int, 1, N, Thread>& pivots) {
  Checked<Fragment<int, N, 1, Lanes>> origins;
  FailureCheck check(N);
  origins.matrix.fill([](int i, int) { return i; });
#pragma unroll
  for (int k = N - 1; k >= 0; --k) {
    const int other = check.require_exchange(pivots.at[0][k], k);
    origins.matrix.each([&](int, int, int& row) {
      row = row == k ? other : row == other ? k : row;
    });
  }
  origins.info = check.severity;
  return origins;
}

template <class T, int N, class Lanes>
INLINE Determinant<T> determinant_of(const Fragment<T, N, 1, Lanes>& diagonal,
                                     const Fragment<int, N, 1, Lanes>& pivots) {
  Determinant<T> determinant;
  FailureCheck check(N);
  int exchanges = 0;
  diagonal.slots_from(0, [&](int r) {
    if (!diagonal.holds(r)) return;
    determinant.include(diagonal.at[r][0]);
    check.require_nonzero(diagonal.at[r][0], Lanes::global_index(r));
    exchanges += pivots.at[r][0] != Lanes::global_index(r) + 1;
  });
  check.require_finite(diagonal.is_finite());
  const int info = check.code(Lanes::maximum(check.severity));
  determinant.template combine<Lanes>(Lanes::sum(exchanges), info, N);
  return determinant;
}

// `info` is what is known of the factors already. Unless it `Checks` them, that is all.
template <class Sweeps, bool Checks, class T, int N, class Lanes, Layout Kind>
INLINE auto known_factors(const Fragment<T, N, N, Lanes, Kind>& a, int info) {
  auto factors = triangular_factors<Sweeps>(a);
  factors.info = Checks ? max(factors.info, info) : info;
  return factors;
}

// For a few right-hand sides.
template <class Sweeps, bool Checks, class T, int N, int K, class Lanes, Layout Kind>
INLINE auto substituted(const Fragment<T, N, N, Lanes, Kind>& a, const Fragment<T, N, K, Lanes>& b,
                        int info) {
  const auto factors = known_factors<Sweeps, Checks>(a, info);
  return Checked<Fragment<T, N, K, Lanes>>{solve_by_rows<Sweeps>(factors, b), factors.info};
}

// Every lane reads the rows from a tile, and gets each divisor from the lane that made it.
template <class T, int N, class Lanes>
struct TiledFactors {
  SharedFragment<T, N, N, Lanes> matrix;
  const Divisor<T>* divisors;
  int info;

  INLINE Divisor<T> divisor(int i) const {
    const Divisor<T>& own = divisors[i / Lanes::size];
    return {Lanes::broadcast(own.inverse_mantissa, i % Lanes::size),
            Lanes::broadcast(own.factor, i % Lanes::size)};
  }

  INLINE void read_row(int i, T* row) const {
    forget_memory();
    matrix.template read_row<true>(i, row);
  }
};

// For many. Several lanes need `a` in shared memory.
template <class Sweeps, bool Checks, class T, int N, int K, class Lanes, Layout Kind>
INLINE auto substituted(const Fragment<T, N, N, Lanes, Kind>& a, ColumnFragment<T, N, K, Lanes> x,
                        int info) {
  const auto factors = known_factors<Sweeps, Checks>(a, info);
  if constexpr (Lanes::size == 1) {
    solve_by_columns<Sweeps>(factors, x);
  } else {
    solve_by_columns<Sweeps>(TiledFactors<T, N, Lanes>{a, factors.divisors, factors.info}, x);
  }
  return Checked<decltype(x)>{x, factors.info};
}

// The same in rolled loops, where x lies. A lane has its own columns, and needs no barrier.
template <int Kind, bool Forward, class T, int N, int K, class Lanes>
INLINE void substitute_column(SharedFragment<T, N, N, Lanes> a, SharedFragment<T, N, K, Lanes> x,
                              int column) {
#pragma unroll 1
  for (int step = 0; step < N * (Kind != Sweep::none); ++step) {
    const int i = Forward ? step : N - 1 - step;
    T sum = x(i, column);
#pragma unroll 4
    for (int earlier = 0; earlier < step; ++earlier) {
      const int j = Forward ? earlier : N - 1 - earlier;
      sum = subtract_product(sum, a(i, j), x(j, column));
    }
    x(i, column) = Kind == Sweep::general ? Divisor<T>::of(a(i, i)).divide(sum) : sum;
  }
}

template <class Sweeps, bool Checks, class T, int N, int K, class Lanes>
INLINE int substitute_in_place(SharedFragment<T, N, N, Lanes> a, SharedFragment<T, N, K, Lanes> x,
                               int info) {
  static_assert(Sweeps::forward != Sweep::general || Sweeps::backward != Sweep::general);
  if constexpr (Checks) info = known_factors<Sweeps, Checks>(a, info).info;
  Lanes::each(0, K, [&](int column) {
    // Substitution spreads a NaN in its first row to every entry of the column.
    if (info != 0) x(Sweeps::forward == Sweep::none ? N - 1 : 0, column) = not_a_number<T>();
    substitute_column<Sweeps::forward, true>(a, x, column);
    substitute_column<Sweeps::backward, false>(a, x, column);
  });
  return info;
}

template <bool Adjoint, class Q, class Columns>
INLINE Columns reflected(const Q& q, Columns x) {
  q.template apply_all<Adjoint>(x);
  return x;
}

}  // namespace xla_linalg
