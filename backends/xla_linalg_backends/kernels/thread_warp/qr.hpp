// Householder QR of a matrix that lies by columns.
#pragma once

#include "../fragment.hpp"
#include "reflector.hpp"

namespace xla_linalg {

// Q as `Count` reflectors of length M. Row k of `vectors` is the whole of v, with its leading zeros
// and its one, so that loops over k need not be unrolled.
template <class T, int M, int Count, class Group>
struct Reflectors {
  using Vectors = SharedFragment<T, Count, M, Group>;
  Vectors vectors;
  SharedFragment<T, 1, Count, Group> taus;

  // Collective. Makes reflector k from the column in row k of `vectors`, and returns its beta.
  INLINE RealOf<T> make(int k) const {
    Group::sync();
    const T head = vectors(k, k);
    Fragment<T, M, 1, Group> tail;
    tail.fill([&](int i, int) { return i > k ? vectors(k, i) : T{}; });
    const auto reflector = Reflector<T>::template of_column<Group>(
        head, [&](auto visit) { tail.each([&](int, int, T x) { visit(x); }); });
    Group::sync();
    tail.slots_from(0, [&](int r) {
      const int i = Group::global_index(r);
      if (tail.holds(r)) vectors(k, i) = choose(i == k, T{1}, reflector.entry(tail.at[r][0]));
    });
    if (Group::rank() == 0) taus(0, k) = reflector.tau;
    Group::sync();
    return reflector.beta;
  }

  // Multiplies the columns from `first_slot` on by H_k or its adjoint. Both bounds must be known at
  // compile time, and `first_row` may not exceed k.
  template <bool Adjoint, class Columns>
  INLINE void apply(int k, Columns& x, int first_slot = 0, int first_row = 0) const {
    const auto each_entry = [&](auto visit) {
      Exactly<Vectors::row_chunks>{}.each_from(0, [&](int c) {
        const auto piece = vectors.chunk(k, c);
        Exactly<Vectors::width>{}.each_from(first_row - c * Vectors::width, [&](int e) {
          visit(c * Vectors::width + e, piece.at[e]);
        });
      });
    };
    reflect<Columns::slots, T>(x.at, first_slot, each_entry, [&] {
      const T tau = conjugate_if(Adjoint, taus(0, k));
      // Reading v again is cheaper than the spills that keeping it would cause.
      if constexpr (sizeof x.at + M * sizeof(T) > 384) forget_memory();
      return tau;
    });
  }

  // Multiplies by Q or its adjoint.
  template <bool Adjoint, class Columns>
  INLINE void apply_all(Columns& x) const {
#pragma unroll 1
    for (int step = 0; step < Count; ++step) apply<Adjoint>(Adjoint ? step : Count - 1 - step, x);
  }

  template <int Columns>
  INLINE ColumnFragment<T, M, Columns, Group> first_columns() const {
    ColumnFragment<T, M, Columns, Group> q;
    q.each([](int i, int j, T& x) { x = choose(i == j, T{1}, T{}); });
#pragma unroll
    for (int c = ceil_div(Count, Group::size) - 1; c >= 0; --c) {
#pragma unroll 1
      for (int k = min(Count, (c + 1) * Group::size) - 1; k >= c * Group::size; --k) {
        apply<false>(k, q, c, c * Group::size);
      }
    }
    return q;
  }

  // Collective. Takes the vectors from below the diagonal of LAPACK's form, once `taus` has its
  // values. Returns whether all that it read is finite.
  template <bool Conjugated, int N>
  INLINE bool unpack(SharedFragment<T, M, N, Group> packed) const {
    FiniteCheck<T> finite;
    for (int k = Group::rank(); k < Count; k += Group::size) {
      T v[M];
#pragma unroll
      for (int i = 0; i < M; ++i) {
        v[i] = choose(i > k, conjugate_if(Conjugated, packed(i, k)), choose(i == k, T{1}, T{}));
        finite.add(v[i]);
      }
      vectors.write_row(k, v);
      taus(0, k) = conjugate_if(Conjugated, taus(0, k));
      finite.add(taus(0, k));
    }
    Group::sync();
    return Group::all(finite.passed());
  }
};

// Collective. Fills `q`, and returns R. With `Packed`, the reflectors lie below it as in LAPACK.
template <bool Packed = false, class T, int M, int N, class Group, int Count>
INLINE Checked<ColumnFragment<T, M, N, Group>> qr(ColumnFragment<T, M, N, Group> a,
                                                  const Reflectors<T, M, Count, Group>& q) {
  static_assert(Count == (M < N ? M : N));
  const bool finite = Group::all(a.is_finite());
  RealOf<T> betas[a.slots] = {};
  a.slots_from(0, [&](int c) {
#pragma unroll 1
    for (int k = c * Group::size; k < min(Count, (c + 1) * Group::size); ++k) {
      if (Group::global_index(c) == k) q.vectors.write_row(k, a.at[c]);
      const RealOf<T> beta = q.make(k);
      betas[c] = Group::global_index(c) == k ? beta : betas[c];
      q.template apply<true>(k, a, Group::size == 1 ? c + 1 : c, c * Group::size);
    }
  });
  Group::sync();
  a.each_index([&](int c, int i) {
    const int j = Group::global_index(c);
    const T below = Packed ? q.vectors(min(j, Count - 1), i) : T{};
    a.at[c][i] = choose(i < j, a.at[c][i], choose(i == j, T{betas[c]}, below));
    // From tau, the NaN spreads to all of Q.
    if (i == 0 && !finite && j < Count) q.taus(0, j) = not_a_number<T>();
  });
  a.set_nan_if(!finite);
  Group::sync();
  return {a, finite ? 0 : N + 1};
}

}  // namespace xla_linalg
