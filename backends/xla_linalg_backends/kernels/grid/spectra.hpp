// The passes that end eigh and the SVD.
#pragma once

#include "../block/cholesky.hpp"
#include "../block/spectral/bisection.hpp"
#include "../spectral/jacobi.hpp"
#include "scales.hpp"

namespace xla_linalg::grid {

// Operand 0 gets the values of the band, operand 1. The others are the notes and the failure codes,
// which count from number 0.
template <class Config>
struct Bisect : Kernel<Config, Bisect<Config>> {
  using Real = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto values = task.operand(0), band = task.operand(1);
    const auto normalization =
        Normalization<Real>::for_exponent(task.template operand<int>(2)(0, largest_bits));
    const int n = values.columns, k = Block::global_index(task.part);
    auto* rows = take<block::Row<Real>>(task.workspace, n);
    Block::each(0, n, [&](int i) { rows[i] = {band(0, 2 * i), band(0, 2 * i + 1)}; });
    Block::sync();
    task.report(3, normalization.code(true, task.number(0)));
    if (k >= n) return;
    const Real value =
        Config::hermitian ? block::eigenvalue(rows, n, k) : block::singular_value(rows, n, k);
    values(0, k) = normalization.finite ? value / normalization.factor : not_a_number<Real>();
  }
};

// Operand 0 gets the real columns of operand 1 in the order of operand 2, and the identity beyond.
template <class Config>
struct Embed : Kernel<Config, Embed<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto target = task.operand(0);
    const auto source = task.template operand<RealOf<T>>(1);
    const auto order = task.template operand<int>(2);
    const auto load = [&](int i, int j) {
      return from_real<T>(max(i, j) < source.rows ? source(i, order(0, j)) : i == j);
    };
    Strip::of(task.part, target.rows).transfer(target.columns, load, [&](int i, int j, T x) {
      target(i, j) = x;
    });
  }
};

// Solves a graded Hermitian matrix again, by Jacobi's method. The operands are the matrix, its
// notes, two matrices to work in, the values, the vectors and the failure codes.
//
// That takes seconds for a large matrix. So one that is `Config::sorted` keeps its results unless
// they deny that it is definite. An eighth operand then holds the panel of a Cholesky factor.
template <class Config>
struct SolveGraded : Kernel<Config, SolveGraded<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Shared = block::Cholesky<T, 8, 1>;

  static INLINE void compute(Task<Config> task, Shared& cholesky) {
    if (!task.template operand<int>(1)(0, is_graded)) return;
    const auto input = task.input(0);
    const auto vectors = task.operand(5);
    const auto values = task.template operand<Real>(4);
    if constexpr (Config::sorted) {
      if (values(0, 0) > 0 || !is_clearly_definite(task, cholesky)) return;
    }
    const int n = input.rows;
    const View<T> a = task.input(2).transposed();
    const View<T> rotated{task.input(3).entries, vectors.rows, n, 1, a.across};
    Real* found = take<Real>(task.workspace, n);
    const Jacobi<T, Block> jacobi{a, rotated, found,
                                  reinterpret_cast<JacobiRotation<T>*>(task.workspace),
                                  reinterpret_cast<int*>(task.workspace)};
    Block::each_entry(n, n, [&](int i, int j) { a(i, j) = hermitian_entry(input, i, j); });
    Block::sync();
    const int code = Normalization<T>{true, 1}.code(jacobi.solve(), n);
    task.report(6, code);
    Block::each(0, n, [&](int k) { values(0, k) = code ? not_a_number<Real>() : found[k]; });
    Block::each_entry(vectors.rows, n, [&](int i, int j) {
      vectors(i, j) = choose(code != 0, not_a_number<T>(), rotated(i, j));
    });
  }

 private:
  // Whether the least eigenvalue is above a margin, in units that make the diagonal ones.
  static INLINE bool is_clearly_definite(const Task<Config>& task, Shared& cholesky) {
    constexpr Real margin = 0x1p-10;
    const auto input = task.input(0);
    const auto a = task.operand(2);
    Real* units = reinterpret_cast<Real*>(task.workspace);
    bool positive = true;
    Block::each(0, a.rows, [&](int i) {
      positive &= real_part(input(i, i)) > 0, units[i] = 1 / sqrt(real_part(input(i, i)));
    });
    if (!Block::all(positive)) return false;
    const auto entry = [&](int i, int j) {
      return j < i ? scale(scale(input(i, j), units[i]), units[j]) : from_real<T>(1 - margin);
    };
    Block::transfer(a.rows, a.rows, entry, [&](int i, int j, T x) { a(i, j) = x; });
    Block::sync();
    char* panel = reinterpret_cast<char*>(task.operand(7).entries);
    return cholesky.template factor<false>(a, [](int, int) { return T{1}; }, panel) == 0;
  }
};

}  // namespace xla_linalg::grid
