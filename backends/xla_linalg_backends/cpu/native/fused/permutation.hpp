// Reorders the rows of a small matrix by exchanges, in place if its result has the same slots. A
// row that stays where it is in all of a pack then costs nothing, as most do if the diagonal is
// strong.
//
// A row of the table has the result, the origin of each of its rows as a real number, and the
// matrix. The arguments are its shape.
#pragma once

#include "machine.hpp"

namespace xla_linalg::fused {

constexpr int most_permuted = 16;  // rows. cpu/fused/along_axes.py has the same number.

template <class E>
class Permutation {
 public:
  INLINE Permutation(char* pack, const int* matrix, int n, int width)
      : pack_(pack), matrix_(matrix), n_(n), width_(width) {}

  INLINE void run(const int* origins) {
    for (int i = 0; i < n_; ++i) held_[i] = E(i);
    for (int i = 0; i + 1 < n_; ++i) {
      const Pack<E> wanted = get_pack<E>(pack_ + origins[i], 0);
      if (!any(held_[i] != wanted)) continue;
      count_ = 0;
      for (int r = i + 1; r < n_; ++r) {
        const Mask marks = marks_[count_] = held_[r] == wanted;
        held_[r] = choose(marks, held_[i], held_[r]);
        others_[count_] = matrix_ + r * width_;
        count_ += any(marks);
      }
      int k = 0;
      for (; k + 4 <= width_; k += 4) exchange<4>(i, k);
      for (; k < width_; ++k) exchange<1>(i, k);
    }
  }

 private:
  // Some entries of row i, with those of the rows that are listed.
  template <int Count>
  INLINE void exchange(int i, int first) const {
    const Offsets<Count> own(matrix_ + i * width_ + first);
    Pack<E> old[Count], found[Count];
    for (int k = 0; k < Count; ++k) found[k] = old[k] = get_pack<E>(pack_ + own.at[k], 0);
#pragma GCC unroll 1
    for (int r = 0; r < count_; ++r) {
      const Offsets<Count> other(others_[r] + first);
      const Mask marks = marks_[r];
      for (int k = 0; k < Count; ++k) {
        const Pack<E> x = get_pack<E>(pack_ + other.at[k], 0);
        set_pack(pack_ + other.at[k], 0, choose(marks, old[k], x));
        found[k] = choose(marks, x, found[k]);
      }
    }
    for (int k = 0; k < Count; ++k) set_pack(pack_ + own.at[k], 0, found[k]);
  }

  char* pack_;
  const int* matrix_;
  int n_, width_, count_;
  Pack<E> held_[most_permuted];  // the origin of what each row has now
  Mask marks_[most_permuted];
  const int* others_[most_permuted];
};

template <class E>
ROUTINE void permute(const Instruction& instruction, Machine& machine) {
  const int n = instruction.arguments[0], width = instruction.arguments[1];
  each_row(instruction, machine, [=](char* block, const int* result) {
    const int *origins = result + n * width, *matrix = origins + n;
    if (std::memcmp(result, matrix, n * width * sizeof(int)) != 0) {
      for (int k = 0; k < n * width; ++k) {
        for (int pack = 0; pack < packs_of<E>; ++pack) {
          set_pack(block + result[k], pack, get_pack<E>(block + matrix[k], pack));
        }
      }
    }
#pragma GCC unroll 1
    for (int pack = 0; pack < packs_of<E>; ++pack) {
      Permutation<E>(block + pack * vector_bytes, result, n, width).run(origins);
    }
  });
}

}  // namespace xla_linalg::fused
