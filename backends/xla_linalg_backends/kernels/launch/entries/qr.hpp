// qr with a Q of `Config::q_columns` columns, or geqrf if that is 0. A lane holds whole columns.
#pragma once

#include "../../thread_warp/householder.hpp"

namespace xla_linalg {

template <class Config>
struct Qr {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int m = Config::m, n = Config::n, steps = m < n ? m : n;
  static constexpr bool packed = Config::q_columns == 0;
  static constexpr int q_columns = packed ? 1 : Config::q_columns, r_rows = packed ? m : q_columns;
  static constexpr int held = ceil_div(n, Team::size);

  struct Shared {
    union {
      Tile<T, m, n, Share> a;
      Tile<T, r_rows, n, Share> r;
      Tile<T, m, q_columns, Share> q;
    };
    Reflectors<T, m, steps, Share> reflectors;
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, Index warp_index) {
    const Share share(warp_index, arguments.count);
    shared.a.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    const bool finite = factor(shared, Share::slot(0));
    share.write_info(arguments.info, 0, finite ? 0 : n + 1);
    shared.r.store(arguments.outputs[packed ? 0 : 1], share);
    if constexpr (packed) {
      shared.reflectors.taus.store(arguments.outputs[1], share);
    } else {
      form_q(shared, Share::slot(0));
      shared.q.store(arguments.outputs[0], share);
    }
  }

  // Fills the tile of R and the reflectors, and returns whether the matrix is finite.
  static INLINE bool factor(Shared& shared, int slot) {
    T x[held][m];
    RealOf<T> betas[held] = {};
    FiniteCheck<T> check;
#pragma unroll
    for (int c = 0; c < held; ++c) {
#pragma unroll
      for (int i = 0; i < m; ++i) {
        x[c][i] = shared.a(slot, i, Team::template holds<n>(c) ? Team::global_index(c) : 0);
        check.add(x[c][i]);
      }
    }
    const bool finite = Team::all(check.passed());
#pragma unroll
    for (int c = 0; c < held; ++c) {
#pragma unroll 1
      for (int k = c * Team::size; k < min(steps, (c + 1) * Team::size); ++k) {
        if (Team::global_index(c) == k) shared.reflectors.vectors.write_row(slot, k, x[c]);
        const RealOf<T> beta = shared.reflectors.make(slot, k);
        betas[c] = Team::global_index(c) == k ? beta : betas[c];
        shared.reflectors.template apply<true>(slot, k, x, Team::size == 1 ? c + 1 : c,
                                               c * Team::size);
      }
    }
    warp::sync();  // The tile of R lies over other groups' matrices.
#pragma unroll
    for (int c = 0; c < held; ++c) {
      if (Team::template holds<n>(c))
        write_column(shared, slot, Team::global_index(c), x[c], betas[c], finite);
    }
    Team::sync();
    return finite;
  }

  static INLINE void write_column(Shared& shared, int slot, int j, const T (&x)[m], RealOf<T> beta,
                                  bool finite) {
#pragma unroll
    for (int i = 0; i < r_rows; ++i) {
      const T below = packed ? shared.reflectors.vectors(slot, min(j, steps - 1), i) : T{};
      const T value = choose(i < j, x[i], choose(i == j, T{beta}, below));
      shared.r(slot, i, j) = choose(finite, value, not_a_number<T>());
    }
    // From tau, the NaN spreads to all of Q.
    if (!finite && j < steps) shared.reflectors.taus(slot, 0, j) = not_a_number<T>();
  }

  static INLINE void form_q(Shared& shared, int slot) {
    constexpr int q_held = ceil_div(q_columns, Team::size);
    T q[q_held][m];
#pragma unroll
    for (int c = 0; c < q_held; ++c) {
#pragma unroll
      for (int i = 0; i < m; ++i) q[c][i] = choose(i == Team::global_index(c), T{1}, T{});
    }
#pragma unroll
    for (int c = ceil_div(steps, Team::size) - 1; c >= 0; --c) {
#pragma unroll 1
      for (int k = min(steps, (c + 1) * Team::size) - 1; k >= c * Team::size; --k) {
        shared.reflectors.template apply<false>(slot, k, q, c, c * Team::size);
      }
    }
    warp::sync();
#pragma unroll
    for (int c = 0; c < q_held; ++c) {
      if (!Team::template holds<q_columns>(c)) continue;
#pragma unroll
      for (int i = 0; i < m; ++i) shared.q(slot, i, Team::global_index(c)) = q[c][i];
    }
  }
};

}  // namespace xla_linalg
