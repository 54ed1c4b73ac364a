// ormqr and orgqr, a lane to a column.
#pragma once

#include "../../thread_warp/householder.hpp"
#include "../../thread_warp/reflected.hpp"

namespace xla_linalg {

template <class Config>
struct ReflectColumns {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  using Operand = Reflected<Config>;
  static constexpr int m = Config::m, n = Config::n, count = Config::reflectors;

  struct Shared {
    Tile<T, m, n, Share> packed;
    Reflectors<T, m, count, Share> reflectors;
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, Index warp_index) {
    const SideRun run(arguments, warp_index, Share::capacity);
    const Share share(run.share, arguments.count);
    const int slot = Share::slot(0);
    shared.packed.template start_load<typename Config::A>(arguments, 0, share);
    shared.reflectors.taus.template start_load<typename Config::B>(arguments, 1, share);
    warp::finish_copies();
    const bool finite = unpack(shared, slot);
    if (run.begin == 0) share.write_info(arguments.info, 0, finite ? 0 : n + 1);
    if (!share.has(0)) return;

    const auto source = Operand::source(arguments, share.matrix(0));
    const auto result = Operand::template result<Index>(arguments, share.matrix(0));
#pragma unroll 1
    for (Index column = run.begin + Team::rank(); column < run.end; column += Team::size) {
      T x[1][m];
#pragma unroll
      for (int i = 0; i < m; ++i) x[0][i] = source(i, column);
#pragma unroll 1
      for (int step = 0; step < count; ++step) {
        const int k = Operand::adjoint ? step : count - 1 - step;
        shared.reflectors.template apply<Operand::adjoint>(slot, k, x, 0, 0);
      }
#pragma unroll
      for (int i = 0; i < m; ++i) result(i, column) = choose(finite, x[0][i], not_a_number<T>());
    }
  }

  // Collective. Returns whether all that it read is finite.
  static INLINE bool unpack(Shared& shared, int slot) {
    FiniteCheck<T> finite;
    for (int k = Team::rank(); k < count; k += Team::size) {
      T v[m];
#pragma unroll
      for (int i = 0; i < m; ++i) {
        const T stored = conjugate_if(Operand::conjugated, shared.packed(slot, i, k));
        v[i] = choose(i > k, stored, choose(i == k, T{1}, T{}));
        finite.add(v[i]);
      }
      shared.reflectors.vectors.write_row(slot, k, v);
      T& tau = shared.reflectors.taus(slot, 0, k);
      tau = conjugate_if(Operand::conjugated, tau);
      finite.add(tau);
    }
    Team::sync();
    return Team::all(finite.passed());
  }
};

}  // namespace xla_linalg
