// Sylvester equations, roots and logarithms of Schur forms.
#pragma once

#include <optional>

#include "../operands.hpp"
#include "kernels/eig/triangular.hpp"

namespace xla_linalg {

// Its columns are an odd number of packs apart, which spreads a row over the cache.
template <class T>
struct Padded : Matrix<T> {
  Padded(int rows, int columns) : Matrix<T>(rows | 1, columns) { this->rows = rows; }
};

template <class T>
class Sylvester : public Kernel<T> {
 public:
  Sylvester(const Task& task, bool is_discrete)
      : r_(task.job.rows, task.job.rows),
        s_(task.job.columns, task.job.columns),
        y_(r_.rows, s_.rows),
        product_(r_.rows, is_discrete ? s_.rows : 0),
        shift_(1, 1),
        left_(task, 0, r_, {Part::upper}),
        right_(task, 1, s_, {Part::upper}),
        input_(task, 2, y_),
        output_(task, 0, y_) {
    if (is_discrete) of_shift_.emplace(task, 3, shift_);
  }

  Ints run(const TileOf<T>& tile) override {
    left_.load(tile);
    right_.load(tile);
    input_.load(tile);
    if (of_shift_) of_shift_->load(tile);
    const Mask failed = solve(r_, s_, y_, product_, shift_);
    output_.store(tile, failed);
    return choose(failed, Ints(1), Ints(0));
  }

 private:
  static ROUTINE Mask solve(View<T> r, View<T> s, View<T> y, View<T> product, View<T> shift) {
    using Routines = eig::Triangular<T, Thread>;
    if (product.columns == 0)
      return Routines::template sylvester<false>(r.rows, s.rows, r, s, y, y);
    return Routines::template sylvester<true>(r.rows, s.rows, r, s, y, product, shift(0, 0));
  }

  Padded<T> r_, s_, y_, product_, shift_;
  Input<T> left_, right_, input_;
  std::optional<Input<T>> of_shift_;
  Output<T> output_;
};

template <class T>
class RootOrLogarithm : public Kernel<T> {
 public:
  RootOrLogarithm(const Task& task, bool is_logarithm)
      : t_(task.job.columns, task.job.columns),
        logarithm_(t_.rows, is_logarithm ? t_.rows : 0),
        input_(task, 0, t_, {Part::upper}),
        output_(task, 0, is_logarithm ? logarithm_ : t_, {Part::upper}) {}

  Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const Mask failed = solve(t_, logarithm_);
    output_.store(tile, failed);
    return choose(failed, Ints(1), Ints(0));
  }

 private:
  static ROUTINE Mask solve(View<T> t, View<T> logarithm) {
    using Routines = eig::Triangular<T, Thread>;
    if (logarithm.columns == 0) return Routines::root(t.rows, t);
    return Routines::logarithm(t.rows, t, logarithm, true);
  }

  Padded<T> t_, logarithm_;
  Input<T> input_;
  Output<T> output_;
};

}  // namespace xla_linalg
