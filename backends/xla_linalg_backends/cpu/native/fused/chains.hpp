// Several elementwise steps on real numbers, each on the result of the last, which stays in a
// register. They give the bits of the single instructions.
//
// A row has the result, the first number, and the other operand of each step that takes two. The
// rows come in groups. The argument has a `Link` in each four bits, from the lowest.
#pragma once

#include "../elementary/exponential.hpp"
#include "contractions.hpp"

namespace xla_linalg::fused {

// cpu/fused/chains.py has the same numbers.
enum class Link {
  add = 1,
  multiply,
  subtract,
  subtract_from,
  divide,
  divide_into,
  square,
  negative,
  abs,
  exp
};

// So many rows share the choice of each step, and hide its latency.
constexpr int rows_of_a_group = 4;

template <class E>
class Chain {
  using Real = Pack<E>;

 public:
  INLINE Chain(char* packs, const int* row, Index columns)
      : packs_(packs), row_(row), columns_(columns) {}

  INLINE void run(Index links) {
    const int* operands = row_ + 1;
    const auto combine = [&](auto function) {
      each_with(operands++,
                [=](Real& x, char* slot, int pack) { x = function(x, get_pack<E>(slot, pack)); });
    };
    combine([](Real, Real y) { return y; });
    for (; links != 0; links >>= 4) {
      switch (Link(links & 15)) {
        case Link::add:
          combine([](Real x, Real y) { return x + y; });
          break;
        case Link::multiply:
          combine([](Real x, Real y) { return x * y; });
          break;
        case Link::subtract:
          combine([](Real x, Real y) { return x - y; });
          break;
        case Link::subtract_from:
          combine([](Real x, Real y) { return y - x; });
          break;
        case Link::divide:
          combine([](Real x, Real y) { return x / y; });
          break;
        case Link::divide_into:
          combine([](Real x, Real y) { return y / x; });
          break;
        case Link::square:
          each([](Real& x) { x = x * x; });
          break;
        case Link::negative:
          each([](Real& x) { x = -x; });
          break;
        case Link::abs:
          each([](Real& x) { x = abs(x); });
          break;
        case Link::exp:
          exponentiate();
          break;
      }
    }
    each_with(row_, [](Real& x, char* slot, int pack) { set_pack(slot, pack, x); });
  }

 private:
  template <class Visit>
  INLINE void each(Visit visit) {
#pragma GCC unroll 4
    for (int r = 0; r < rows_of_a_group; ++r) visit(x_[r][0]), visit(x_[r][1]);
  }

  template <class Visit>
  INLINE void each_with(const int* column, Visit visit) {
#pragma GCC unroll 4
    for (int r = 0; r < rows_of_a_group; ++r) {
      char* slot = packs_ + column[r * columns_];
      visit(x_[r][0], slot, 0), visit(x_[r][1], slot, 1);
    }
  }

  INLINE void exponentiate() {
    Mask is_extreme = false;
    each([&](Real& x) { is_extreme = is_extreme || has_extreme_exp(x); });
    if (__builtin_expect(any(is_extreme), false)) return each([](Real& x) { x = exp_of_any(x); });
    each([](Real& x) { x = normal_exp(x); });
  }

  char* packs_;
  const int* row_;
  Index columns_;
  Real x_[rows_of_a_group][packs_together] = {};
};

template <class E>
ROUTINE void chain(const Instruction& instruction, Machine& machine) {
  const Index columns = instruction.columns, links = instruction.arguments[0];
  Instruction groups = instruction;
  groups.rows /= rows_of_a_group, groups.columns *= rows_of_a_group;
  each_pair_of_packs<E>(groups, machine, [=](char* packs, const int* row) {
    Chain<E>(packs, row, columns).run(links);
  });
}

}  // namespace xla_linalg::fused
