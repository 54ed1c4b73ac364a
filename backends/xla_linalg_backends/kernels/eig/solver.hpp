// Eigenvalues and eigenvectors of a general matrix, for a pack on a CPU or a team on a GPU.
#pragma once

#include "balance.hpp"
#include "hessenberg.hpp"
#include "schur.hpp"
#include "vectors.hpp"

namespace xla_linalg::eig {

template <class T, class Team>
class Solver {
  using Real = RealOf<T>;
  using Int = IntOf<T>;
  using Bool = BoolOf<T>;
  using Value = ComplexOf<T>;

 public:
  // Room for the work. h is n x n. z is too, and then h has `spare_rows` below it; or z has no
  // rows, if no vectors are wanted.
  INLINE Solver(View<T> h, View<T> z, Value* values) : n_(h.rows), h_(h), z_(z), values_(values) {}

  // Collective, and ends with a barrier. Returns the failure code of core/errors.py.
  //
  // Uneven scales can magnify the error of an eigenvector beyond any bound (Watkins, A case where
  // balancing is harmful). So the result is checked against `a`, and if need be found without them.
  template <class Input>
  INLINE Int solve(const Input& a) {
    Bool may_scale = true, converged = false;
#pragma unroll 1
    for (int attempt = 0; attempt < 2; ++attempt) {
      load(a);
      const Balance<T, Team> balance{h_, z_};
      balance.isolate_eigenvalues();
      const Bool scaled = balance.even_out(may_scale, reinterpret_cast<Real*>(values_));
      final_factor_ = Scaling<Real>(largest_exponent()).factor;
      change_entries([&](T x) { return scale(x, final_factor_); });
      converged = decompose();
      if (z_.rows == 0 || attempt > 0 || !Team::anywhere(scaled)) break;
      const Bool accurate = has_small_residuals(a);
      may_scale = !scaled || (converged && accurate);
      Team::sync();
      if (!Team::anywhere(!may_scale)) break;
    }
    return choose(finite_, choose(converged, Int(0), Int(n_ + 2)), Int(n_ + 1));
  }

  INLINE Value value(int j) const {
    return map_parts(values_[j], [&](Real part) { return part / final_factor_ / raising() + 0; });
  }

  // Of the vectors in z, or in a copy of it. Adding zero clears the sign of a zero, which a step
  // taken for a neighbour's sake can change.
  INLINE Value vector_entry(View<T> z, int i, int j) const {
    return add(PackedVector<T>(z, values_, j).unpacked(i), Value{});
  }

 private:
  // Of n eps |A| |v|. Rounding alone seldom reaches it.
  static constexpr int largest_residual = 5;

  // A large matrix is scaled down only once it is balanced, or its small entries might be lost.
  INLINE Real raising() const { return larger(input_factor_, Real(1)); }

  // A matrix that is not finite becomes zero, so that it costs no rounds.
  template <class Input>
  INLINE void load(const Input& a) {
    Team::share(0, n_, [&](int j) {
#pragma unroll 4
      for (int i = 0; i < n_; ++i) h_(i, j) = a(i, j);
    });
    Team::share(0, z_.rows, [&](int i) {
      for (int j = 0; j < n_; ++j) z_(i, j) = i == j ? T{1} : T{};
    });
    Team::sync();
    const Int bits = largest_exponent();
    finite_ = bits != exponent_bits(infinity<Real>());
    input_factor_ = Scaling<Real>(bits).factor;
    change_entries([&](T x) { return choose(finite_, scale(x, raising()), T{}); });
  }

  INLINE Int largest_exponent() const {
    return Team::maximum(Int(0), 0, n_, [&](int i) {
      Int bits = 0;
      for (int j = 0; j < n_; ++j) bits = max(bits, exponent_bits(h_(i, j)));
      return bits;
    });
  }

  template <class Change>
  INLINE void change_entries(Change change) const {
    Team::sync();
    Team::share(0, n_, [&](int i) {
      for (int j = 0; j < n_; ++j) h_(i, j) = change(h_(i, j));
    });
    Team::sync();
  }

  INLINE Bool decompose() const {
    reduce_to_hessenberg<Team>(h_, z_);
    const Schur<T, Team> schur{h_, z_};
    const Bool converged = schur.iterate();
    schur.finish(values_);
    if (z_.rows > 0) Eigenvectors<T, Team>{h_, z_, values_}.compute();
    return converged;
  }

  // Overwrites h with the input, scaled to a largest entry near 1.
  template <class Input>
  INLINE Bool has_small_residuals(const Input& a) const {
    Team::share(0, n_, [&](int j) {
      for (int i = 0; i < n_; ++i) h_(i, j) = scale(a(i, j), input_factor_);
    });
    Team::sync();
    Real norm = 0;
    Team::scan(0, n_, [&](int j) {
      Real sum = 0;
      for (int i = 0; i < n_; ++i) sum += taxicab_norm(h_(i, j));
      norm = larger(norm, sum);
    });
    norm = Team::Readers::reduce(norm, [](Real x, Real y) { return larger(x, y); });
    const Real bound = Real(largest_residual * n_) * epsilon<Real>() * norm;
    const Int spoiled = Team::maximum(Int(0), 0, n_, [&](int j) {
      const PackedVector<T> v(z_, values_, j);
      const Value shift = scale(value(j), -input_factor_);
      Real residual = 0, length = 0;
      for (int i = 0; i < n_ && any(v.stored); ++i) {
        Value sum = multiply(shift, v[i]);
        for (int k = 0; k < n_; ++k) sum = add_multiple(sum, h_(i, k), v[k]);
        residual += taxicab_norm(sum);
        length += taxicab_norm(v[i]);
      }
      return choose(!v.stored || residual <= bound * length, Int(0), Int(1));
    });
    return spoiled == 0;
  }

  int n_;
  View<T> h_, z_;
  Value* values_;
  Bool finite_;
  Real input_factor_, final_factor_;  // They take the input and the balanced matrix near 1.
};

}  // namespace xla_linalg::eig
