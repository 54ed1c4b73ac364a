// eigh and eigvalsh.
#pragma once

#include "../operands.hpp"
#include "kernels/spectral/jacobi.hpp"
#include "kernels/thread_warp/band_qr.hpp"
#include "kernels/thread_warp/reflections.hpp"
#include "kernels/thread_warp/tridiagonalize.hpp"

namespace xla_linalg {

// The reflectors are applied after the iteration, so that it rotates real vectors.
template <class T>
class Eigh : public Kernel<T> {
  using Real = RealOf<T>;

 public:
  Eigh(const Task& task, bool with_vectors)
      : n_(task.job.columns),
        lower_{&a_.at[0][0], n_, n_, 1, capacity(any_order)},
        vectors_(n_, with_vectors ? n_ : 0),
        values_(1, n_),
        rotations_(vectors_.columns, n_),
        input_(task, 0, lower_, {Part::lower, false, true}),
        value_output_(task, 0, values_),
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
    return solve_by_qr(bits);
  }

  Ints solve_by_qr(Ints bits) {
    if constexpr (!is_complex<T>) {
      if (n_ == 2) return solve_unrolled<2>(bits);
      if (n_ == 3) return solve_unrolled<3>(bits);
      if (n_ == 4) return solve_unrolled<4>(bits);
    }
    return solve_in_place(bits);
  }

  ROUTINE Ints solve_in_place(Ints bits) { return solve_in(a_, square_if<0>(rotations_), bits); }

  // Rotations that nobody wants cost next to nothing here, since the iteration waits for divisions.
  template <int N>
  ROUTINE Ints solve_unrolled(Ints bits) {
    Fragment<T, N, N, Thread> a;
    Real rotations[N * N];
    return solve_in(a, {rotations, N, N, 1, N}, bits);
  }

  template <int Order>
  INLINE Ints solve_in(Fragment<T, Order, Order, Thread>& a, View<Real> rotations, Ints bits) {
    const int n = a.rows;
    const auto normalization = Normalization<T>::for_exponent(bits);
    for (int i = 0; i < n; ++i) {
      for (int j = i; j < n; ++j) a.at[i][j] = normalization.applied_to(a_.at[i][j]);
    }
    Real d[capacity(Order)], e[capacity(Order)];
    T taus[capacity(Order)];
    tridiagonalize(a, d, e, [&](const auto& v, int first, T tau) {
      taus[first - 1] = tau;
      for (int i = first + 1; i < rotations.rows; ++i) a.at[first - 1][i] = v.at[i];
    });
    set_identity(rotations);
    const Mask converged = Band<Real>{d, e, n}.tridiagonal_qr(rotations);
    for (int k = 0; k < n; ++k) values_.entries[k] = d[k] / normalization.factor + 0;
    if (vectors_.columns > 0) {
      const View<T> vectors{vectors_.entries, n, n, 1, n}, lower{a.at[0], n, n, 1, capacity(Order)};
      embed<T>(rotations, vectors);
      Reflections<T>{lower.from(1, 0), taus, n - 1}.apply(vectors.from(1, 0));
    }
    return normalization.code(converged, n);
  }

  // For Jacobi's method the other matrices become zero, and so cost no sweeps.
  ROUTINE Ints solve_some_graded(Mask graded, Ints bits) {
    const Jacobi<T, Thread> jacobi{graded_a_, graded_vectors_, graded_values_.entries,
                                   jacobi_rotations_.entries, pivots_.entries};
    jacobi.a.each([&](int i, int j) { jacobi.a(i, j) = choose(graded, entry(i, j), T{}); });
    const Ints own_codes = Normalization<T>{true, 1}.code(jacobi.solve(), n_);
    const Ints codes = any(!graded) ? solve_by_qr(bits) : own_codes;
    for (int k = 0; k < n_; ++k) values_(0, k) = choose(graded, jacobi.values[k], values_(0, k));
    vectors_.each([&](int i, int j) {
      vectors_(i, j) = choose(graded, add(jacobi.vectors(i, j), T{}), vectors_(i, j));
    });
    return choose(graded, own_codes, codes);
  }

  int n_;
  Fragment<T, any_order, any_order, Thread> a_;
  View<T> lower_;  // its upper triangle, transposed: the conjugate of the input's lower one
  Matrix<T> vectors_;
  Matrix<Real> values_, rotations_;
  Matrix<T> graded_a_{n_, n_}, graded_vectors_{vectors_.columns, n_};
  Matrix<Real> graded_values_{n_, 1};
  Matrix<JacobiRotation<T>> jacobi_rotations_{n_ / 2 + 1, 1};
  Matrix<Ints> pivots_{n_, 1};
  Input<T> input_;
  Output<Real> value_output_;
  Output<T> vector_output_;
};

}  // namespace xla_linalg
