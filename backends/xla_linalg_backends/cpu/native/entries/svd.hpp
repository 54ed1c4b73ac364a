// svd, svdvals and pinv. A wide matrix is transposed, which exchanges U with the transpose of Vh.
//
// A matrix may have thousands of rows, so it stays in memory, with its reflectors. They are applied
// after the iteration, so that it rotates real vectors.
#pragma once

#include "../operands.hpp"
#include "kernels/spectral/bidiagonalization.hpp"
#include "kernels/spectral/graded_svd.hpp"
#include "kernels/thread_warp/band_qr.hpp"
#include "kernels/thread_warp/reflections.hpp"

namespace xla_linalg {

// A constant order N, here and below, lets the compiler unroll. 0 stands for any, or for no
// vectors.
template <int N, class Real>
ROUTINE Mask diagonalize(const Matrix<Real>& band, const Matrix<Real>& left,
                         const Matrix<Real>& right, Mask sparse) {
  const int n = N ? N : band.rows;
  set_identity(square_if<N>(left));
  set_identity(square_if<N>(right));
  return Band<Real>{band.entries, band.entries + n, n}.bidiagonal_qr(square_if<N>(left),
                                                                     square_if<N>(right), sparse);
}

// The input times `factor_` is left diag(band) right^T, without a conjugate.
template <class T>
class SvdKernel : public Kernel<T> {
 protected:
  using Real = RealOf<T>;

  // Only a decomposition shows its small singular values, and so takes care of them.
  SvdKernel(const Task& task, bool with_vectors, bool is_decomposition)
      : job_(task.job),
        is_decomposition_(is_decomposition),
        wide_(job_.rows < job_.columns),
        m_(max(job_.rows, job_.columns)),
        n_(min(job_.rows, job_.columns)),
        triangle_(n_, is_decomposition && starts_with_qr(m_, n_) ? n_ : 0),
        left_(m_, with_vectors * (job_.complete ? m_ : n_)),
        right_(n_, with_vectors * n_),
        input_(task, 0, a_, {Part::all, wide_}) {}

  // Returns the failure codes.
  Ints decompose() {
    if constexpr (!is_complex<T>) {
      if (m_ == 3 && right_.columns == 3) return decompose<3>();
    }
    return decompose<0>();
  }

  const Job& job_;
  bool is_decomposition_, wide_;
  int m_, n_;
  Real factor_;
  Matrix<T> a_{m_, n_}, taus_{n_, 3}, triangle_, left_, right_;
  Matrix<Real> band_{n_, 2}, left_rotations_{right_.columns, n_},
      right_rotations_{right_.columns, n_};
  Matrix<Ints> keys_{n_ + m_, 1}, pivots_{n_, 2};
  Input<T> input_;

 private:
  using Graded = GradedSvd<T, Thread>;

  template <int N>
  ROUTINE Ints decompose() {
    const View<T> a = square_if<N>(a_), left = square_if<N>(left_), right = square_if<N>(right_);
    const int n = a.columns;
    const auto normalization = Normalization<T>::template of<Thread>(
        [&](auto visit) { a.each([&](int i, int j) { visit(a(i, j)); }); });
    factor_ = normalization.factor;
    const Mask graded = is_decomposition_ ? Graded::needs_sorting(a) : false;
    if (any(graded)) sort(graded);
    const Mask sparse = is_zero(a(a.rows - 1, 0));

    const Reflections<T> outer{a, &taus_(0, 2), N ? 0 : triangle_.columns};
    for (int k = 0; k < outer.count; ++k) outer.eliminate_column(k);
    if (outer.count > 0)
      triangle_.each([&](int i, int j) { triangle_(i, j) = choose(i <= j, a(i, j), T{}); });
    const View<T> b = outer.count > 0 ? triangle_ : a;
    const Reflections<T> q{b, taus_.entries, n},
        p{b.transposed().from(1, 0), taus_.entries + n, n - 1};
    const Band<Real> band{band_.entries, band_.entries + n, n};
    const auto record = [&](int k, const Reflector<T>& of_column, const Reflector<T>& of_row) {
      band.d[k] = of_column.beta, band.e[k] = of_row.beta;
      q.taus[k] = of_column.tau, p.taus[k] = of_row.tau;
    };
    // GCC would otherwise call it, which costs a tenth at order 3.
    const auto eliminate = [](View<T> x) __attribute__((always_inline)) {
      return Reflections<T>::eliminate(x);
    };
    bidiagonalize(b, eliminate, [](int, T) {}, record);

    const Mask converged = right.columns == 3   ? iterate<3>(sparse)
                           : right.columns == 4 ? iterate<4>(sparse)
                                                : iterate<0>(sparse);
    if (left.columns > 0) {
      embed<T>(square_if<N>(left_rotations_), left);
      q.apply(left.first_rows(b.rows));
      outer.apply(left);
      embed<T>(square_if<N>(right_rotations_), right);
      p.apply(right.from(1, 0));
      if (any(graded)) restore();
    }
    return normalization.code(converged, job_.columns);
  }

  template <int N>
  INLINE Mask iterate(Mask sparse) {
    return diagonalize<N>(band_, left_rotations_, right_rotations_, sparse);
  }

  ROUTINE void sort(Mask graded) { Graded::sort(a_, graded, keys_.entries, pivots_.entries); }
  ROUTINE void restore() { Graded::restore(left_, right_, pivots_.entries); }
};

template <class T>
class Svd : public SvdKernel<T> {
 public:
  Svd(const Task& task, bool with_vectors)
      : SvdKernel<T>(task, with_vectors, true),
        values_(this->band_.transposed().first_rows(1)),
        value_output_(task, with_vectors, values_),
        u_output_(task, 0, this->wide_ ? this->right_ : this->left_),
        vh_output_(task, 2, (this->wide_ ? this->left_ : this->right_).transposed()) {}

  Ints run(const TileOf<T>& tile) override {
    this->input_.load(tile);
    const Ints codes = this->decompose();
    values_.each([&](int, int k) { values_(0, k) = values_(0, k) / this->factor_; });
    value_output_.store(tile, codes != 0);
    u_output_.store(tile, codes != 0);
    vh_output_.store(tile, codes != 0);
    return codes;
  }

 private:
  View<RealOf<T>> values_;
  Output<RealOf<T>> value_output_;
  Output<T> u_output_, vh_output_;
};

template <class T>
class Pinv : public SvdKernel<T> {
 public:
  explicit Pinv(const Task& task)
      : SvdKernel<T>(task, true, false),
        output_(task, 0, this->wide_ ? this->a_ : this->a_.transposed()) {}

  Ints run(const TileOf<T>& tile) override {
    this->input_.load(tile);
    const Ints codes = this->decompose();
    const View<T> result = this->a_, left = this->left_, right = this->right_;
    const Cutoff<RealOf<T>> cutoff(this->band_(0, 0), this->job_.tolerance, this->factor_);
    for (int k = 0; k < right.columns; ++k) {
      const RealOf<T> weight = cutoff.inverse(this->band_(k, 0));
      for (int j = 0; j < right.rows; ++j) right(j, k) = scale(right(j, k), weight);
    }
    result.each([&](int i, int j) {
      T sum{};
      for (int k = 0; k < right.columns; ++k) sum = add_product(sum, left(i, k), right(j, k));
      result(i, j) = scale(conjugate(sum), cutoff.late);
    });
    output_.store(tile, codes != 0);
    return codes;
  }

 private:
  Output<T> output_;
};

}  // namespace xla_linalg
