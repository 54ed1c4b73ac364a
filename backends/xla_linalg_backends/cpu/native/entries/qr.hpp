// qr, geqrf, orgqr and ormqr.
#pragma once

#include <optional>

#include "../operands.hpp"
#include "kernels/thread_warp/reflections.hpp"

namespace xla_linalg {

template <class T>
class Qr : public Kernel<T> {
 public:
  Qr(const Task& task, bool packed)
      : packed_(packed),
        a_(task.job.rows, task.job.columns),
        taus_(1, min(a_.rows, a_.columns)),
        q_(a_.rows, packed ? 0 : task.job.nrhs),
        input_(task, 0, a_),
        first_(task, 0, packed ? a_ : q_),
        second_(task, 1, packed ? taus_ : a_.first_rows(q_.columns),
                {packed ? Part::all : Part::upper}) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const Mask failed = !is_finite<T>(a_);
    const Reflections<T> q{a_, taus_.entries, taus_.columns};
    for (int k = 0; k < q.count; ++k) q.eliminate_column(k);
    if (!packed_) q.form(q_);
    first_.store(tile, failed);
    second_.store(tile, failed);
    return choose(failed, Ints(a_.columns + 1), Ints(0));
  }

 private:
  bool packed_;
  Matrix<T> a_, taus_, q_;
  Input<T> input_;
  Output<T> first_, second_;
};

// qr of a square matrix, with its loops unrolled, so that the long chains of one step and the next
// overlap.
template <class T, int n>
class SmallQr : public Kernel<T> {
 public:
  explicit SmallQr(const Task& task)
      : input_(task, 0, square(a_)),
        q_output_(task, 0, square(q_)),
        r_output_(task, 1, square(a_), {Part::upper}) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const Mask failed = !is_finite<T>(square(a_));
    T taus[n];
    const Reflections<T> q{square(a_), taus, n};
#pragma GCC unroll 4
    for (int k = 0; k < n; ++k) q.eliminate_column(k);
    q.form(square(q_));
    q_output_.store(tile, failed);
    r_output_.store(tile, failed);
    return choose(failed, Ints(n + 1), Ints(0));
  }

 private:
  static INLINE View<T> square(T* entries) { return {entries, n, n, 1, n}; }

  T a_[n * n], q_[n * n];
  Input<T> input_;
  Output<T> q_output_, r_output_;
};

// ormqr, or orgqr if there is no third input. From the right it works on the transpose, since
// C Q = (conj(Q)^H C^T)^T.
template <class T>
class MultiplyByQ : public Kernel<T> {
 public:
  explicit MultiplyByQ(const Task& task)
      : job_(task.job),
        vectors_(job_.rows, job_.reflectors),
        taus_(1, job_.reflectors),
        c_(job_.rows, job_.panel),
        vector_input_(task, 0, vectors_, {Part::below, false, bool(job_.right)}),
        tau_input_(task, 1, taus_, {Part::all, false, bool(job_.right)}),
        output_(task, 0, c_, in_panels()) {
    set_identity<T>(vectors_);  // Only what lies below the diagonal is loaded.
    if (job_.inputs == 3) c_input_.emplace(task, 2, c_, in_panels());
  }

  Ints run(const TileOf<T>& tile) override {
    vector_input_.load_if_new(tile);
    tau_input_.load_if_new(tile);
    const Mask failed = !(is_finite<T>(vectors_) && is_finite<T>(taus_));
    const Reflections<T> q{vectors_, taus_.entries, taus_.columns};
    if (c_input_) {
      c_input_->load(tile);
      job_.adjoint != job_.right ? q.apply_adjoint(c_) : q.apply(c_);
    } else {
      q.form(c_);
    }
    output_.store(tile, failed);
    return choose(failed, Ints(job_.columns + 1), Ints(0));
  }

 private:
  Reading in_panels() const { return {Part::all, bool(job_.right), false, true}; }

  const Job& job_;
  Matrix<T> vectors_, taus_, c_;
  Input<T> vector_input_, tau_input_;
  std::optional<Input<T>> c_input_;
  Output<T> output_;
};

}  // namespace xla_linalg
