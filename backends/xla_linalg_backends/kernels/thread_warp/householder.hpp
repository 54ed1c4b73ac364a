// Householder reflections of columns that the lanes of a group hold whole, in registers.
#pragma once

#include "reflector.hpp"
#include "substitution.hpp"
#include "../launch/tile.hpp"

namespace xla_linalg {

// Each matrix's `Count` reflectors of length M, in shared memory. Row k of `vectors` is the whole
// of v, with its leading zeros and its one, so that loops over k need not be unrolled.
template <class T, int M, int Count, class Share>
struct Reflectors {
  using Team = typename Share::Team;
  using Vectors = Tile<T, Count, M, Share>;
  Vectors vectors;
  Tile<T, 1, Count, Share> taus;

  // Collective. Makes reflector k from the column in row k of `vectors`, and returns its beta.
  INLINE RealOf<T> make(int slot, int k) {
    constexpr int held = ceil_div(M, Team::size);
    Team::sync();
    const T head = vectors(slot, k, k);
    T x[held];
#pragma unroll
    for (int r = 0; r < held; ++r) {
      const bool in_tail = Team::global_index(r) > k && Team::template holds<M>(r);
      x[r] = in_tail ? vectors(slot, k, Team::global_index(r)) : T{};
    }
    const auto reflector = Reflector<T>::template of_column<Team>(
        head, [&](auto visit) { Exactly<held>{}.each_from(0, [&](int r) { visit(x[r]); }); });
    Team::sync();
#pragma unroll
    for (int r = 0; r < held; ++r) {
      const int i = Team::global_index(r);
      if (Team::template holds<M>(r))
        vectors(slot, k, i) = choose(i == k, T{1}, reflector.entry(x[r]));
    }
    if (Team::rank() == 0) taus(slot, 0, k) = reflector.tau;
    Team::sync();
    return reflector.beta;
  }

  // Multiplies the columns from `first_column` on by H_k or its adjoint. Both bounds must be known
  // at compile time, and `first_row` may not exceed k.
  template <bool Adjoint, int Columns>
  INLINE void apply(int slot, int k, T (&x)[Columns][M], int first_column, int first_row) {
    const auto each_entry = [&](auto visit) { for_entries(slot, k, first_row, visit); };
    reflect<Columns, T>(x, first_column, each_entry, [&] {
      const T tau = conjugate_if(Adjoint, taus(slot, 0, k));
      // Reading v again is cheaper than the spills that keeping it would cause.
      if constexpr (sizeof x + M * sizeof(T) > 384) forget_memory();
      return tau;
    });
  }

 private:
  template <class Visit>
  INLINE void for_entries(int slot, int k, int first_row, Visit visit) {
#pragma unroll
    for (int c = 0; c < Vectors::row_chunks; ++c) {
      const auto piece = vectors.chunk(slot, k, c);
#pragma unroll
      for (int e = 0; e < Vectors::width; ++e) {
        if (c * Vectors::width + e >= first_row) visit(c * Vectors::width + e, piece.at[e]);
      }
    }
  }
};

}  // namespace xla_linalg
