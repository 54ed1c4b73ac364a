// Copies a matrix to Fortran order for cuSOLVER, and screens it on the way. A block to a run of
// columns.
#pragma once

#include "../../block/copy.hpp"
#include "../../scalar/division.hpp"
#include "../../thread_warp/pivots.hpp"

namespace xla_linalg {

// It reads the parts that `Config::below`, `diagonal` and `above` name, and writes zero for the
// rest and for NaN and inf. Its outputs are, for each column: the `Verdict`'s severity; the copy;
// the power of two that the column was scaled by if `Config::scales`; and an entry of input 1,
// which holds row exchanges or the taus of so many columns.
template <class Config>
struct Stage {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Arguments = LaunchArguments<Config>;
  using Shared = BlockMaximum;

  static INLINE void run(const Arguments& arguments, Shared& shared, char*, Index task) {
    const SideRun run(arguments, task, 1);
    for (int j = run.begin; j < run.end; ++j) copy_column(arguments, shared, run.share, j);
  }

  static INLINE void copy_column(const Arguments& arguments, Shared& shared, Index matrix, int j) {
    const int m = arguments.rows, n = arguments.columns;
    const Index place = matrix * n + j;
    const auto a = input_matrix<typename Config::A>(arguments, 0, matrix);
    const bool used = Config::inputs == 1 || j < arguments.reflectors;
    const auto entry = [&](int i, int) {
      const bool read = i > j ? Config::below : i == j ? Config::diagonal : Config::above;
      const T x = used && read ? a(i, j) : T{};
      return Config::hermitian && i == j ? as_diagonal_entry(x) : x;
    };
    Real factor = 1;
    if constexpr (Config::scales) {
      int bits = 0;
      Block::transfer(m, 1, entry, [&](int, int, T x) { bits = max(bits, exponent_bits(x)); });
      factor = Scaling<Real>(shared.of(bits)).factor;
      block::sync();
    }
    Verdict verdict(n);
    T* copy = static_cast<T*>(arguments.outputs[1]) + place * m;
    Block::transfer(m, 1, entry, [&](int i, int, T x) {
      copy[i] = scale(screened(x, verdict), factor);
      if (Config::divides && i == j) verdict.require_nonzero(x, j);
    });
    if constexpr (Config::inputs == 2) {
      if (used && block::thread() == 0) copy_companion(arguments, matrix, j, verdict);
    }
    const int severity = shared.of(verdict.severity);
    if (block::thread() == 0) {
      static_cast<int*>(arguments.outputs[0])[place] = severity;
      static_cast<Real*>(arguments.outputs[2])[place] = factor;
    }
    block::sync();
  }

  static INLINE void copy_companion(const Arguments& arguments, Index matrix, int j,
                                    Verdict<>& verdict) {
    auto value = input_matrix<typename Config::B>(arguments, 1, matrix)(0, j);
    if constexpr (Config::divides) {
      value = verdict.require_exchange(value, j) + 1;
    } else {
      value = screened(value, verdict);
    }
    static_cast<decltype(value)*>(arguments.outputs[3])[matrix * arguments.reflectors + j] = value;
  }

  static INLINE T screened(T x, Verdict<>& verdict) {
    const bool finite = is_zero(scale(x, 0));
    verdict.require_finite(finite);
    return choose(finite, x, T{});
  }
};

}  // namespace xla_linalg
