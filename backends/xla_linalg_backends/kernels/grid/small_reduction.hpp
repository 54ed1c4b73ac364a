// The reduction of a Hermitian matrix that fits one block's registers, by the block tier's routine.
#pragma once

#include "../block/spectral/reduction_in_registers.hpp"
#include "scales.hpp"

namespace xla_linalg::grid {

// The operands are the results that `Reduction` has, and then those of `matrix_to_reduce`.
template <class Config>
struct SmallReduction : Kernel<Config, SmallReduction<Config>> {
  using T = typename Config::T;
  enum Operand { of_band, of_taus, of_reflectors, of_input };

  struct Shared {
    BlockMaximum exponents;
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    const auto given = matrix_to_reduce(task, of_input);
    const auto kept = task.operand(of_reflectors);
    const int n = given.rows;
    T *staging = take<T>(task.workspace, n * (n | 1)), *taus = task.operand(of_taus).entries;
    block::ReductionInRegisters<Workspace, Config::capacity, Config::warps, Config::vectors>
        reduction({{n}, {given}, shared, task.workspace});
    reduction.load(staging);
    Block::each_entry(kept.down, kept.rows, [&](int i, int k) {
      if (i <= k + 1 || i >= n) kept(k, i) = from_real<T>(i == k + 1 && i < n);
    });
    if (Block::rank() == 0) taus[n - 1] = T{};
    auto* band = task.template operand<RealOf<T>>(of_band).entries;
    reduction.run(reinterpret_cast<block::Row<RealOf<T>>*>(band),
                  {kept.entries, n, n, 1, kept.down}, taus);
  }

 private:
  // As much of the block tier's as the routine needs.
  struct Workspace {
    using T = typename Config::T;

    struct {
      int columns;
    } arguments;

    struct Given {
      Input<T> matrix;

      INLINE const T& stored(int i, int j) const { return matrix.View<T>::operator()(i, j); }
      INLINE T value_of(T x) const { return conjugate_if(matrix.conjugated, x); }
    } given;

    Shared& shared;
    char* free;

    template <int>
    INLINE Given input() const {
      return given;
    }

    template <class Value>
    INLINE Value* allocate(int count) {
      return take<Value>(free, count);
    }
  };
};

}  // namespace xla_linalg::grid
