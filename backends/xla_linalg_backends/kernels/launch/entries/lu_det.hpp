// det, or with `Config::logarithmic` slogdet, from LU factors of any size. A warp takes a matrix.
#pragma once

#include "../batch.hpp"
#include "../../thread_warp/determinant.hpp"

namespace xla_linalg {

template <class Config>
struct LuDet {
  using T = typename Config::T;
  using Share = WarpShare<32, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  struct Shared {};

  static INLINE void run(const Arguments& arguments, Shared&, Index matrix) {
    const int n = arguments.columns;
    const auto lu = input_matrix<typename Config::A>(arguments, 0, matrix);
    const auto pivots = input_matrix<typename Config::B>(arguments, 1, matrix);
    Determinant<T> determinant;
    Verdict verdict(n);
    FiniteCheck<T> finite;
    int exchanges = 0;
    for (int k = Team::rank(); k < n; k += Team::size) {
      const T pivot = lu(k, k);
      determinant.include(pivot);
      finite.add(pivot);
      verdict.require_nonzero(pivot, k);
      exchanges += pivots(0, k) != k + 1;
    }
    verdict.require_finite(finite.passed());
    const int info = verdict.code(Team::maximum(verdict.severity));
    determinant.template combine<Team>(Team::sum(exchanges), info, n);
    determinant.template write<Config::logarithmic>(Share(matrix, arguments.count), 0, arguments,
                                                    info);
  }
};

}  // namespace xla_linalg
