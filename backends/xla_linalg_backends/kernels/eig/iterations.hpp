// Roots and matrix equations by a few products and inverses, which is far quicker than a Schur
// form.
//
// An iteration vouches for its result only if it converges soon and leaves a residual as small as a
// Schur form would. Matrices that have converged keep their bits while others in lockstep go on.
#pragma once

#include "padded.hpp"

namespace xla_linalg::eig {

enum class Iteration {
  root,       // X X = A
  sylvester,  // A X + X B = Q
  lyapunov,   // A X + X A^H = Q
  stein,      // X - A X A^H = Q
};

// Each routine is collective, and returns whether it has a `result`. An operand is anything with
// entries `a(i, j)`. A is m x m, and B is n x n.
template <class T, class Threads, int PatchRows>
class Iterations : Padded<T, Threads, PatchRows> {
  using Base = Padded<T, Threads, PatchRows>;
  using Base::fill, Base::multiply, Base::add_product_if, Base::invert, Base::squared_norm;
  using Base::identity, Base::matrix;
  using Matrix = typename Base::Matrix;
  using Real = RealOf<T>;
  using Bool = BoolOf<T>;

 public:
  using Piece = typename Base::Piece;
  using Base::pieces_of;

  INLINE Iterations(int m, int n, int order, Piece* memory)
      : Base(order, memory), m_(m), n_(n), order_(order), x_(matrix(0)) {}

  // Adding zero clears the sign of a zero, which a step for another matrix in lockstep can change.
  INLINE T result(int i, int j) const { return add_scaled(T{}, x_(i, j), factor_); }

  // The product form of the Denman-Beavers iteration: Higham, Functions of Matrices, section 6.3.
  // X X = A M holds throughout, while M tends to the identity.
  template <class A>
  INLINE Bool root(A a) {
    const Real mean = real_part(mean_eigenvalue(n_, a)), inverse = Real(1) / mean;
    const auto scaled = [&](int i, int j) {
      return i < n_ && j < n_ ? scale(a(i, j), inverse) : identity(i, j);
    };
    Bool easy = has_mirrored_pair(n_, a) && mean > tiny<Real>() && inverse > tiny<Real>();
    if (!Threads::any_in_lockstep(easy)) return false;
    Matrix m = matrix(1), w = matrix(2), s = matrix(3);
    fill(m, scaled);
    fill(x_, [&](int i, int j) { return scale(add(m(i, j), identity(i, j)), Real(0.5)); });
#pragma unroll 1
    for (int step = 0;; ++step) {
      const Real distance = squared_norm(m, 1);
      const Bool near = distance <= epsilon<Real>();
      easy = easy && (near || (distance < Real(diverged) && Bool(step < most_steps_of_root)));
      if (!Threads::any_in_lockstep(easy)) return false;
      const bool goes_on = Threads::any_in_lockstep(easy && !near);
      if (goes_on) {
        fill(s, m);
        easy = (invert(s, w) || near) && easy;
      }
      // Near the identity, 2 I - M is the inverse.
      fill(w, [&](int i, int j) {
        const T one = identity(i, j), rough = subtract(add(one, one), m(i, j));
        return scale(add(one, goes_on ? choose(near, rough, s(i, j)) : rough), Real(0.5));
      });
      if (goes_on) {
        fill(m, [&](int i, int j) {
          const T sum = add_scaled(add(m(i, j), s(i, j)), identity(i, j), Real(2));
          return choose(near, identity(i, j), scale(sum, Real(0.25)));
        });
      }
      if (step > 0) {
        multiply(s, x_, w);
        exchange(s, x_);
      }
      if (!goes_on) break;
    }
    fill(w, [&](int i, int j) { return negate(scaled(i, j)); });
    const Real size = squared_norm(w);
    add_product_if(true, w, x_, x_, order_);
    factor_ = sqrt(mean);
    return is_rounding(squared_norm(w), size) && easy;
  }

  // Smith's doubling sums the series for X = U X V + C. A continuous equation takes that form with
  // U = I - (a + b) (A + b I)^-1, and V likewise, where a and b are the mean eigenvalues.
  template <class A, class B, class Q>
  INLINE Bool equation(Iteration kind, A a, B b, Q q) {
    const bool has_b = kind == Iteration::sylvester, is_continuous = kind != Iteration::stein;
    Bool easy = has_mirrored_pair(m_, a);
    if (has_b) easy = has_mirrored_pair(n_, b) || easy;
    T of_a{}, of_b{}, inverse = identity(0, 0);
    if (is_continuous) {
      of_a = mean_eigenvalue(m_, a);
      of_b = has_b ? mean_eigenvalue(n_, b) : conjugate(of_a);
      const Real sum = taxicab_norm(add(of_a, of_b));
      inverse = Divisor<T>::of(add(of_a, of_b)).divide(inverse);
      easy = easy && sum > taxicab_norm(of_a) * Real(0x1p-6) && sum > tiny<Real>() &&
             taxicab_norm(inverse) > tiny<Real>();
    }
    if (!Threads::any_in_lockstep(easy)) return false;

    Matrix u = matrix(1), v = matrix(2), w = matrix(3);
    const auto scaled = [&](T x) { return is_continuous ? xla_linalg::multiply(x, inverse) : x; };
    const auto given = [&](int i, int j) { return i < m_ && j < n_ ? scaled(q(i, j)) : T{}; };
    const auto mirror = [&] { fill(v, [&](int i, int j) { return conjugate(u(j, i)); }); };
    const auto shifted = [&](int n, const auto& x, T shift, int i, int j) {
      if (i >= n || j >= n) return from_real<T>(Real(is_continuous && i == j));
      return scaled(is_continuous && i == j ? add(x(i, j), shift) : x(i, j));
    };
    const auto left = [&](int i, int j) { return shifted(m_, a, of_b, i, j); };
    const auto right = [&](int i, int j) { return shifted(n_, b, of_a, i, j); };
    fill(u, left);
    fill(x_, given);
    if (is_continuous) easy = invert(u, w) && easy;
    if (has_b) {
      fill(v, right);
      easy = invert(v, w) && easy;
    }
    if (!Threads::any_in_lockstep(easy)) return false;
    if (is_continuous) {
      const auto complement = [&](Matrix y) {
        fill(y, [&](int i, int j) { return subtract(identity(i, j), y(i, j)); });
      };
      if (!has_b) mirror();
      multiply(w, u, x_);
      multiply(x_, w, v);
      complement(u);
      if (has_b) complement(v);
    }

    const Real n = Real(max(m_, n_)), negligible = epsilon<Real>() * n * Real(0.5);
    const int most_steps = is_continuous ? most_continuous_steps : most_discrete_steps;
    // A few products of small powers cannot leave more than rounding errors.
    Bool live = easy, is_sure = is_continuous ? Bool(false) : squared_norm(u) < n * Real(0.25);
#pragma unroll 1
    for (int step = 0; step < most_steps && Threads::any_in_lockstep(live); ++step) {
      if (!is_continuous && step == most_steps_near_identity) {
        const Real mean = real_part(mean_eigenvalue(m_, a));
        easy = easy && (!live || fabs(mean) < Real(0.75));
        live = live && easy;
      }
      if (!has_b) mirror();
      multiply(w, u, x_);
      add_product_if(live, x_, w, v, order_);
      const auto square = [&](Matrix& y) {
        multiply(w, y, y);
        exchange(w, y);
        return squared_norm(y);
      };
      const Real of_u = square(u), rest = has_b ? sqrt(of_u * square(v)) : of_u;
      easy = easy && (!live || rest < Real(diverged));
      is_sure = is_sure && (!live || (rest < n * Real(0.25) && Bool(step < most_sure_steps)));
      live = live && easy && rest > negligible;
    }
    easy = easy && !live;
    const Real size = squared_norm(x_);
    easy = easy && is_rounding(0, size);
    if (!Threads::any_in_lockstep(easy && !is_sure)) return easy;

    fill(u, left);
    has_b ? fill(v, right) : mirror();
    if (is_continuous) {  // The two shifts have added X to the left side.
      fill(w, [&](int i, int j) { return negate(add(given(i, j), x_(i, j))); });
      add_product_if(true, w, u, x_, order_);
    } else {
      multiply(w, u, x_);
      exchange(w, u);
      fill(w, [&](int i, int j) { return subtract(given(i, j), x_(i, j)); });
    }
    add_product_if(true, w, is_continuous ? x_ : u, v, order_);
    return (is_rounding(squared_norm(w), size) || is_sure) && easy;
  }

 private:
  // Slower convergence would cost a stiff continuous equation digits that a Schur form keeps.
  static constexpr int most_continuous_steps = is_single<T> ? 7 : 8;
  // The same holds near I or -I, where each squaring doubles the rounding errors of the diagonal.
  static constexpr int most_steps_near_identity = is_single<T> ? 10 : 11;
  static constexpr int most_discrete_steps = 13, most_sure_steps = 5, most_steps_of_root = 10;
  // A squared norm. It leaves room for mixed units, which change no rounding in these steps.
  static constexpr float diverged = 0x1p60f;

  static INLINE void exchange(Matrix& a, Matrix& b) {
    const Matrix old = a;
    a = b;
    b = old;
  }

  template <class A>
  static INLINE T mean_eigenvalue(int n, A a) {
    T trace{};
    Threads::each(0, n, [&](int i) { trace = add(trace, a(i, i)); });
    return scale(Threads::sum(trace), Real(1) / Real(n));
  }

  // A matrix without one may be a permuted triangle, whose Schur form keeps every entry's digits.
  template <class A>
  static INLINE Bool has_mirrored_pair(int n, A a) {
    Bool found = false;
    Threads::each(1, n, [&](int i) {
#pragma unroll 1
      for (int j = i - 1; j >= 0 && any(!found); --j) {
        found = found || !(is_zero(a(i, j)) || is_zero(a(j, i)));
      }
    });
    return Threads::any(found);
  }

  // From two squared norms. It says no if either may have left the range of numbers.
  INLINE Bool is_rounding(Real residual, Real size) const {
    const Real tolerance = epsilon<Real>() * Real(6 + max(m_, n_));
    const Real bound = size * (tolerance * tolerance);
    return residual <= bound && bound > tiny<Real>() && bound < infinity<Real>();
  }

  int m_, n_, order_;
  Matrix x_;
  Real factor_ = 1;
};

}  // namespace xla_linalg::eig
