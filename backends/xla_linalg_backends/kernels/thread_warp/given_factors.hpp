// Triangular factors that the caller supplies, distributed over the lanes as `Lu` leaves its own.
#pragma once

#include "pivots.hpp"
#include "substitution.hpp"
#include "../launch/tile.hpp"

namespace xla_linalg {

// `Config::forward` and `backward` are the `Sweep`s of the system's two triangles. Each is read
// from input 0, or with `forward_adjoint` or `backward_adjoint` from its adjoint. With `pivoted`,
// input 2 holds the row exchanges.
template <class Config, class Share>
struct GivenFactors {
  using T = typename Config::T;
  using Team = typename Share::Team;
  static constexpr int n = Config::n, held = ceil_div(n, Team::size);
  static constexpr bool permutes_solution = Config::pivoted && Config::forward_adjoint;
  static constexpr bool diagonal_is_forward = Config::forward == Sweep::general;
  static constexpr bool has_diagonal = diagonal_is_forward || Config::backward == Sweep::general;
  using Steps = Sweeps<Config::forward, Config::backward, diagonal_is_forward>;

  struct Tiles {
    Tile<T, n, n, Share> matrices;
    Tile<int, 1, Config::pivoted ? n : 1, Share> exchanges;

    INLINE void start_load(const LaunchArguments<Config>& arguments, const Share& share) {
      matrices.template start_load<typename Config::A>(arguments, 0, share);
      if constexpr (Config::pivoted) {
        exchanges.template start_load<typename Config::C>(arguments, 2, share);
      }
    }
  };

  T rows[held][n];
  T pivots[held];
  int origins[held], positions[held];
  int info;

  // Collective.
  INLINE GivenFactors(Tiles& tiles, int slot) {
    Verdict verdict(n);
    FiniteCheck<T> finite;
#pragma unroll
    for (int r = 0; r < held; ++r) {
      const int i = Team::template holds<n>(r) ? Team::global_index(r) : 0;
      read_row(tiles, slot, i, rows[r]);
#pragma unroll
      for (int j = 0; j < n; ++j) finite.add(rows[r][j]);
      const bool adjoint = diagonal_is_forward ? Config::forward_adjoint : Config::backward_adjoint;
      pivots[r] = has_diagonal ? conjugate_if(adjoint, tiles.matrices(slot, i, i)) : T{1};
      finite.add(pivots[r]);
      verdict.require_nonzero(pivots[r], i);
      origins[r] = positions[r] = i;
      if constexpr (Config::pivoted) {
        origins[r] = origin_of(
            i, n, [&](int k) { return verdict.require_exchange(tiles.exchanges(slot, 0, k), k); });
      }
    }
    verdict.require_finite(finite.passed());
    info = verdict.code(Team::maximum(verdict.severity));
  }

  // Collective. Solves for one right-hand side, which is distributed as the rows are.
  INLINE void solve(T (&x)[held]) const {
    if constexpr (Config::forward != Sweep::none) sweep<Config::forward, true>(x);
    if constexpr (Config::backward != Sweep::none) sweep<Config::backward, false>(x);
  }

 private:
  // Leaves zeros on the diagonal and in a triangle that is not used.
  static INLINE void read_row(Tiles& tiles, int slot, int i, T (&row)[n]) {
    tiles.matrices.read_row(slot, i, row);
#pragma unroll
    for (int j = 0; j < n; ++j) {
      const T mirrored = conjugate(tiles.matrices(slot, j, i));
      const T lower = Config::forward_adjoint ? mirrored : row[j];
      const T upper = Config::backward_adjoint ? mirrored : row[j];
      row[j] = choose(j < i && Config::forward != Sweep::none, lower,
                      choose(j > i && Config::backward != Sweep::none, upper, T{}));
    }
  }

  template <int Kind, bool Forward>
  INLINE void sweep(T (&x)[held]) const {
    Divisor<T> divisors[held];
#pragma unroll
    for (int r = 0; r < held; ++r) {
      divisors[r] = Divisor<T>::of(pivots[r]).conjugated_if(!Forward && diagonal_is_forward);
    }
    const auto solved = [&](int r) {
      return Kind == Sweep::unit ? x[r] : divisors[r].divide(x[r]);
    };
#pragma unroll
    for (int step = 0; step < n - 1; ++step) {
      const int k = Forward ? step : n - 1 - step;
      const T x_k = Team::broadcast(solved(k / Team::size), k);
#pragma unroll
      for (int r = 0; r < held; ++r) {
        const bool later = Forward ? Team::global_index(r) > k : Team::global_index(r) < k;
        x[r] = choose(later, subtract_product(x[r], rows[r][k], x_k), x[r]);
      }
    }
#pragma unroll
    for (int r = 0; r < held; ++r) x[r] = solved(r);
  }
};

}  // namespace xla_linalg
