// Checks eigenvectors against the matrix as it was before balancing, and corrects those that fail.
//
// Uneven scales can magnify the error of a vector beyond any bound (Watkins, A case where balancing
// is harmful), while the values owe their digits to those scales. So the value stays, and its
// vector is made orthogonal to the largest rows of A - value, one after another, until the residual
// is small. That is Gram-Schmidt with pivoting, and it moves a vector by little more than its
// error.
#pragma once

#include "packed_vector.hpp"

namespace xla_linalg::eig {

// Each step is collective, and runs between barriers.
template <class T, class Threads>
class Refinement {
  using Real = RealOf<T>;
  using Int = IntOf<T>;
  using Bool = BoolOf<T>;
  using Value = ComplexOf<T>;

 public:
  // Overwrites h and its `spare_rows`. `a(i, j)` has a largest entry near 1.
  template <class Input>
  INLINE Refinement(View<T> h, const Input& a) : n_(h.rows), h_(h) {
    Threads::each(0, n_, [&](int j) { each_along(n_, [&](int i) { h_(i, j) = a(i, j); }); });
    Threads::sync();
    Real norm = 0;
    Threads::Warp::each(0, n_, [&](int j) {
      Real sum = 0;
      Thread::each(0, n_, [&](int i) { sum += taxicab_norm(h_(i, j)); });
      norm = max(norm, sum);
    });
    norm = Threads::Warp::reduce(norm, [](Real x, Real y) { return max(x, y); });
    bound_ = Real(largest_residual * n_) * epsilon<Real>() * norm;
  }

  // For one thread, before any correction.
  INLINE Bool has_small_residual(const PackedVector<T>& v, Value value) const {
    Real residual = 0, length = 0;
    for (int i = 0; i < n_ && any(v.stored); ++i) {
      Value sum = multiply(negate(value), v[i]);
      each_along(n_, [&](int k) { sum = add_multiple(sum, h_(i, k), v[k]); });
      residual += taxicab_norm(sum);
      length += taxicab_norm(v[i]);
    }
    return !v.stored || residual <= bound_ * length;
  }

  // Returns false if no vector has a small residual, which shows that the value is wrong. A real
  // matrix needs n x n more numbers in `imaginary`, which it touches only if `wanted`.
  template <class Input>
  INLINE Bool correct(const Input& a, View<Real> imaginary, PackedVector<T> v, Value value,
                      Bool wanted) const {
    const Rows rows{h_, imaginary};
    Bool failed = false;
    // A second pass removes what cancellation left in the first. The third only measures.
#pragma unroll 1
    for (int pass = 0; pass < 3 && Threads::any_in_lockstep(wanted && v.stored); ++pass) {
      Bool active = wanted && v.stored;
      Threads::sync();
      Threads::each(0, any(active) ? n_ : 0, [&](int i) {
#pragma unroll 1
        for (int k = 0; k < n_; ++k) {
          rows.set(i, k, subtract(as_complex(a(i, k)), i == k ? value : Value{}));
        }
      });
#pragma unroll 1
      for (int step = 0; step < n_; ++step) {
        Threads::sync();
        const Measurement found = measure(rows, v, active);
        active = active && !(found.residual <= found.allowed);
        if (step == 0) {
          wanted = active;
          failed = active && !(found.residual <= found.allowed * Real(slack));
        }
        if (pass == 2 || step == n_ - 1 || !Threads::any_in_lockstep(active)) break;
        project_out(found.pivot, rows, v.masked(active));
      }
      Threads::sync();
      if (pass < 2 && Threads::rank() == 0) v.masked(wanted).normalize();
    }
    Threads::sync();
    return !failed;
  }

 private:
  // In units of n eps |A| |v|. Rounding alone seldom reaches it.
  static constexpr int largest_residual = 5;
  // A corrected vector may exceed that so many times, and still has a test ratio under 30.
  static constexpr int slack = 3;

  // The rows of A - value I.
  struct Rows {
    View<T> entries;
    View<Real> imaginary;

    INLINE Value operator()(int i, int k) const {
      if constexpr (is_complex<T>) {
        return entries(i, k);
      } else {
        return {entries(i, k), imaginary(i, k)};
      }
    }

    INLINE void set(int i, int k, Value x) const {
      if constexpr (is_complex<T>) {
        entries(i, k) = x;
      } else {
        entries(i, k) = x.re;
        imaginary(i, k) = x.im;
      }
    }

    // Its row 0 lies in the spare rows.
    INLINE Rows spare() const {
      const View<T> below = entries.from(entries.rows, 0);
      if constexpr (is_complex<T>) {
        return {below, imaginary};
      } else {
        return {below, below.from(1, 0)};
      }
    }
  };

  struct Measurement {
    Real residual, allowed;
    Int pivot;  // the longest row
  };

  INLINE Measurement measure(const Rows& rows, const PackedVector<T>& v, Bool active) const {
    Real residual = 0, length = 0;
    const Int longest = maximum_over<Threads>(Int(0), 0, any(active) ? n_ : 0, [&](int i) {
      Value sum{};
      Real squares = 0;
#pragma unroll 1
      for (int k = 0; k < n_; ++k) {
        sum = add_product(sum, rows(i, k), v[k]);
        squares += squared_modulus(rows(i, k));
      }
      residual += taxicab_norm(sum);
      length += taxicab_norm(v[i]);
      return (high_bits(squares) & (0x7fffffff - index_mask)) + i;
    });
    return {Threads::Warp::sum(residual), bound_ * Threads::Warp::sum(length),
            longest & index_mask};
  }

  // Makes v and all other rows orthogonal to one row, which becomes zero.
  INLINE void project_out(Int pivot, const Rows& rows, const PackedVector<T>& v) const {
    const int n = any(v.stored) ? n_ : 0;
    const Rows chosen = rows.spare();
    Threads::each(0, n, [&](int k) {
      chosen.set(0, k, gather(pivot, 0, n, [&](int i) { return rows(i, k); }));
    });
    Threads::sync();
    const auto project = [&](auto get, auto set) {
      Value along{};
      Real squares = 0;
#pragma unroll 1
      for (int k = 0; k < n; ++k) {
        along = add_product(along, get(k), conjugate(chosen(0, k)));
        squares += squared_modulus(chosen(0, k));
      }
      along = scale(along, reciprocal(squares));
#pragma unroll 1
      for (int k = 0; k < n; ++k) set(k, subtract_product(get(k), along, chosen(0, k)));
    };
    Threads::each(0, n, [&](int i) {
      project([&](int k) { return rows(i, k); },
              [&](int k, Value x) { rows.set(i, k, choose(pivot == i, Value{}, x)); });
    });
    if (Threads::rank() == 0) {
      project([&](int k) { return conjugate(v[k]); },
              [&](int k, Value x) { v.set(k, conjugate(x)); });
    }
  }

  int n_;
  View<T> h_;
  Real bound_;
};

}  // namespace xla_linalg::eig
