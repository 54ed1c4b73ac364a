// Roots and matrix equations by iteration. A matrix that needs a Schur form gets the code 1.
#pragma once

#include <optional>

#include "../operands.hpp"
#include "kernels/eig/iterations.hpp"

namespace xla_linalg {

template <class T>
class Iterate : public Kernel<T> {
  // A patch then has eight sums, which keep two pipelines busy.
  using Routines = eig::Iterations<T, Thread, is_complex<T> ? 1 : 2>;
  using Piece = typename Routines::Piece;

 public:
  Iterate(const Task& task, eig::Iteration kind)
      : kind_(kind),
        a_(task.job.rows, task.job.rows),
        b_(task.job.columns, kind == eig::Iteration::sylvester ? task.job.columns : 0),
        x_(a_.rows, b_.rows),
        order_(ceil_div(max(a_.rows, b_.rows), eig::patch_columns) * eig::patch_columns),
        memory_(Routines::pieces_of(order_), 1),
        output_(task, 0, x_) {
    const int last = task.job.inputs - 1;
    for (int k = 0; k <= last; ++k) inputs_[k].emplace(task, k, k == 0 ? a_ : k == last ? x_ : b_);
  }

  Ints run(const TileOf<T>& tile) override {
    for (auto& input : inputs_) {
      if (input) input->load(tile);
    }
    const Mask declined = !solve();
    output_.store(tile, declined);
    return choose(declined, Ints(1), Ints(0));
  }

 private:
  ROUTINE Mask solve() {
    Routines routines(x_.rows, x_.columns, order_, reinterpret_cast<Piece*>(memory_.entries));
    const View<T> a = a_, b = b_, x = x_;
    const Mask solved =
        kind_ == eig::Iteration::root ? routines.root(a) : routines.equation(kind_, a, b, x);
    if (any(solved)) x.each([&](int i, int j) { x(i, j) = routines.result(i, j); });
    return solved;
  }

  eig::Iteration kind_;
  Matrix<T> a_, b_, x_;  // x starts as the right-hand side.
  int order_;
  Matrix<T> memory_;
  std::optional<Input<T>> inputs_[3];
  Output<T> output_;
};

}  // namespace xla_linalg
