// A product of Householder reflectors, made and applied by one thread.
#pragma once

#include "../householder.hpp"

namespace xla_linalg {

// Q = H_0 H_1 ... in LAPACK's form: v of H_k lies below entry (k, k) of `packed`.
template <class T>
struct Reflections {
  View<T> packed;
  T* taus;
  int count;

  // Makes the reflector of x's first column, and applies it to the others. Its beta and its vector
  // replace that column.
  static INLINE Reflector<T> eliminate(View<T> x) {
    if (!is_complex<T> && x.rows == 1) return {T{}, T{}, real_part(x(0, 0))};  // No entry to zero.
    const Householder<T, Thread> householder{x[0]};
    const auto reflector = householder.make(x);
    x(0, 0) = T{reflector.beta};
    householder.apply(conjugate(reflector.tau), x.from(0, 1));
    return reflector;
  }

  // One step of the QR factorisation of `packed`.
  INLINE void eliminate_column(int k) const { taus[k] = eliminate(packed.from(k, k)).tau; }

  // Writes Q's first columns.
  INLINE void form(View<T> q) const {
    set_identity(q);
    for (int k = count - 1; k >= 0; --k) apply_one(k, taus[k], q.from(k, k));
  }

  INLINE void apply(View<T> x) const {
    for (int k = count - 1; k >= 0; --k) apply_one(k, taus[k], x.from(k, 0));
  }

  INLINE void apply_adjoint(View<T> x) const {
    for (int k = 0; k < count; ++k) apply_one(k, conjugate(taus[k]), x.from(k, 0));
  }

  // x starts at row k.
  INLINE void apply_one(int k, T tau, View<T> x) const {
    Householder<T, Thread>{packed.from(k, k)[0]}.apply(tau, x);
  }
};

}  // namespace xla_linalg
