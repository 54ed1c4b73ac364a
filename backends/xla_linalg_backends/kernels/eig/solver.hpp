// Eigenvalues and eigenvectors of a general matrix, or its Schur form, for a pack on a CPU or a
// group on a GPU.
#pragma once

#include "../spectral/normalization.hpp"
#include "balance.hpp"
#include "complex_form.hpp"
#include "hessenberg.hpp"
#include "refinement.hpp"
#include "schur.hpp"
#include "vectors.hpp"

namespace xla_linalg::eig {

template <class T, class Threads>
class Solver {
  using Real = RealOf<T>;
  using Int = IntOf<T>;
  using Bool = BoolOf<T>;
  using Value = ComplexOf<T>;

 public:
  // The workspace. h is n x n. z is too, and then h has `spare_rows` below it; or z has no
  // rows, if no vectors are wanted. With `schur_form`, the vectors are Schur's.
  INLINE Solver(View<T> h, View<T> z, Value* values, bool schur_form)
      : n_(h.rows), h_(h), z_(z), values_(values), schur_form_(schur_form) {}

  // Collective, and ends with a barrier. Returns the failure code of core/errors.py.
  //
  // `scratch()` gives n x n more numbers to correct vectors in, or no rows if they will not be
  // read. Only a matrix whose values prove wrong once it is scaled is solved again without scales.
  template <class Input, class Scratch>
  INLINE Int solve(const Input& a, Scratch scratch) {
    Bool may_scale = !schur_form_, converged = false;
#pragma unroll 1
    for (int attempt = 0; attempt < 2; ++attempt) {
      load(a);
      const Balance<T, Threads> balance{h_, z_};
      const auto remaining = balance.isolate_eigenvalues();
      const Bool scaled = balance.equalize_norms(may_scale, reinterpret_cast<Real*>(values_));
      const Exponents rows = row_exponents();
      if (Threads::any_in_lockstep(rows.graded())) balance.sort(remaining, rows.graded());
      final_factor_ = Scaling<Real>(rows.largest).factor;
      change_entries([&](T x) { return scale(x, final_factor_); });
      converged = decompose(rows.noise());
      if (z_.rows == 0 || schur_form_ || !Threads::any_in_lockstep(scaled)) break;
      const Bool accurate = refine(a, scratch, scaled && converged);
      may_scale = !scaled || (converged && accurate);
      Threads::sync();
      if (!Threads::any_in_lockstep(!may_scale)) break;
    }
    return input_.code(converged, n_);
  }

  INLINE Value value(int j) const { return in_given_units(values_[j]); }

  INLINE Value schur_form_entry(int i, int j) const {
    if (i > j) return {};
    return in_given_units(i == j ? values_[j] : complex_form().entry(i, j));
  }

  INLINE Value schur_vector_entry(int i, int j) const {
    return add(complex_form().vector_entry(z_, i, j), Value{});
  }

  // Collective. It leaves LAPACK's real Schur form in h, in place of the above.
  INLINE void standardize() const {
    const Schur<T, Threads> schur{h_, z_, Real(0)};
    schur.standardize_pairs();
    schur.finish(values_);
    change_entries([&](T x) { return in_given_units(Value{x, Real(0)}).re; });
  }

  // Entry i of vector j, from z or a copy of it. Adding zero clears the sign of a zero, which a
  // step that only another matrix in lockstep needs can change.
  INLINE Value vector_entry(View<T> z, int i, int j) const {
    return add(PackedVector<T>(z, values_, j).unpacked(i), Value{});
  }

 private:
  INLINE ComplexForm<T> complex_form() const { return {h_, values_}; }

  INLINE Value in_given_units(Value x) const {
    return map_parts(x, [&](Real part) { return part / final_factor_ / raising() + 0; });
  }

  // A large matrix is scaled down only once it is balanced, or its small entries might be lost.
  INLINE Real raising() const { return max(input_.factor, Real(1)); }

  // A matrix that is not finite becomes zero, so that it costs no sweeps.
  template <class Input>
  INLINE void load(const Input& a) {
    Threads::each(0, n_, [&](int j) { each_along(n_, [&](int i) { h_(i, j) = a(i, j); }); });
    Threads::each(0, z_.rows, [&](int i) {
      Thread::each(0, n_, [&](int j) { z_(i, j) = i == j ? T{1} : T{}; });
    });
    Threads::sync();
    input_ = Normalization<T>::for_exponent(row_exponents().largest);
    change_entries([&](T x) { return choose(input_.finite, scale(x, raising()), T{}); });
  }

  // The `exponent_bits` of the largest row, and of the smallest that is not zero.
  struct Exponents {
    Int largest, smallest;

    INLINE Int spread() const { return (largest - smallest) >> Format<Real>::shift; }
    INLINE Bool graded() const { return spread() > 8; }

    // The size of rounding errors, beside a largest entry near 1. A graded matrix has smaller ones
    // in its small rows, and eigenvalues far below epsilon that are no noise. Its columns may be
    // graded too, so those can be as small as the square of its smallest row.
    INLINE Real noise() const {
      const Int squared = max(-(spread() + spread()), Int(1 - Format<Real>::bias));
      const Int exponent = choose(graded(), squared, Int(0));
      return max(epsilon<Real>() * power_of_two<Real>(exponent), tiny<Real>());
    }
  };

  INLINE Exponents row_exponents() const {
    Int negated = -exponent_bits(infinity<Real>());
    const Int largest = maximum_over<Threads>(Int(0), 0, n_, [&](int i) {
      Int bits = 0;
      Thread::each(0, n_, [&](int j) { bits = max(bits, exponent_bits(h_(i, j))); });
      negated = choose(bits == 0, negated, max(negated, -bits));
      return bits;
    });
    return {largest, -Threads::Warp::maximum(negated)};
  }

  template <class Change>
  INLINE void change_entries(Change change) const {
    Threads::sync();
    Threads::each(0, n_,
                  [&](int i) { Thread::each(0, n_, [&](int j) { h_(i, j) = change(h_(i, j)); }); });
    Threads::sync();
  }

  INLINE Bool decompose(Real noise) const {
    reduce_to_hessenberg<Threads>(h_, z_);
    const Schur<T, Threads> schur{h_, z_, noise};
    const Bool converged = schur.iterate();
    schur.finish(values_);
    if (schur_form_) {
      complex_form().template find_rotations<Threads>();
    } else if (z_.rows > 0) {
      Eigenvectors<T, Threads>{h_, z_, values_, noise}.compute();
    }
    return converged;
  }

  // Returns whether each value has a vector with a small residual, where that is `wanted`.
  template <class Input, class Scratch>
  INLINE Bool refine(const Input& a, Scratch scratch, Bool wanted) const {
    const auto entry = [&](int i, int j) { return scale(a(i, j), input_.factor); };
    const auto shift = [&](int j) { return scale(value(j), input_.factor); };
    const Refinement<T, Threads> refinement(h_, entry);
    const Int spoiled = maximum_over<Threads>(Int(0), 0, n_, [&](int j) {
      return choose(refinement.has_small_residual({z_, values_, j}, shift(j)), Int(0), Int(1));
    });
    wanted = wanted && spoiled != 0;
    if (!Threads::any_in_lockstep(wanted)) return true;
    const View<Real> imaginary = scratch();
    wanted = wanted && Bool(imaginary.rows > 0);
    Bool accurate = true;
#pragma unroll 1
    for (int j = 0; j < n_; ++j) {
      const Bool found =
          refinement.correct(entry, imaginary, {z_, values_, j}, shift(j), wanted && accurate);
      accurate = accurate && found;
    }
    return accurate;
  }

  int n_;
  View<T> h_, z_;
  Value* values_;
  bool schur_form_;
  Normalization<T> input_;
  Real final_factor_;  // It scales the balanced matrix to a largest entry near 1.
};

}  // namespace xla_linalg::eig
