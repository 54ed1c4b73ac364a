// The rotations of in_memory/cholesky_update.hpp, for one panel of a large factor.
#pragma once

#include "../in_memory/cholesky_update.hpp"
#include "../thread_warp/pivots.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// Each block has the panel's top square, which gives it the rotations, and as many rows below it.
// Each warp takes a column of V through the panel, one step behind the warp before it.
//
// The operands are the given panel, the result's, the same rows of V, and a severity. Number 0 is
// the order of the whole matrix, number 1 the panel's first row in it, and number 2 says whether it
// is a downdate.
template <class Config>
struct UpdatePanel : Kernel<Config, UpdatePanel<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;
  static constexpr int width = 32;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto given = task.input(0);
    const auto result = task.operand(1), v = task.operand(2);
    const int n = given.columns, skipped = task.part * width, lane = warp::lane();
    const auto x = task.template allocate<width>(min(n + width, given.rows - skipped), n);
    Block::transfer(
        x.rows, n, [&](int i, int j) { return j <= i ? given(i < n ? i : i + skipped, j) : T{}; },
        [&](int i, int j, T entry) { x(i, j) = entry; });
    Block::sync();
    const DiagonalEntry<T> head(lane < n ? x(lane, lane) : T{});
    Block::sync();
    each_entry<width>(x.rows, n, [&](int i, int j) {
      if (i == j) x(i, j) = from_real<T>(head.pivot);
      if (i > j && head.turns) x(i, j) = multiply(x(i, j), conjugate(head.phase()));
    });
    Block::sync();

#pragma unroll 1
    for (int first = 0; first < v.columns; first += block::warps()) {
      rotate(x, v.from(0, first), skipped, task.number(2) != 0);
    }
    each_entry<width>(x.rows, n, [&](int i, int j) {
      if (i >= n || task.part == 0) result(i < n ? i : i + skipped, j) = x(i, j);
    });
    if (task.number(2) && task.part == 0 && Block::warp_index() == 0) {
      FailureCheck check(task.number(0));
      check.require(lane >= n || real_part(x(lane, lane)) > 0, task.number(1) + lane);
      const int found = Block::Warp::maximum(check.severity);
      int& severity = task.template operand<int>(3)(0, 0);
      if (lane == 0) severity = max(severity, found);
    }
  }

 private:
  // Applies a column of V for each warp. It ends with a barrier.
  static INLINE void rotate(Matrix<T> x, Matrix<T> v, int skipped, bool downdates) {
    const int n = x.columns, lane = warp::lane(), c = Block::warp_index();
    const bool has_column = c < v.columns, has_row = has_column && n + lane < x.rows;
    T top = has_column && lane < n ? v(lane, c) : T{};
    T own = has_row ? v(n + lane + skipped, c) : T{};
#pragma unroll 1
    for (int step = 0; step < n + min(v.columns, block::warps()) - 1; ++step) {
      if (const int j = step - c; has_column && j >= 0 && j < n) {
        const auto pivot = real_part(x(j, j));
        const UpdateRotation<T> rotation(pivot, Block::Warp::broadcast(top, j), downdates);
        warp::sync();
        if (lane == j) x(j, j) = from_real<T>(rotation.pivot);
        if (lane > j && lane < n) rotation.apply(x(lane, j), top, downdates);
        if (has_row) rotation.apply(x(n + lane, j), own, downdates);
      }
      Block::sync();
    }
    if (has_row) v(n + lane + skipped, c) = own;
  }
};

}  // namespace xla_linalg::grid
