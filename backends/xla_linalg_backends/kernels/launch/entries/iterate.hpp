// Roots and matrix equations by iteration. A matrix that needs a Schur form gets the code 1.
#pragma once

#include "../../eig/iterations.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

// A block is one warp. cuda/specs/eig.py has the size of a group's memory.
template <class Config>
struct Iterate : GroupKernel<Config, Iterate<Config>> {
  using T = typename Config::T;
  using Lanes = Group<Config::lanes>;
  using Task = GroupTask<Config>;
  using Routines = eig::Iterations<T, Lanes, Config::patch_rows>;
  using Piece = typename Routines::Piece;
  static constexpr auto kind = eig::Iteration(Config::kind);
  static constexpr int m = Config::m, n = Config::n;
  static constexpr int resident_warps = 12;  // Shared memory admits no more.
  static_assert(Routines::pieces_of(Config::rows) <= Config::memory);

  struct Shared {};

  static INLINE int compute(Task task, Shared&) {
    Piece* const memory = reinterpret_cast<Piece*>(task.workspace);
    Routines routines(m, n, Config::rows, memory + Lanes::index() * Config::memory);
    constexpr int last = Config::inputs - 1;
    bool solved;
    if constexpr (kind == eig::Iteration::root) {
      solved = routines.root(input<0, n>(task));
    } else {
      solved = routines.equation(kind, input<0, m>(task), input<last - 1, n>(task),
                                 input<last, n>(task));
    }
    constexpr int width = chunk_width<T>(n);
    auto* const output = reinterpret_cast<Chunk<T, width>*>(task.output(0, m, n).entries);
    Group<Config::lanes, 4>::each(0, task.writes * m * n / width, [&](unsigned k) {
      Chunk<T, width> chunk;
      Exactly<width>{}.each_from(0, [&](int e) {
        const T entry = routines.result(k / (n / width), k % (n / width) * width + e);
        chunk.at[e] = choose(solved, entry, not_a_number<T>());
      });
      output[k] = chunk;
    });
    return !solved;
  }

  // Constant strides spare each load a dozen instructions.
  template <int Input, int Columns>
  static INLINE auto input(const Task& task) {
    auto x = task.template input<Input>();
    constexpr bool is_dense = decltype(access_of<Config, Input>())::order == Order::dense;
    if constexpr (is_dense) x = {x.data, Columns, 1};
    return x;
  }
};

}  // namespace xla_linalg
