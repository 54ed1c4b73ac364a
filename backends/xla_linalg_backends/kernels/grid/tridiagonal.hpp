// The cyclic reduction of a long tridiagonal system, of which each block takes a segment.
//
// One launch reduces each segment to a pair of equations, the next solves the system of those
// pairs, and the last substitutes. That one reduces its segment again, which is quicker than
// storing it. A segment has a power of two of pairs, so the operations are those that a single
// block would make.
#pragma once

#include "../in_memory/cyclic_reduction.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// The operands are the three bands, B and X, and then three that have a row for each column of B:
// the pairs, what each warp has seen, and the failure code. The last is the call's failure codes.
// The numbers are the launch, the pairs of a segment, and the segments.
template <class Config>
struct Tridiagonal : Kernel<Config, Tridiagonal<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Solver = CyclicReduction<T, Block>;
  using Shared = Nothing;
  enum Launch { reduces, joins, substitutes };
  static constexpr int resident_warps = sizeof(T) == 16 ? 8 : 16;  // A thread holds four equations.

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto b = task.input(3);
    const Bands<T, Input<T>> bands{b.rows, task.input(0), task.input(1), task.input(2)};
    const int j = task.part % b.columns, segment = task.part / b.columns;
    const auto checks = task.template operand<Real>(6).from(j, 0);
    int& code = task.template operand<int>(7)(j, 0);
    Solver whole(task.number(2), &task.operand(5)(j, 0), 2 * task.number(1));
    if (task.number(0) == joins) {
      Block::each(0, checks.columns / 3, [&](int k) {
        whole.check.add({checks(0, 3 * k), checks(0, 3 * k + 1), int(checks(0, 3 * k + 2))});
      });
      whole.solve();
      const int found = whole.check.template code<Block>(bands);
      if (Block::rank() == 0) code = found;
      return task.report(8, found);
    }

    const int first = 2 * task.number(1) * segment;
    const int rows = min(2 * task.number(1), b.rows - first);
    Solver own((rows + 1) / 2, task.workspace);
    own.load(bands, [&](int i) { return b(i, j); }, first);
    own.reduce();
    if (task.number(0) == reduces) {
      Block::each(0, 2, [&](int i) { whole.pair(segment)[i] = own.pair(0)[i]; });
      const auto seen = own.check.template of_warp<Block::Warp>();
      Real* const place = &checks(0, 3 * (segment * block::warps() + Block::warp_index()));
      if (warp::lane() == 0)
        place[0] = seen.least, place[1] = seen.largest_row, place[2] = seen.finding;
      return;
    }

    Block::each(0, 4, [&](int k) {
      const int end = k / 2, i = k % 2;
      own.pair(end * own.pairs)[i].at[Solver::side] = whole.pair(segment + end)[i].at[Solver::side];
    });
    Block::sync();
    own.substitute();
    const View<T> x = task.input(4);
    const bool failed = code != 0;
    Block::each(0, rows, [&](int i) {
      x(first + i, j) = choose(failed, not_a_number<T>(), own.solution(i));
    });
  }
};

}  // namespace xla_linalg::grid
