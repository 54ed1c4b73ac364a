// The steps of the exponential by scaling and squaring, for matrices in any kind of storage.
//
// `Work` has the order `n`, a group `Threads`, the matrices `x`, `square`, `cube` and `sum`, and
// these collective functions:
//
//   set_factor(m)          makes m the right factor of later products, which `factor` then reads
//   multiply(m, left)      m = left times that factor
//   multiply_sum()         sum = sum times that factor
//   each(visit)            calls visit(entry, on_diagonal), where entry(m) refers into any matrix
//   each_diagonal(visit)   calls visit(slot, i, Diagonal&, entry of the sum&) for each row i
//   norm_bits(m)           the `exponent_bits` of a norm
//   has_long_paths()       whether `is_long_path` holds for any entry
#pragma once

#include "diagonal.hpp"
#include "scaling.hpp"

namespace xla_linalg {

// From x, which has had its first scaling, makes the sum Taylor's polynomial of the final one.
template <class T, class Work>
INLINE void taylor_polynomial(Work& work, Halvings<T>& halvings) {
  work.set_factor(work.x);
  work.multiply(work.square, work.x);
  work.multiply(work.cube, work.square);
  const int square_bits = work.norm_bits(work.square), cube_bits = work.norm_bits(work.cube);
  halvings.refine(square_bits, cube_bits, work.has_long_paths());
  const RealOf<T> factor = halvings.factor;
  work.each([&](auto entry, bool) {
    const T cube = entry(work.cube) = scale(entry(work.cube), factor * factor * factor);
    entry(work.sum) = scale(cube, Taylor<T>::leading);
  });
  work.set_factor(work.cube);
#pragma unroll 1
  for (int k = Taylor<T>::degree - 3;; k -= 3) {
    const auto terms = Taylor<T>::terms(k).for_multiple(factor);
    work.each([&](auto entry, bool on_diagonal) {
      entry(work.sum) =
          terms.add_to(entry(work.sum), on_diagonal, entry(work.x), entry(work.square));
    });
    if (k == 0) break;
    work.multiply_sum();
  }
  work.each_diagonal([&](int slot, int, Diagonal<T>& diagonal, T& entry) {
    diagonal = {scale(work.x.diagonal(slot), factor), entry};
    entry = add(entry, T{1});
  });
}

// Leaves the result as the sum and as the factor.
template <class Work>
INLINE void square_repeatedly(Work& work, int squarings) {
  work.set_factor(work.sum);
#pragma unroll 1
  for (int step = 0; Work::Threads::any_in_lockstep(step < squarings); ++step) {
    if (step < squarings) work.multiply_sum();
    if (step < squarings && squarings > most_plain_squarings) {
      work.each_diagonal([&](int, int i, auto& diagonal, auto& entry) {
        entry = diagonal.advance(entry, cycles_through(work.n, i, work.factor));
      });
    }
    work.set_factor(work.sum);
  }
}

}  // namespace xla_linalg
