// A warp's matrices in shared memory, between coalesced global accesses and the lanes' registers.
#pragma once

#include "../fragment.hpp"
#include "batch.hpp"

namespace xla_linalg {

// Each group takes so many matrices, one after another. That keeps enough loads in flight when
// they are tiny.
template <class Config, class = void>
constexpr int rounds_of = 1;

template <class Config>
constexpr int rounds_of<Config, decltype(void(Config::rounds))> = Config::rounds;

template <class Config, int Rows, int Columns, class T = typename Config::T>
struct SharedTile {
  using Lanes = Group<Config::lanes>;
  using Matrix = SharedFragment<T, Rows, Columns, Lanes>;
  using Piece = typename Matrix::Piece;
  static constexpr int matrices = Lanes::per_warp * rounds_of<Config>;
  static constexpr int matrix_chunks = Rows * Matrix::row_chunks;

  static_assert(rounds_of<Config> == 1 || Lanes::size == 1);

  Piece chunks[matrices * Matrix::matrix_pitch];

  INLINE Matrix operator[](int slot) { return {chunks + slot * Matrix::matrix_pitch}; }

  // Takes `count` matrices of an input, from `first` on. They arrive by warp::finish_copies().
  template <class Access>
  INLINE void start_load(const LaunchArguments<Config>& arguments, int input, Index first,
                         int count) {
    if constexpr (Access::order == Order::dense) {
      const Piece* source = static_cast<const Piece*>(arguments.inputs[input]);
      source += first * matrix_chunks;
      each_chunk<matrices>(0, count,
                           [&](Piece& piece, int flat) { warp::start_copy(piece, source[flat]); });
    } else {
      Exactly<rounds_of<Config>>{}.each_from(0, [&](int round) {
        const int slot = round * Lanes::per_warp + Lanes::index();
        if (slot < count)
          gather((*this)[slot], input_matrix<Access>(arguments, input, first + slot));
      });
    }
  }

  // Copies one round's matrices to a C-contiguous output, to which slot 0 would go at `first`.
  INLINE void store(void* output, Index first, int count, int round) {
    Piece* target = static_cast<Piece*>(output) + first * matrix_chunks;
    each_chunk<Lanes::per_warp>(round * Lanes::per_warp, count,
                                [&](Piece& piece, int flat) { target[flat] = piece; });
  }

 private:
  // Shares among the lanes the chunks of up to `Most` slots, between `begin` and `end`.
  template <int Most, class Visit>
  INLINE void each_chunk(int begin, int end, Visit visit) {
    constexpr int row_padding = Matrix::row_pitch - Matrix::row_chunks;
    constexpr int matrix_padding = Matrix::matrix_pitch - Rows * Matrix::row_pitch;
#pragma unroll
    for (int pass = 0; pass < ceil_div(Most * matrix_chunks, 32); ++pass) {
      const unsigned flat = begin * matrix_chunks + pass * 32 + warp::lane();
      const unsigned padding =
          flat / Matrix::row_chunks * row_padding + flat / matrix_chunks * matrix_padding;
      if (flat < unsigned(end * matrix_chunks)) visit(chunks[flat + padding], flat);
    }
  }

  template <class Access>
  static INLINE void gather(Matrix target, const GlobalMatrix<Access>& source) {
    constexpr bool by_rows = Access::order == Order::by_rows;
#pragma unroll 16
    for (int pass = 0; pass < ceil_div(Rows * Columns, Lanes::size); ++pass) {
      const unsigned flat = Lanes::global_index(pass);
      const int i = by_rows ? flat / Columns : flat % Rows;
      const int j = by_rows ? flat % Columns : flat / Rows;
      if (flat < Rows * Columns) target(i, j) = source(i, j);
    }
  }
};

template <class Config>
using SquareTile = SharedTile<Config, Config::n, Config::n>;

}  // namespace xla_linalg
