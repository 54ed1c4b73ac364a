// qr, geqrf, orgqr and ormqr.
#pragma once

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

// The reflectors that a caller supplies, in inputs 0 and 1.
template <class T>
class GivenReflections {
 public:
  GivenReflections(const Task& task, bool conjugated)
      : vectors_(task.job.rows, task.job.reflectors),
        taus_(1, task.job.reflectors),
        vector_input_(task, 0, vectors_, {Part::below, false, conjugated}),
        tau_input_(task, 1, taus_, {Part::all, false, conjugated}),
        not_finite_(task.job.columns + 1) {
    set_identity<T>(vectors_);  // The rest of it is never loaded.
  }

  // Returns the failure codes.
  Ints load(const TileOf<T>& tile) {
    vector_input_.load_if_new(tile);
    tau_input_.load_if_new(tile);
    return choose(is_finite<T>(vectors_) && is_finite<T>(taus_), Ints(0), Ints(not_finite_));
  }

  Reflections<T> q() const { return {vectors_, taus_.entries, taus_.columns}; }

 private:
  Matrix<T> vectors_, taus_;
  Input<T> vector_input_, tau_input_;
  int not_finite_;
};

template <class T>
class Orgqr : public Kernel<T> {
 public:
  explicit Orgqr(const Task& task)
      : given_(task, false), q_(task.job.rows, task.job.nrhs), output_(task, 0, q_) {}

  Ints run(const TileOf<T>& tile) override {
    const Ints codes = given_.load(tile);
    given_.q().form(q_);
    output_.store(tile, codes != 0);
    return codes;
  }

 private:
  GivenReflections<T> given_;
  Matrix<T> q_;
  Output<T> output_;
};

// From the right it works on the transpose, since C Q = (conj(Q)^H C^T)^T.
template <class T>
class Ormqr : public Kernel<T> {
 public:
  explicit Ormqr(const Task& task)
      : adjoint_(task.job.adjoint != task.job.right),
        given_(task, task.job.right),
        c_(task.job.rows, task.job.panel),
        input_(task, 2, c_, {Part::all, bool(task.job.right), false, true}),
        output_(task, 0, c_, {Part::all, bool(task.job.right), false, true}) {}

  Ints run(const TileOf<T>& tile) override {
    const Ints codes = given_.load(tile);
    input_.load(tile);
    adjoint_ ? given_.q().apply_adjoint(c_) : given_.q().apply(c_);
    output_.store(tile, codes != 0);
    return codes;
  }

 private:
  bool adjoint_;
  GivenReflections<T> given_;
  Matrix<T> c_;
  Input<T> input_;
  Output<T> output_;
};

}  // namespace xla_linalg
