// Sums of products, with a block of the results in registers.
//
// A row has the results, then what each is added to, and then the factors of each term in turn:
// those of the block's rows and those of its columns. The first argument is the sign of the terms.
#pragma once

#include "machine.hpp"

namespace xla_linalg::fused {

constexpr int packs_together = 2;

template <class Visit>
INLINE void each_pack(Visit visit) {
  visit(0), visit(1);
}

// GCC would load a factor again for each of its products, and the loads are what takes the time.
template <class E>
INLINE Pack<E> load_once(const char* slot, int pack) {
  return Pack<E>(in_register(get_pack<E>(slot, pack).lanes));
}

template <class E, int Rows, int Columns>
struct Sums {
  Pack<E> at[Rows][Columns][packs_together];

  INLINE Sums() {
    each([&](int i, int j, int pack) { at[i][j][pack] = 0; });
  }

  INLINE Sums(const char* packs, const int* factors, const int* end) : Sums() {
#pragma GCC unroll 1
    do {
      add_term(packs, Offsets<Rows + Columns>(factors).at);
      factors += Rows + Columns;
    } while (factors != end);
  }

  INLINE void add_term(const char* packs, const Index* factors) {
    each([&](int i, int j, int pack) {
      at[i][j][pack] = fma(load_once<E>(packs + factors[i], pack),
                           load_once<E>(packs + factors[Rows + j], pack), at[i][j][pack]);
    });
  }

  template <class Visit>
  static INLINE void each(Visit visit) {
#pragma GCC unroll 2
    for (int pack = 0; pack < packs_together; ++pack) {
#pragma GCC unroll 4
      for (int j = 0; j < Columns; ++j) {
#pragma GCC unroll 4
        for (int i = 0; i < Rows; ++i) visit(i, j, pack);
      }
    }
  }
};

template <class E, class Visit>
INLINE void each_pair_of_packs(const Instruction& instruction, Machine& machine, Visit visit) {
  each_row(instruction, machine, [=](char* block, const int* row) {
#pragma GCC unroll 1
    for (int pack = 0; pack < packs_of<E>; pack += packs_together) {
      visit(block + pack * vector_bytes, row);
    }
  });
}

template <class E, int Rows, int Columns>
ROUTINE void contract(const Instruction& instruction, Machine& machine) {
  constexpr int results = Rows * Columns;
  const Index columns = instruction.columns;
  const Pack<E> sign = E(instruction.arguments[0]);
  each_pair_of_packs<E>(instruction, machine, [=](char* packs, const int* row) {
    const Sums<E, Rows, Columns> sums(packs, row + 2 * results, row + columns);
    const Offsets<2 * Rows * Columns> slots(row);
#pragma GCC unroll 8
    for (int k = 0; k < results; ++k) {
      char *result = packs + slots.at[k], *start = packs + slots.at[results + k];
#pragma GCC unroll 2
      for (int pack = 0; pack < packs_together; ++pack) {
        const Pack<E> sum = sums.at[k / Columns][k % Columns][pack];
        set_pack(result, pack, fma(sum, sign, get_pack<E>(start, pack)));
      }
    }
  });
}

// One complex result takes the four sums of a real block. The further arguments are -1 for a factor
// that is conjugated, and otherwise 1.
template <class E>
ROUTINE void contract_complex(const Instruction& instruction, Machine& machine) {
  const Index columns = instruction.columns;
  const auto [sign, left, right] = instruction.arguments;
  const Pack<E> re_re = E(sign), im_im = E(-sign * left * right);
  const Pack<E> re_im = E(sign * right), im_re = E(sign * left);
  each_pair_of_packs<E>(instruction, machine, [=](char* packs, const int* row) {
    const Sums<E, 2, 2> sums(packs, row + 4, row + columns);
    char *re = packs + row[0], *im = packs + row[1];
    const char *start_re = packs + row[2], *start_im = packs + row[3];
#pragma GCC unroll 2
    for (int pack = 0; pack < packs_together; ++pack) {
      const auto term = [&](int i, int j, Pack<E> weight, Pack<E> rest) {
        return fma(sums.at[i][j][pack], weight, rest);
      };
      set_pack(re, pack, term(1, 1, im_im, term(0, 0, re_re, get_pack<E>(start_re, pack))));
      set_pack(im, pack, term(1, 0, im_re, term(0, 1, re_im, get_pack<E>(start_im, pack))));
    }
  });
}

// The same for a row of results, by a conj(b) = conj(conj(a) b).
template <class E, int Columns, bool Conjugates>
INLINE void contract_row(const Instruction& instruction, Machine& machine) {
  using T = Complex<Pack<E>>;
  const Index columns = instruction.columns;
  const auto [sign, left, right] = instruction.arguments;
  const T signs{E(sign), E(sign * right)};
  each_pair_of_packs<E>(instruction, machine, [=](char* packs, const int* row) {
    const auto get = [=](const Index* slots, int pack) {
      return T{load_once<E>(packs + slots[0], pack), load_once<E>(packs + slots[1], pack)};
    };
    T sums[Columns][packs_together] = {};
    const int* factors = row + 4 * Columns;
#pragma GCC unroll 1
    do {
      const Offsets<2 + 2 * Columns> term(factors);
#pragma GCC unroll 2
      for (int pack = 0; pack < packs_together; ++pack) {
        const T a = get(term.at, pack);
#pragma GCC unroll 4
        for (int j = 0; j < Columns; ++j) {
          // The compiler fuses these. A negated factor of `fma` would cost it an instruction.
          const T b = get(term.at + 2 + 2 * j, pack);
          Vector<E>&re = sums[j][pack].re.lanes, &im = sums[j][pack].im.lanes;
          re += a.re.lanes * b.re.lanes, im += a.re.lanes * b.im.lanes;
          if constexpr (Conjugates) {
            re += a.im.lanes * b.im.lanes, im -= a.im.lanes * b.re.lanes;
          } else {
            re -= a.im.lanes * b.im.lanes, im += a.im.lanes * b.re.lanes;
          }
        }
      }
      factors += 2 + 2 * Columns;
    } while (factors != row + columns);
    const Offsets<4 * Columns> slots(row);
#pragma GCC unroll 4
    for (int j = 0; j < Columns; ++j) {
      char *re = packs + slots.at[2 * j], *im = packs + slots.at[2 * j + 1];
#pragma GCC unroll 2
      for (int pack = 0; pack < packs_together; ++pack) {
        const T rest = get(slots.at + 2 * (Columns + j), pack);
        set_pack(re, pack, fma(sums[j][pack].re, signs.re, rest.re));
        set_pack(im, pack, fma(sums[j][pack].im, signs.im, rest.im));
      }
    }
  });
}

template <class E, int Columns>
ROUTINE void contract_complex_row(const Instruction& instruction, Machine& machine) {
  instruction.arguments[1] == instruction.arguments[2]
      ? contract_row<E, Columns, false>(instruction, machine)
      : contract_row<E, Columns, true>(instruction, machine);
}

template <class E>
Function contractions(std::string_view name) {
  static const Named table[] = {
      {"contract_1x1", contract<E, 1, 1>},
      {"contract_1x2", contract<E, 1, 2>},
      {"contract_1x3", contract<E, 1, 3>},
      {"contract_1x4", contract<E, 1, 4>},
      {"contract_2x2", contract<E, 2, 2>},
      {"contract_2x3", contract<E, 2, 3>},
      {"contract_complex_1x1", contract_complex<E>},
      {"contract_complex_1x2", contract_complex_row<E, 2>},
  };
  return find(table, name);
}

}  // namespace xla_linalg::fused
