// cholesky_update, ldl_factor, ldl_solve and qr_pivoted.
#pragma once

#include "kernels/in_memory/cholesky_update.hpp"
#include "kernels/in_memory/ldl.hpp"
#include "kernels/in_memory/pivoted_qr.hpp"
#include "../conditioning.hpp"
#include "triangular.hpp"

namespace xla_linalg {

template <class Element>
void store_indices(const Tile<Element>& tile, const std::vector<Ints>& indices, void* output) {
  const Index n = indices.size();
  for (int lane = 0; lane < tile.lanes; ++lane) {
    int* const own = static_cast<int*>(output) + tile.matrix(lane) * n;
    for (Index k = 0; k < n; ++k) own[k] = indices[k].get<Element>(lane);
  }
}

template <class T>
class CholeskyUpdate : public Kernel<T> {
 public:
  CholeskyUpdate(const Task& task, bool downdates)
      : downdates_(downdates),
        l_(task.job.columns, task.job.columns),
        v_(l_.rows, task.job.nrhs),
        factor_input_(task, 0, l_, {Part::lower}),
        vector_input_(task, 1, v_),
        output_(task, 0, l_, {Part::lower}) {}

  Ints run(const TileOf<T>& tile) override {
    factor_input_.load(tile);
    vector_input_.load(tile);
    const Ints codes = update(l_, v_, downdates_);
    output_.store(tile, codes != 0);
    return codes;
  }

 private:
  static ROUTINE Ints update(View<T> l, View<T> v, bool downdates) {
    return update_cholesky<Thread>(l, v, downdates);
  }

  bool downdates_;
  Padded<T> l_, v_;
  Input<T> factor_input_, vector_input_;
  Output<T> output_;
};

// The matrix lies row by row, as the update reads it.
template <class T>
class LdlFactor : public Kernel<T> {
 public:
  explicit LdlFactor(const Task& task)
      : task_(task),
        transposed_(task.job.columns, task.job.columns),
        work_(transposed_.rows, 2),
        pivots_(transposed_.rows),
        input_(task, 0, transposed_.transposed(), {Part::lower}),
        output_(task, 0, transposed_.transposed(), {Part::lower}) {}

  Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const Ints codes = factor();
    output_.store(tile, codes != 0);
    store_indices(tile, pivots_, task_.outputs[1]);
    return codes;
  }

 private:
  ROUTINE Ints factor() {
    const View<T> a{transposed_.entries, transposed_.rows, transposed_.rows, transposed_.across, 1};
    const Ldl<T, Thread> ldl{a, pivots_.data()};
    const Ints codes = ldl.factor(work_.entries);
    if (!task_.job.strict) return codes;
    return flagged_unless(ldl.has_pivots(pivot_margin<T>), codes, a.rows);
  }

  const Task& task_;
  Padded<T> transposed_;
  Matrix<T> work_;
  std::vector<Ints> pivots_;
  Input<T> input_;
  Output<T> output_;
};

template <class T>
class LdlSolve : public Kernel<T> {
 public:
  explicit LdlSolve(const Task& task)
      : task_(task),
        a_(task.job.columns, task.job.columns),
        x_(a_.rows, task.job.nrhs),
        pivots_(a_.rows),
        factor_input_(task, 0, a_, {Part::lower}),
        side_input_(task, 1, x_),
        output_(task, 0, x_) {}

  Ints run(const TileOf<T>& tile) override {
    factor_input_.load_if_new(tile);
    side_input_.load(tile);
    const Operand& operand = task_.job.operands[2];
    for (int lane = 0; lane < tile.lanes; ++lane) {
      const int* const own = static_cast<const int*>(task_.inputs[2]) +
                             batch_offset(task_.job, operand, tile.matrix(lane));
      for (int k = 0; k < a_.rows; ++k) {
        pivots_[k].set<ElementOf<T>>(lane, own[k * operand.column_stride]);
      }
    }
    const Ints codes = solve({a_, pivots_.data()}, x_);
    output_.store(tile, codes != 0);
    return codes;
  }

 private:
  static ROUTINE Ints solve(Ldl<T, Thread> ldl, View<T> x) { return ldl.solve(x); }

  const Task& task_;
  Padded<T> a_, x_;
  std::vector<Ints> pivots_;
  Input<T> factor_input_, side_input_;
  Output<T> output_;
};

template <class T>
class QrPivoted : public Kernel<T> {
 public:
  explicit QrPivoted(const Task& task)
      : task_(task),
        a_(task.job.rows, task.job.columns),
        vector_(a_.rows, 1),
        taus_(a_.columns, 1),
        squares_(a_.columns, 1),
        order_(a_.columns),
        input_(task, 0, a_),
        q_output_(task, 0, routines().q()),
        r_output_(task, 1, a_.first_rows(routines().q().columns), {Part::upper}) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const PivotedQr<T, Thread> qr = routines();
    const Ints codes = qr.factor();
    r_output_.store(tile, codes != 0);
    qr.replace_r_by_q();
    q_output_.store(tile, codes != 0);
    store_indices(tile, order_, task_.outputs[2]);
    return codes;
  }

 private:
  INLINE PivotedQr<T, Thread> routines() {
    const View<T> a{a_.entries, a_.rows, a_.columns, 1, a_.across};
    return {a, vector_.entries, taus_.entries, squares_.entries, order_.data()};
  }

  const Task& task_;
  Padded<T> a_;
  Matrix<T> vector_, taus_;
  Matrix<RealOf<T>> squares_;
  std::vector<Ints> order_;
  Input<T> input_;
  Output<T> q_output_, r_output_;
};

}  // namespace xla_linalg
