// eigh and eigvalsh.
#pragma once

#include "../operands.hpp"
#include "kernels/spectral/jacobi.hpp"
#include "kernels/thread_warp/band_qr.hpp"
#include "kernels/thread_warp/reflections.hpp"
#include "kernels/thread_warp/tridiagonalize.hpp"

namespace xla_linalg {

// The reflectors are applied after the iteration, so that it rotates real vectors.
template <class T, int Order>
class Eigh : public Kernel<T> {
  using Real = RealOf<T>;

 public:
  Eigh(const Task& task, bool with_vectors)
      : n_(task.job.columns),
        lower_{&a_.at[0][0], n_, n_, 1, capacity(Order)},
        taus_(n_, 1),
        vectors_(n_, with_vectors ? n_ : 0),
        band_(n_, 2),
        rotations_(vectors_.columns, n_),
        input_(task, 0, lower_, {Part::lower, false, true}),
        value_output_(task, 0, band_.transposed().first_rows(1)),
        vector_output_(task, 1, vectors_) {
    a_.resize(n_, n_);
  }

  Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const Ints codes = solve();
    value_output_.store(tile, codes != 0);
    vector_output_.store(tile, codes != 0);
    return codes;
  }

 private:
  T entry(int i, int j) const { return hermitian_entry(lower_, j, i); }

  ROUTINE Ints solve() {
    Ints bits = 0;
    Mask both_signs = false;
    for (int k = 0; k < n_; ++k) {
      a_.at[k][k] = as_diagonal_entry(a_.at[k][k]);
      both_signs = both_signs || differ_in_sign(a_.at[k][k], a_.at[0][0]);
      for (int j = k; j < n_; ++j) bits = max(bits, exponent_bits(a_.at[k][j]));
    }
    const Grading<T> grading(bits, binades_for_jacobi<T>(n_, both_signs));
    const Mask graded =
        grading.template has_small_row<Thread>([&](int i, int j) { return entry(i, j); }, n_);
    if (any(graded)) return solve_some_graded(graded, bits);
    return solve_by_qr(Normalization<T>::for_exponent(bits));
  }

  ROUTINE Ints solve_by_qr(Normalization<T> normalization) {
    for (int i = 0; i < n_; ++i) {
      for (int j = i; j < n_; ++j) a_.at[i][j] = normalization.applied_to(a_.at[i][j]);
    }
    const Band<Real> band{&band_(0, 0), &band_(0, 1), n_};
    const Reflections<T> q{lower_.from(1, 0), taus_.entries, n_ - 1};
    tridiagonalize(a_, band.d, band.e, [&](const auto& v, int first, T tau) {
      q.taus[first - 1] = tau;
      for (int i = first + 1; i < vectors_.columns; ++i) a_.at[first - 1][i] = v.at[i];
    });
    set_identity<Real>(rotations_);
    const Mask converged = band.tridiagonal_qr(rotations_);
    for (int k = 0; k < n_; ++k) band.d[k] = band.d[k] / normalization.factor + 0;
    if (vectors_.columns > 0) {
      embed<T>(rotations_, vectors_);
      q.apply(vectors_.from(1, 0));
    }
    return normalization.code(converged, n_);
  }

  // For Jacobi's method the other matrices become zero, and so cost no sweeps.
  ROUTINE Ints solve_some_graded(Mask graded, Ints bits) {
    const Jacobi<T, Thread> jacobi{graded_a_, graded_vectors_, graded_values_.entries,
                                   jacobi_rotations_.entries, pivots_.entries};
    jacobi.a.each([&](int i, int j) { jacobi.a(i, j) = choose(graded, entry(i, j), T{}); });
    const Ints own_codes = Normalization<T>{true, 1}.code(jacobi.solve(), n_);
    const Ints codes = any(!graded) ? solve_by_qr(Normalization<T>::for_exponent(bits)) : own_codes;
    for (int k = 0; k < n_; ++k) band_(k, 0) = choose(graded, jacobi.values[k], band_(k, 0));
    vectors_.each([&](int i, int j) {
      vectors_(i, j) = choose(graded, add(jacobi.vectors(i, j), T{}), vectors_(i, j));
    });
    return choose(graded, own_codes, codes);
  }

  int n_;
  Fragment<T, Order, Order, Thread> a_;
  View<T> lower_;  // its upper triangle, transposed: the conjugate of the input's lower one
  Matrix<T> taus_, vectors_;
  Matrix<Real> band_, rotations_;
  Matrix<T> graded_a_{n_, n_}, graded_vectors_{vectors_.columns, n_};
  Matrix<Real> graded_values_{n_, 1};
  Matrix<JacobiRotation<T>> jacobi_rotations_{n_ / 2 + 1, 1};
  Matrix<Ints> pivots_{n_, 1};
  Input<T> input_;
  Output<Real> value_output_;
  Output<T> vector_output_;
};

}  // namespace xla_linalg
