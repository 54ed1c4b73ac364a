// Reorders the rows of a small matrix by exchanges, in place if its result has the same slots. A
// row that stays where it is in all of a block then costs nothing, as most do if the diagonal is
// strong.
//
// A row of the table has the result, the origin of each of its rows as a real number, and the
// matrix. The arguments are its shape.
#pragma once

#include "contractions.hpp"

namespace xla_linalg::fused {

constexpr int most_permuted = 8;  // rows. cpu/fused/along_axes.py has the same number.

template <class E>
class Permutation {
 public:
  INLINE Permutation(char* packs, const int* matrix, int n, int width)
      : packs_(packs), matrix_(matrix), n_(n), width_(width) {}

  INLINE void run(const int* origins) {
    for (int i = 0; i < n_; ++i) held_[i][0] = held_[i][1] = E(i);
    for (int i = 0; i + 1 < n_; ++i) {
      const char* origin = packs_ + origins[i];
      const Pack<E> wanted[] = {get_pack<E>(origin, 0), get_pack<E>(origin, 1)};
      if (!any(held_[i][0] != wanted[0] || held_[i][1] != wanted[1])) continue;
      count_ = 0;
      for (int r = i + 1; r < n_; ++r) {
        Mask* marks = marks_[count_];
        each_pack([&](int pack) {
          marks[pack] = held_[r][pack] == wanted[pack];
          held_[r][pack] = choose(marks[pack], held_[i][pack], held_[r][pack]);
        });
        others_[count_] = matrix_ + r * width_;
        count_ += any(marks[0] || marks[1]);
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
    char* const packs = packs_;
    Pack<E> kept[Count][packs_together];
    const auto each = [&](const int* row, auto visit) {
      const Offsets<Count> slots(row + first);
#pragma GCC unroll 4
      for (int k = 0; k < Count; ++k) {
        visit(kept[k][0], packs + slots.at[k], 0), visit(kept[k][1], packs + slots.at[k], 1);
      }
    };
    const int *own = matrix_ + i * width_, count = count_;
    each(own, [](Pack<E>& x, char* slot, int pack) { x = get_pack<E>(slot, pack); });
#pragma GCC unroll 1
    for (int r = 0; r < count; ++r) {
      const Mask marks[] = {marks_[r][0], marks_[r][1]};
      each(others_[r], [&](Pack<E>& x, char* slot, int pack) {
        const Pack<E> other = load_once<E>(slot, pack);
        set_pack(slot, pack, choose(marks[pack], x, other));
        x = choose(marks[pack], other, x);
      });
    }
    each(own, [](Pack<E>& x, char* slot, int pack) { set_pack(slot, pack, x); });
  }

  char* packs_;
  const int* matrix_;
  int n_, width_, count_;
  Pack<E> held_[most_permuted][packs_together];  // the origin of what each row has now
  Mask marks_[most_permuted][packs_together];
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
    for (int pack = 0; pack < packs_of<E>; pack += packs_together) {
      Permutation<E>(block + pack * vector_bytes, result, n, width).run(origins);
    }
  });
}

}  // namespace xla_linalg::fused
