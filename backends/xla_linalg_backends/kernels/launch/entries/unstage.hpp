// Copies a result of cuSOLVER to C order, or gives NaN if its matrix failed. A block to a run of
// columns.
#pragma once

#include "../../block/copy.hpp"
#include "../../thread_warp/pivots.hpp"

namespace xla_linalg {

// Input 0 is the transposed result, and input 1 the severities from stage.hpp. Input 2 holds the
// columns' factors if `Config::scales`, and potrf's info if `Config::cholesky`.
template <class Config>
struct Unstage {
  using T = typename Config::T;
  using Arguments = LaunchArguments<Config>;
  using Shared = BlockMaximum;

  static INLINE void run(const Arguments& arguments, Shared& shared, char*, Index task) {
    const SideRun run(arguments, task, 1);
    const int info = find_info(arguments, shared, run.share);
    if (run.begin == 0) block::write_info(arguments.info, run.share, info);
    const auto result = input_matrix<typename Config::A>(arguments, 0, run.share);
    const auto entry = [&](int i, Index j) {
      T value = result(j, i);
      if constexpr (Config::scales) {
        const auto factor = input_matrix<typename Config::C>(arguments, 2, run.share)(0, j);
        if (i <= j) value = map_parts(value, [=](RealOf<T> part) { return part / factor; });
      }
      const bool kept = i > j ? Config::below : i == j || Config::above;
      return choose(info == 0, choose(kept, value, T{}), not_a_number<T>());
    };
    T* output = static_cast<T*>(arguments.outputs[0]) + run.share * arguments.rows * arguments.nrhs;
    Block::transfer(
        arguments.rows, run.end - run.begin, [&](int i, int j) { return entry(i, run.begin + j); },
        [&](int i, int j, T value) { output[i * arguments.nrhs + run.begin + j] = value; });
  }

  static INLINE int find_info(const Arguments& arguments, Shared& shared, Index matrix) {
    const auto severities = input_matrix<typename Config::B>(arguments, 1, matrix);
    Verdict verdict(arguments.reflectors);
    for (int j = block::thread(); j < verdict.n; j += Block::threads()) {
      verdict.severity = max(verdict.severity, severities(0, j));
      if constexpr (Config::cholesky) {
        // Some versions of potrf let through a pivot that is zero or has become NaN.
        const T pivot = input_matrix<typename Config::A>(arguments, 0, matrix)(j, j);
        const int reported = input_matrix<typename Config::C>(arguments, 2, matrix)(0, 0);
        verdict.require_nonzero(real_part(pivot) > 0 && reported != j + 1 ? 1.0f : 0.0f, j);
      }
    }
    return verdict.code(shared.of(verdict.severity));
  }
};

}  // namespace xla_linalg
